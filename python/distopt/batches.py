"""Checks a trainer's batches, and finds the shapes of the whole batch that each is of."""

from collections.abc import Callable, Mapping

import torch

from distopt.errors import Error

Batch = Mapping[str, torch.Tensor]
# In the order of the example's keys.
Shapes = tuple[tuple[int, ...], ...]

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Batches:
    """A process may give whole batches of any shape, or its own rows of the announced shape.

    Those rows look like a smaller whole batch, so it must keep to one way between announcements.
    The first batch shows which: only a whole one is expected to be the same in all processes.
    """

    def __init__(
        self,
        example: Batch,
        rows_of: Callable[[int], range],
        is_equal_on_all: Callable[[Batch], bool],
    ) -> None:
        self._dtypes = {name: tensor.dtype for name, tensor in example.items()}
        self._rows_of, self._is_equal_on_all = rows_of, is_equal_on_all
        self._known: set[Shapes] = set()
        self.announce(example)
        self._is_prepared = False

    def announce(self, batch: Batch) -> Shapes:
        self._announced = self._shapes(batch, needs_values=False)
        self._known.add(self._announced)
        self._gives_rows: bool | None = None
        self._is_first = self._is_prepared = True
        return self._announced

    def whole_shapes(self, batch: Batch) -> Shapes:
        shapes = self._shapes(batch, needs_values=True)
        own = self._own(self._announced)
        choices = zip(shapes, self._announced, own, strict=True)
        are_own_rows = shapes != self._announced and all(x in (a, b) for x, a, b in choices)
        looks_whole = self._is_first and self._looks_whole(batch, shapes)
        if are_own_rows and self._gives_rows is not False and not looks_whole:
            self._gives_rows, self._is_first = True, False
            return self._announced
        if shapes != self._announced and (
            self._gives_rows or (are_own_rows and shapes not in self._known)
        ):
            raise Error(
                f"the batch has the shapes {self._named(shapes)}, which may be those of a whole "
                "batch or of this rank's rows; call trainer.prepare with the whole batch's shapes"
            )
        if shapes not in self._known and not any(shape[0] for shape in shapes if shape):
            raise Error(f"the batch has no rows: its shapes are {self._named(shapes)}")
        if self._gives_rows is None and shapes != self._own(shapes):
            self._gives_rows = False
        self._is_first = False
        return shapes

    def example(self, shapes: Shapes) -> dict[str, torch.Tensor]:
        return {
            name: torch.empty(shape, dtype=dtype, device="meta")
            for (name, dtype), shape in zip(self._dtypes.items(), shapes, strict=True)
        }

    def _looks_whole(self, batch: Batch, shapes: Shapes) -> bool:
        """After `prepare`, equal batches of a shape that was never announced are rows."""
        is_equal = self._is_equal_on_all({name: batch[name] for name in self._dtypes})
        return is_equal and (shapes in self._known or not self._is_prepared)

    def _own(self, shapes: Shapes) -> Shapes:
        return tuple((len(self._rows_of(x[0])), *x[1:]) if x else x for x in shapes)

    def _named(self, shapes: Shapes) -> dict[str, list[int]]:
        return dict(zip(self._dtypes, map(list, shapes), strict=True))

    def _shapes(self, batch: Batch, *, needs_values: bool) -> Shapes:
        if batch.keys() != self._dtypes.keys():
            raise Error(f"the batch has the keys {list(batch)}, not {list(self._dtypes)}")
        for name, dtype in self._dtypes.items():
            _check(f'the batch\'s "{name}"', batch[name], dtype, needs_values)
        return tuple(tuple(batch[name].shape) for name in self._dtypes)


def _check(what: str, tensor: object, dtype: torch.dtype, needs_values: bool) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise Error(f"{what} must be a tensor, not a {type(tensor).__name__}")
    if (needs_values and tensor.is_meta) or tensor.layout != torch.strided:
        raise Error(f"{what} must be a dense tensor with values")
    is_narrower = (
        tensor.dtype in _INTEGERS and dtype in _INTEGERS and tensor.dtype.itemsize < dtype.itemsize
    )
    if tensor.dtype != dtype and not is_narrower:
        raise Error(f"{what} is of {tensor.dtype}, but the model was compiled for {dtype}")

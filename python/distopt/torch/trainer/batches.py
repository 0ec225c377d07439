"""Checks a trainer's batches, and finds the shapes of the whole batch that each is of."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from distopt.runtime.errors import Error
from distopt.torch.ranks.tensors import checksum_of

Batch = Mapping[str, torch.Tensor]
Shape = tuple[int, ...]
# In the order of the example's keys.
Shapes = tuple[Shape, ...]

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
        types_of_model: Callable[[], set[torch.dtype]],
    ) -> None:
        self._dtypes = {name: tensor.dtype for name, tensor in example.items()}
        self._rows_of, self._types_of_model = rows_of, types_of_model
        self._known: set[Shapes] = set()
        self.announce(self.shapes_of(example, needs_values=False), ())
        self._is_prepared = False

    def announce(self, shapes: Shapes, with_rows: Collection[str]) -> None:
        """The inputs that are not among `with_rows` are shared, or have rows of their own."""
        self._announced, self.with_rows = shapes, with_rows
        self._known.add(shapes)
        # The shapes that this process gives in place of the announced ones, if it gives rows.
        self._own_shapes: Shapes | None = None
        self.is_first = self._is_prepared = True

    def checksums(self, batch: Batch) -> list[int]:
        self.shapes_of(batch, needs_values=True)
        return [checksum_of(batch[name].to(dtype)) for name, dtype in self._dtypes.items()]

    def parts(self, batch: Batch, whole: Batch) -> list[tuple[str, str, int]]:
        """For each input, its name, which of its rows this process gives, and their checksum."""
        given = (
            "" if batch[name].shape == x.shape else str(self._rows_of(len(x)))
            for name, x in whole.items()
        )
        return list(zip(whole, given, self.checksums(batch), strict=True))

    def whole_shapes(self, batch: Batch, is_equal_on_all: bool) -> Shapes:
        """`is_equal_on_all` matters only for the first batch."""
        shapes = self.shapes_of(batch, needs_values=True)
        if self.is_first and self._may_be_rows(shapes, is_equal_on_all):
            # After `prepare`, equal batches of a shape that was never announced are rows.
            if not is_equal_on_all or (self._is_prepared and shapes not in self._known):
                self._own_shapes = shapes
            elif shapes not in self._known:
                raise self._ambiguity(shapes)
        if self._own_shapes:
            if shapes not in (self._own_shapes, self._announced):
                raise self._ambiguity(shapes)
            shapes = self._announced
        rows = [x[0] for name, x in self._named(shapes).items() if x and name in self.with_rows]
        if shapes not in self._known and rows and not any(rows):
            raise Error(f"the batch has no rows: its shapes are {self._named(shapes)}")
        self.is_first = False
        return shapes

    def example(self, shapes: Shapes, like: Batch) -> dict[str, torch.Tensor]:
        """A reentrant checkpoint depends on which of its inputs require a gradient."""
        return {
            name: _example(name, shape, dtype, like[name].requires_grad)
            for (name, dtype), shape in zip(self._dtypes.items(), shapes, strict=True)
        }

    def _may_be_rows(self, shapes: Shapes, is_equal_on_all: bool) -> bool:
        """A side input that alone is shorter, and is the same in all processes, is whole."""
        changed = {
            name: bool(whole) and given == (len(self._rows_of(whole[0])), *whole[1:])
            for name, given, whole in zip(self._dtypes, shapes, self._announced, strict=True)
            if given != whole
        }
        return all(changed.values()) and any(
            name in self.with_rows or not is_equal_on_all for name in changed
        )

    def _ambiguity(self, shapes: Shapes) -> Error:
        return Error(
            f"the batch has the shapes {self._named(shapes)}, which may be those of a whole "
            "batch or of this rank's rows; call trainer.prepare with the whole batch's shapes"
        )

    def _named(self, shapes: Shapes) -> dict[str, list[int]]:
        return dict(zip(self._dtypes, map(list, shapes), strict=True))

    def shapes_of(self, batch: Batch, *, needs_values: bool) -> Shapes:
        if batch.keys() != self._dtypes.keys():
            raise Error(f"the batch has the keys {list(batch)}, not {list(self._dtypes)}")
        for name, dtype in self._dtypes.items():
            given = getattr(batch[name], "dtype", dtype)
            # After `model.double()`, floats come in the new type.
            if given != dtype and dtype.is_floating_point and given in self._types_of_model():
                self._dtypes[name] = given
            _check(f'the batch\'s "{name}"', batch[name], self._dtypes[name], needs_values)
        return tuple(tuple(batch[name].shape) for name in self._dtypes)


def require_one_batch(parts: Sequence[Sequence[Sequence[Any]]]) -> None:
    """Takes each process's `Batches.parts`. Those that give the same rows must agree on them."""
    first: dict[tuple[str, str], tuple[int, int]] = {}
    for process, given in enumerate(parts):
        for name, rows, checksum in given:
            other, expected = first.setdefault((name, rows), (process, checksum))
            if checksum != expected:
                raise Error(
                    f'ranks {other} and {process} give different values for "{name}"'
                    "\nnote: give all processes the same whole batch, with one seed for any "
                    "shuffling, or give each its trainer.rows() of that batch, from the first "
                    "step on or after trainer.prepare"
                )


def require_no_history(batch: Batch) -> None:
    for name, tensor in batch.items():
        if tensor.grad_fn is not None:
            raise Error(
                f'the batch\'s "{name}" was computed from tensors that require a gradient, which a '
                "step cannot give them; detach() it, or compute it in the model"
            )


@functools.lru_cache(maxsize=256)
def _example(name: str, shape: Shape, dtype: torch.dtype, requires_grad: bool) -> torch.Tensor:
    """Each name has a tensor of its own. It is kept, since an op on the meta device is slow."""
    return torch.empty(shape, dtype=dtype, device="meta", requires_grad=requires_grad)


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

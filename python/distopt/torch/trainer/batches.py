"""Checks a trainer's batches, and finds the shapes of the global batch that each belongs to."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from distopt.runtime.errors import Error
from distopt.torch.ranks.tensors import checksum_of

Batch = Mapping[str, torch.Tensor]
Shape = tuple[int, ...]
# The shapes of a batch's tensors, in the order of the example's keys.
Shapes = tuple[Shape, ...]

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Batches:
    """Tells a global batch from one process's rows of it.

    A process may pass global batches of any shape, or its own rows of the *announced* shape, which
    is the example's or was given to `prepare`. With two data-parallel processes and an announced
    shape of [8, 16], a batch of [4, 16] could be either. The first batch after an announcement
    decides, since only a global batch is equal in all processes. The process must then keep to that
    convention until the next announcement.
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
        """`with_rows` names the inputs whose dim 0 is the batch dim. The others are side inputs."""
        self._announced, self.with_rows = shapes, with_rows
        self._known.add(shapes)
        # The local shapes of the announced batch, if this process passes only its own rows.
        self._local_shapes: Shapes | None = None
        self.is_first = self._is_prepared = True

    def checksums(self, batch: Batch) -> list[int]:
        self.shapes_of(batch, needs_values=True)
        return [checksum_of(batch[name].to(dtype)) for name, dtype in self._dtypes.items()]

    def parts(self, batch: Batch, global_batch: Batch) -> list[tuple[str, str, int]]:
        """Returns each input's name, the rows that this process passes, and their checksum."""
        given = (
            "" if batch[name].shape == x.shape else str(self._rows_of(len(x)))
            for name, x in global_batch.items()
        )
        return list(zip(global_batch, given, self.checksums(batch), strict=True))

    def global_shapes(self, batch: Batch, is_equal_on_all: bool) -> Shapes:
        """Returns the global batch's shapes. `is_equal_on_all` matters only for the first batch."""
        shapes = self.shapes_of(batch, needs_values=True)
        if self.is_first and self._may_be_rows(shapes, is_equal_on_all):
            # After `prepare`, an unknown shape means local rows, even if all processes' are equal.
            if not is_equal_on_all or (self._is_prepared and shapes not in self._known):
                self._local_shapes = shapes
            elif shapes not in self._known:
                raise self._ambiguity(shapes)
        if self._local_shapes:
            if shapes not in (self._local_shapes, self._announced):
                raise self._ambiguity(shapes)
            shapes = self._announced
        rows = [x[0] for name, x in self._named(shapes).items() if x and name in self.with_rows]
        if shapes not in self._known and rows and not any(rows):
            raise Error(f"the batch has no rows: its shapes are {self._named(shapes)}")
        self.is_first = False
        return shapes

    def example(self, shapes: Shapes, like: Batch) -> dict[str, torch.Tensor]:
        """Returns a meta batch.

        It keeps `requires_grad`, on which reentrant checkpointing depends.
        """
        return {
            name: _example(name, shape, dtype, like[name].requires_grad)
            for (name, dtype), shape in zip(self._dtypes.items(), shapes, strict=True)
        }

    def _may_be_rows(self, shapes: Shapes, is_equal_on_all: bool) -> bool:
        """Whether the shapes may be this process's rows of the announced batch.

        If only side inputs are shorter, and all processes have equal values, the batch is global.
        """
        changed = {
            name: bool(announced) and given == (len(self._rows_of(announced[0])), *announced[1:])
            for name, given, announced in zip(self._dtypes, shapes, self._announced, strict=True)
            if given != announced
        }
        return all(changed.values()) and any(
            name in self.with_rows or not is_equal_on_all for name in changed
        )

    def _ambiguity(self, shapes: Shapes) -> Error:
        return Error(
            f"the batch has the shapes {self._named(shapes)}, which may be those of a global "
            "batch or of this rank's rows; call trainer.prepare with the global batch's shapes"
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
    """Checks that processes which pass the same rows agree. Takes each one's `Batches.parts`."""
    first: dict[tuple[str, str], tuple[int, int]] = {}
    for process, given in enumerate(parts):
        for name, rows, checksum in given:
            other, expected = first.setdefault((name, rows), (process, checksum))
            if checksum != expected:
                raise Error(
                    f'ranks {other} and {process} give different values for "{name}"'
                    "\nnote: give all processes the same global batch, with one seed for any "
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
    """Caches a tensor for each input name, because an op on the meta device is slow."""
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

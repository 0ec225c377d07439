"""Checks a trainer's batches, and finds the shapes of the global batch that each belongs to."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from distopt.runtime.errors import Error
from distopt.torch.frontend import Batch
from distopt.torch.ranks.tensors import checksum_of

Inputs = Mapping[str, torch.Tensor]
Shape = tuple[int, ...]
Shapes = dict[str, Shape]
# The same, as a key.
BatchShapes = tuple[tuple[str, Shape], ...]

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def shapes_of(inputs: Inputs) -> BatchShapes:
    return tuple((name, tuple(tensor.shape)) for name, tensor in inputs.items())


class Batches:
    """Tells a global batch from one process's rows of it.

    A process may pass global batches of any shape, or its own rows of the *announced* shape, which
    is the example's or was given to `prepare`. With two data-parallel processes and an announced
    shape of [8, 16], a batch of [4, 16] could be either. The first batch after an announcement
    decides, since only a global batch is equal in all processes. The process must then keep to that
    convention until the next announcement. A batch may lack inputs, as a prediction's lacks labels.
    """

    def __init__(
        self,
        example: Inputs,
        rows_of: Callable[[int], range],
        types_of_model: Callable[[], set[torch.dtype]],
    ) -> None:
        # An input keeps the type that it first had. Traces take their inputs in this order.
        self._dtypes: dict[str, torch.dtype] = {}
        self._rows_of, self._types_of_model = rows_of, types_of_model
        self._known: set[BatchShapes] = set()
        self.announce(example, ())
        self._is_prepared = False

    def announce(self, example: Inputs, with_rows: Collection[str]) -> None:
        """`with_rows` names the inputs whose dim 0 is the batch dim. The others are side inputs."""
        self._announced, self.with_rows = self._shapes_of(example, needs_values=False), with_rows
        self._known.add(tuple(self._announced.items()))
        # The local shapes of the announced batch, if this process passes only its own rows.
        self._local_shapes: Shapes | None = None
        self.is_first = self._is_prepared = True

    def checksums(self, inputs: Inputs) -> list[int]:
        names = self._shapes_of(inputs, needs_values=True)
        return [checksum_of(inputs[name].to(self._dtypes[name])) for name in names]

    def parts(self, inputs: Inputs, global_inputs: Inputs) -> list[tuple[str, str, int]]:
        """Returns each input's name, the rows that this process passes, and their checksum."""
        given = (
            "" if inputs[name].shape == x.shape else str(self._rows_of(len(x)))
            for name, x in global_inputs.items()
        )
        return list(zip(global_inputs, given, self.checksums(inputs), strict=True))

    def example_like(self, batch: Batch) -> Batch:
        """Returns a batch of meta tensors with the same shapes."""
        return self._example(self._shapes_of(batch.tensors, needs_values=False), batch)

    def global_example(self, batch: Batch, is_equal_on_all: bool) -> Batch:
        """Returns the same for the global batch. `is_equal_on_all` matters only for the first."""
        for name in self._dtypes.keys() & batch.values.keys():
            if isinstance(value := batch.values[name], list | np.ndarray):
                raise Error(f'the batch\'s "{name}" must be a tensor, not a {type(value).__name__}')
        shapes = self._shapes_of(batch.tensors, needs_values=True)
        if self.is_first and self._may_be_rows(shapes, is_equal_on_all):
            # After `prepare`, an unknown shape means local rows, even if all processes' are equal.
            if not is_equal_on_all or (self._is_prepared and not self._is_known(shapes)):
                self._local_shapes = self._announced | shapes
            elif not self._is_known(shapes):
                raise _ambiguity(shapes)
        if self._local_shapes:
            if not any(shapes.items() <= x.items() for x in (self._local_shapes, self._announced)):
                raise _ambiguity(shapes)
            shapes = {name: self._announced.get(name, shape) for name, shape in shapes.items()}
        rows = [shape[0] for name, shape in shapes.items() if shape and name in self.with_rows]
        if rows and not any(rows) and not self._is_known(shapes):
            raise Error(f"the batch has no rows: its shapes are {_listed(shapes)}")
        self.is_first = False
        return self._example(shapes, batch)

    def _example(self, shapes: Shapes, like: Batch) -> Batch:
        """It keeps `requires_grad`, on which reentrant checkpointing depends."""
        tensors = {
            name: _meta_tensor(name, shape, self._dtypes[name], like.tensors[name].requires_grad)
            for name, shape in shapes.items()
        }
        return like.with_tensors(tensors)

    def _is_known(self, shapes: Shapes) -> bool:
        return any(shapes.items() <= set(known) for known in self._known)

    def _may_be_rows(self, shapes: Shapes, is_equal_on_all: bool) -> bool:
        """Whether the shapes may be this process's rows of the announced batch.

        If only side inputs are shorter, and all processes have equal values, the batch is global.
        """
        changed = {
            name: bool(announced) and given == (len(self._rows_of(announced[0])), *announced[1:])
            for name, given in shapes.items()
            if (announced := self._announced.get(name, given)) != given
        }
        return all(changed.values()) and any(
            name in self.with_rows or not is_equal_on_all for name in changed
        )

    def _shapes_of(self, inputs: Inputs, *, needs_values: bool) -> Shapes:
        for name, tensor in inputs.items():
            dtype = self._dtypes.get(name, tensor.dtype)
            # After `model.double()`, floats come in the new type.
            if tensor.dtype != dtype and dtype.is_floating_point:
                dtype = tensor.dtype if tensor.dtype in self._types_of_model() else dtype
            _check(f'the batch\'s "{name}"', tensor, dtype, needs_values)
            self._dtypes[name] = dtype
        return {name: tuple(inputs[name].shape) for name in self._dtypes if name in inputs}


def _ambiguity(shapes: Shapes) -> Error:
    return Error(
        f"the batch has the shapes {_listed(shapes)}, which may be those of a global "
        "batch or of this rank's rows; call trainer.prepare with the global batch's shapes"
    )


def _listed(shapes: Shapes) -> dict[str, list[int]]:
    return {name: list(shape) for name, shape in shapes.items()}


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


def require_no_history(batch: Inputs) -> None:
    for name, tensor in batch.items():
        if tensor.grad_fn is not None:
            raise Error(
                f'the batch\'s "{name}" was computed from tensors that require a gradient, which a '
                "step cannot give them; detach() it, or compute it in the model"
            )


@functools.lru_cache(maxsize=256)
def _meta_tensor(name: str, shape: Shape, dtype: torch.dtype, requires_grad: bool) -> torch.Tensor:
    """Caches a tensor for each input name, because an op on the meta device is slow."""
    return torch.empty(shape, dtype=dtype, device="meta", requires_grad=requires_grad)


def _check(what: str, tensor: torch.Tensor, dtype: torch.dtype, needs_values: bool) -> None:
    if (needs_values and tensor.is_meta) or tensor.layout != torch.strided or tensor.is_nested:
        raise Error(f"{what} must be a dense tensor with values")
    is_narrower = (
        tensor.dtype in _INTEGERS and dtype in _INTEGERS and tensor.dtype.itemsize < dtype.itemsize
    )
    if tensor.dtype != dtype and not is_narrower:
        raise Error(f"{what} is of {tensor.dtype}, but the model was compiled for {dtype}")

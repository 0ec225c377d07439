"""The tensors that a forward pass stores without copying them, as in `self.last = x[0]`.

Such a tensor shares its memory with a base tensor, and so shows later writes to the base. Its
layout is kept as formulas of the batch's sizes.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import sympy
import torch

from distopt.torch.capture.batch_sizes import expression_of
from distopt.torch.capture.placeholders import Placeholders
from distopt.torch.host.effects import Effects
from distopt.torch.host.nodes import Bindings, Node
from distopt.torch.host.objects import Objects
from distopt.torch.storage.memory import storage_of

Tensor = torch.Tensor
# A key of the batch, one of the model's tensors, or the position of another stored tensor.
Base = str | Node | int
Formulas = tuple[sympy.Expr, ...]


@dataclass(frozen=True)
class View:
    base: Base
    base_shape: Formulas
    base_dtype: torch.dtype
    # The size of the memory that a stored base fills in the example, and must fill in each step.
    base_bytes: sympy.Expr | None
    # The view's strides and offset in a contiguous base, or None if the view is the base itself.
    layout: Formulas | None

    def take(
        self,
        copy: Tensor,
        batch: Mapping[str, Tensor],
        bindings: Bindings,
        stored: list[Tensor],
        value_of: Callable[[sympy.Expr], int],
    ) -> Tensor:
        """Rebuilds the view. `copy` has its values, and is used if the base has only local rows."""
        match self.base:
            case str(key):
                base = batch[key]
            case int(position):
                base = stored[position]
            case node:
                base = bindings.get(node, node.value)
        if (
            base.shape != tuple(map(value_of, self.base_shape))
            or not base.dtype == copy.dtype == self.base_dtype
            or (self.base_bytes is not None and value_of(self.base_bytes) != base.nbytes)
        ):
            return copy
        if self.layout is None:
            return base
        *strides, offset = map(value_of, self.layout)
        if copy.shape == base.shape and (tuple(strides), offset) == (copy.stride(), 0):
            return base.detach()
        base = base.detach().contiguous()
        return base.as_strided(copy.shape, strides, base.storage_offset() + offset)


def find_views(
    effects: Effects, batch: Mapping[str, Tensor], placeholders: Placeholders, objects: Objects
) -> dict[int, View]:
    """Returns the effects' tensors that share another tensor's memory, by their positions."""
    stored = [tensor for _, tensor in effects.tensors]
    bases: dict[int, tuple[Base, Tensor]] = {
        storage_of(tensor): (position, tensor)
        for position, tensor in enumerate(stored)
        if _fills_its_memory(tensor)
    }
    bases |= {storage_of(tensor): (key, tensor) for key, tensor in batch.items()}
    # A tensor that an assignment has replaced gets no further values from the ranks.
    replaced = {each.replaced for each in effects.assignments}
    views = {}
    for position, tensor in enumerate(stored):
        base, base_tensor = bases.get(storage_of(tensor), (position, tensor))
        own = placeholders.owner_of(tensor)
        if own is not None and (node := objects.node_of(own)) and node not in replaced:
            base, base_tensor = node, own
        if base != position:
            views[position] = View(
                base,
                _formulas(base_tensor.shape),
                base_tensor.dtype,
                expression_of(tensor.untyped_storage().nbytes()) if type(base) is int else None,
                None
                if base_tensor is tensor
                else _formulas([*tensor.stride(), tensor.storage_offset()]),
            )
    return views


def _formulas(sizes: Iterable[int | torch.SymInt]) -> Formulas:
    return tuple(map(expression_of, sizes))


def _fills_its_memory(tensor: Tensor) -> bool:
    """It looks at the example's sizes, since a question to a symbol would add a guard."""
    shape, strides, (size,) = (
        [x.node.hint if isinstance(x, torch.SymInt) else x for x in sizes]
        for sizes in (tensor.shape, tensor.stride(), [tensor.untyped_storage().nbytes()])
    )
    if None in (*shape, *strides, size):
        return False
    expected = tensor.element_size()
    for length, stride in reversed(list(zip(shape, strides, strict=True))):
        if length > 1 and stride * tensor.element_size() != expected:
            return False
        expected *= length
    return bool(expected == size)

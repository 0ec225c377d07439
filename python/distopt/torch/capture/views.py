"""The tensors that a forward pass stores without copying them, as in `self.last = x[0]`.

Such a tensor shares its memory with a base tensor, and so shows later writes to the base.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from distopt.torch.capture.placeholders import Placeholders
from distopt.torch.host.effects import Effects
from distopt.torch.host.nodes import Bindings, Node
from distopt.torch.host.objects import Objects
from distopt.torch.storage.memory import storage_of

Tensor = torch.Tensor
# A key of the batch, one of the model's tensors, or the position of another stored tensor.
Base = str | Node | int


@dataclass(frozen=True)
class View:
    base: Base
    base_type: tuple[torch.Size, torch.dtype]
    # The view's strides and offset in a contiguous base, or None if the view is the base itself.
    layout: tuple[tuple[int, ...], int] | None

    def take(
        self, copy: Tensor, batch: Mapping[str, Tensor], bindings: Bindings, stored: list[Tensor]
    ) -> Tensor:
        """Rebuilds the view. `copy` has its values, and is used if the base has only local rows."""
        match self.base:
            case str(key):
                base = batch[key]
            case int(position):
                base = stored[position]
            case node:
                base = bindings.get(node, node.value)
        if (base.shape, base.dtype) != self.base_type or copy.dtype != base.dtype:
            return copy
        if self.layout is None:
            return base
        strides, offset = self.layout
        if copy.shape == base.shape and (strides, offset) == (copy.stride(), 0):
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
        if tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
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
            layout = (
                None if base_tensor is tensor else (tensor.stride(), int(tensor.storage_offset()))
            )
            views[position] = View(base, (base_tensor.shape, base_tensor.dtype), layout)
    return views

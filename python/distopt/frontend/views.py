"""The tensors that a forward pass stores without copying them, as in `self.last = x[0]`.

Such a tensor shares its memory with the batch's or the model's, and so shows later writes to that.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch

from distopt.frontend.host.effects import Effects
from distopt.frontend.host.nodes import Bindings, Node
from distopt.frontend.host.objects import Objects
from distopt.frontend.placeholders import Placeholders
from distopt.state.memory import storage_of

Tensor = torch.Tensor


@dataclass(frozen=True)
class View:
    # A key of the batch, or one of the model's tensors.
    base: str | Node
    base_type: tuple[torch.Size, torch.dtype]
    # Its strides and offset in a contiguous base, or nothing if it is the base itself.
    layout: tuple[tuple[int, ...], int] | None

    @classmethod
    def find(
        cls,
        traced: Tensor,
        batch: Mapping[str, Tensor],
        placeholders: Placeholders,
        objects: Objects,
        effects: Effects,
    ) -> Self | None:
        layout = traced.stride(), int(traced.storage_offset())
        for key, tensor in batch.items():
            if storage_of(tensor) == storage_of(traced):
                return cls(key, (tensor.shape, tensor.dtype), None if tensor is traced else layout)
        own = placeholders.owner_of(traced)
        node = None if own is None else objects.node_of(own)
        # The old tensor in the place of an assigned one gets no further values from the ranks.
        if node is None or any(each.replaced is node for each in effects.assignments):
            return None
        return cls(node, (node.value.shape, node.value.dtype), layout)

    def take(self, batch: Mapping[str, Tensor], bindings: Bindings, copy: Tensor) -> Tensor:
        """`copy` has the view's values, and serves where a process has only some of the rows."""
        if isinstance(self.base, str):
            base = batch[self.base]
        else:
            base = bindings.get(self.base, self.base.value)
        if (base.shape, base.dtype) != self.base_type or copy.dtype != base.dtype:
            return copy
        if self.layout is None:
            return base
        strides, offset = self.layout
        if copy.shape == base.shape and (strides, offset) == (copy.stride(), 0):
            return base.detach()
        base = base.detach().contiguous()
        return base.as_strided(copy.shape, strides, base.storage_offset() + offset)

"""Traces the dynamic rotary embeddings of transformers without their branches on data.

Such a module remembers the longest sequence so far, and scales its frequencies for that length. It
goes back to the first frequencies for a sequence that is shorter than its first limit. Here the
same choices are made by `torch.where`, so one program serves all lengths.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch

from distopt.torch.host.patches import Patches

_LIBRARY, _UPDATE = "transformers.modeling_rope_utils", "dynamic_frequency_update"


def trace_without_branches(model: torch.nn.Module, patches: Patches) -> None:
    """The function to replace is in the closure of each decorated `forward`."""
    for kind in {type(module) for module in model.modules() if "rope_type" in vars(module)}:
        forward: Any = kind.forward
        while inspect.isfunction(forward):
            is_decorator = forward.__globals__.get("__name__") == _LIBRARY
            if is_decorator and (update := inspect.getclosurevars(forward).nonlocals.get(_UPDATE)):
                patches.wrap(update, _update, lambda _: True)
            forward = getattr(forward, "__wrapped__", None)


def _update(
    original: Callable[..., None],
    rotary: Any,
    positions: torch.Tensor,
    device: torch.device,
    layer_type: str | None = None,
) -> None:
    prefix = f"{layer_type}_" if layer_type else ""
    scale = sys.modules[_LIBRARY].ROPE_INIT_FUNCTIONS[
        rotary.rope_type[layer_type] if layer_type else rotary.rope_type
    ]
    length, limit = positions.max() + 1, rotary.original_max_seq_len
    longest = getattr(rotary, f"{prefix}max_seq_len_cached", rotary.max_seq_len_cached)
    grows, goes_back = length > longest, (length < limit) & (longest > limit)
    scaled, _ = scale(rotary.config, device, seq_len=length, layer_type=layer_type)
    frequencies = scaled.where(grows, getattr(rotary, f"{prefix}inv_freq"))
    first = getattr(rotary, f"{prefix}original_inv_freq")
    setattr(rotary, f"{prefix}inv_freq", first.where(goes_back, frequencies))
    longest = torch.where(goes_back, limit, length.where(grows, longest))
    setattr(rotary, f"{prefix}max_seq_len_cached", longest)

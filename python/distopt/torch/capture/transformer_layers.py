"""Traces the two places where the layers of `torch.nn.Transformer` branch on a mask's values.

An encoder that needs no gradient drops its padding in eval mode, provided that all padding is at
the ends of the rows. The padded positions of its output are then zeros before the last norm, which
a model that averages over all positions can see. PyTorch leaves that path out when it is traced.

The stacks also compare a mask with the causal mask, but only to pick a faster kernel.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from distopt.torch.host.patches import Patches

_ENCODE, _PADDING = nn.TransformerEncoder.forward.__code__, "src_key_padding_mask"


def trace_as_in_eager_mode(patches: Patches, is_under_a_mode: bool) -> None:
    """Under a function mode of the caller's, eager PyTorch keeps the padding too."""
    patches.take_over(nn.modules.transformer, "_detect_is_causal_mask", _is_causal, lambda _: True)
    if not is_under_a_mode:
        patches.take_over(nn.Module, "__call__", _call_from_encoder, _is_encoder)


def _is_causal(
    _: object, mask: Tensor | None, is_causal: bool | None = None, size: int | None = None
) -> bool:
    return is_causal is True


def _is_encoder(caller: FrameType) -> bool:
    return caller.f_code is _ENCODE


def _call_from_encoder(
    call: Callable[..., Tensor], module: nn.Module, hidden: Tensor, /, **options: Any
) -> Tensor:
    """The module is one of the encoder's layers, or its norm, which has no options."""
    variables = sys._getframe(2).f_locals
    encoder, src, mask = variables["self"], variables["src"], options.get(_PADDING)
    if mask is None or options["src_mask"] is not None or not _may_drop_padding(encoder, src):
        return call(module, hidden, **options)
    # These masks have the shape [rows, positions].
    padding = mask != 0
    dropped = torch.arange(src.shape[1], device=src.device) >= (~padding).sum(1, keepdim=True)
    if variables["do_mask_check"]:
        dropped = dropped & (dropped == padding).all()
    else:
        padding = dropped
    return call(module, hidden, **options | {_PADDING: padding}).masked_fill(dropped[..., None], 0)


def _may_drop_padding(encoder: nn.TransformerEncoder, src: Tensor) -> bool:
    first = encoder.layers[0]
    if first.training or src.ndim != 3 or not getattr(encoder, "use_nested_tensor", False):
        return False
    if not torch.backends.mha.get_fastpath_enabled() or torch.is_autocast_enabled():
        return False
    attention = first.self_attn
    operands = [src, attention.in_proj_weight, attention.in_proj_bias]
    for part in attention.out_proj, first.norm1, first.norm2, first.linear1, first.linear2:
        operands += [part.weight, part.bias]
    return not (torch.is_grad_enabled() and any(x.requires_grad for x in operands))

"""Tensors of `uint8`. They are stored as `i8`, and an op works on their values in `i16`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from distopt.torch.aten.registry import aten
from distopt.torch.ir import nn
from distopt.torch.ir.values import Known, Type, Value

_WIDE = torch.int16


def convert(op: Any, of_signed: Callable[..., Any], out: Type, *args: Any, **kwargs: Any) -> Any:
    """Converts an op that takes or gives bytes. `of_signed` is its usual converter."""
    if getattr(op, "is_view", False):
        return of_signed(out, *args, **kwargs)
    if op in (aten.index.Tensor, aten.index_put.default):
        args = (args[0], tree_map_only(Value, _as_mask, args[1]), *args[2:])
    if torch.Tag.pointwise in op.tags and _are_promoted_to_bytes(args):
        args = tuple(map(_wrapped, args))
    is_of_bytes = out.dtype == torch.uint8
    wide = Type(out.shape, _WIDE) if is_of_bytes else out
    results = of_signed(wide, *tree_map_only(Value, _widened, args), **kwargs)
    return tree_map_only(Value, partial(_narrowed, is_of_bytes), results)


def _widened(x: Value) -> Value:
    if x.dtype != torch.uint8:
        return x
    wide = nn.convert(x, _WIDE)
    return wide if isinstance(wide, Known) else nn.binary("and", wide, 255)


def _narrowed(is_of_bytes: bool, x: Value) -> Value:
    return nn.convert(x, torch.uint8) if is_of_bytes and x.dtype == _WIDE else x


def _as_mask(index: Value) -> Value:
    return nn.convert(index, torch.bool) if index.dtype == torch.uint8 else index


def _are_promoted_to_bytes(args: tuple[Any, ...]) -> bool:
    """Beside a tensor of bytes, PyTorch makes a byte of any integer that has no dims."""
    tensors = [x for x in tree_leaves(args) if isinstance(x, Value)]
    deciding = [x for x in tensors if x.rank and x.dtype != torch.bool] or tensors
    has_floats = float in map(type, args) or any(x.dtype.is_floating_point for x in tensors)
    return not has_floats and {x.dtype for x in deciding} - {torch.bool} == {torch.uint8}


def _wrapped(x: Any) -> Any:
    if isinstance(x, Value) and x.dtype != torch.bool:
        return nn.convert(x, torch.uint8)
    return x % 256 if type(x) is int else x

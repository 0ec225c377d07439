"""Subscripts that have a tensor without dims, which PyTorch takes as an integer."""

from types import EllipsisType, NoneType
from typing import Any

import torch

_BASIC = (int, slice, NoneType, EllipsisType, torch.SymInt)


def selects_by_data(subscript: Any) -> bool:
    """Whether `x[subscript]` is a view of `x` at a place that depends on data."""
    indices = subscript if type(subscript) is tuple else (subscript,)
    others = [index for index in indices if not _is_scalar_index(index)]
    return len(others) < len(indices) and all(type(index) in _BASIC for index in others)


def assign(x: torch.Tensor, subscript: Any, value: Any) -> None:
    """`torch.export` can read through such a subscript, but fails to assign to it."""
    indices = subscript if type(subscript) is tuple else (subscript,)
    place = next(i for i, index in enumerate(indices) if _is_scalar_index(index))
    before, index, after = indices[:place], indices[place], indices[place + 1 :]
    if any(each is Ellipsis for each in before):
        dim = x.ndim - 1 - sum(each is not None for each in after)
    else:
        dim = sum(each is not None for each in before)
    part, rest = x[(*[slice(None)] * dim, index)].clone(), (*before, *after)
    if selects_by_data(rest):
        assign(part, rest, value)
    else:
        part[rest] = value
    torch.ops.aten.index_put_(x, [*[None] * dim, index], part)


def _is_scalar_index(index: object) -> bool:
    is_scalar = isinstance(index, torch.Tensor) and index.ndim == 0
    return is_scalar and getattr(index, "dtype", None) in (torch.int32, torch.int64)

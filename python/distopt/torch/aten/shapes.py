"""Ops that move elements to places that do not depend on data."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from distopt.torch.aten import indexing
from distopt.torch.aten.checks import in_range
from distopt.torch.aten.registry import aten, converts
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import Size
from distopt.torch.ir.values import Scalar, Type, Value


@converts(
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
)
def reshape(out: Type, x: Value, *sizes_or_dims: Any) -> Value:
    return nn.reshape(x, out.shape)


@converts(aten.permute.default)
def permute(out: Type, x: Value, dims: list[int]) -> Value:
    return nn.transpose(x, [dim % x.rank for dim in dims])


@converts(aten.expand.default)
def expand(out: Type, x: Value, sizes: list[int], implicit: bool = False) -> Value:
    return nn.expand(x, out.shape)


@converts(aten.repeat.default)
def repeat(out: Type, x: Value, repeats: list[int]) -> Value:
    sizes = [1] * (len(repeats) - x.rank) + list(x.shape)
    shape: list[Size] = []
    dims = []
    for count, size in zip(repeats, sizes, strict=True):
        shape += [count, size] if count != 1 else [size]
        dims.append(len(shape) - 1)
    return nn.reshape(nn.spread(x, shape, dims[len(dims) - x.rank :]), out.shape)


@converts(aten.slice.Tensor)
def slice_along(
    out: Type,
    x: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    return nn.window(x, dim, _edge(start or 0, x.shape[dim]), out.shape[dim], step)


def _edge(index: Size, size: Size) -> Size:
    """Returns where a slice with a positive step starts or ends."""
    if isinstance(index, int) and index >= 2**62:
        return size
    return max(index + size, 0) if index < 0 else min(size, index)


@converts(aten.select.int)
def select(out: Type, x: Value, dim: int, index: int | Value) -> Value:
    if isinstance(index, Value):
        return indexing.index(out, x, [*[None] * (dim % x.rank), index])
    return nn.reshape(nn.window(x, dim, _edge(index, x.shape[dim]), 1), out.shape)


@converts(aten.split_with_sizes.default)
def split(first: Type, x: Value, sizes: list[int], dim: int = 0) -> list[Value]:
    starts = itertools.accumulate(sizes, initial=0)
    return [nn.window(x, dim, start, size) for start, size in zip(starts, sizes, strict=False)]


@converts(aten.flip.default)
def flip(out: Type, x: Value, dims: list[int]) -> Value:
    for dim in dims if x.rank else []:
        x = nn.window(x, dim, x.shape[dim] - 1, x.shape[dim], -1)
    return x


@converts(aten.roll.default)
def roll(out: Type, x: Value, shifts: list[int], dims: Sequence[int] = ()) -> Value:
    if not dims:
        x, dims = nn.flatten(x), [0]
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        split_at = (
            size - shift if 0 < shift <= size else -shift if 0 <= -shift <= size else -shift % size
        )
        x = nn.concat(
            [nn.window(x, dim, split_at, size - split_at), nn.window(x, dim, 0, split_at)],
            dim % x.rank,
        )
    return nn.reshape(x, out.shape)


@converts(aten.cat.default)
def cat(out: Type, tensors: list[Value], dim: int = 0) -> Value:
    """An empty vector may be joined to a tensor of any rank."""
    pieces = [nn.convert(x, out.dtype) for x in tensors if x.shape != (0,)]
    return nn.concat(pieces, dim % len(out.shape))


@converts(aten.stack.default)
def stack(out: Type, tensors: list[Value], dim: int = 0) -> Value:
    """PyTorch's decomposition joins along an existing dim, which may be the batch's."""
    shape = list(out.shape)
    shape[dim] = 1
    return cat(out, [nn.reshape(x, shape) for x in tensors], dim)


@converts(aten.constant_pad_nd.default)
def pad(out: Type, x: Value, widths: list[int], value: Scalar = 0) -> Value:
    """`widths` has a pair for each dim, from the last one backwards. A negative width crops."""
    starts = [0] * x.rank
    for dim, before, after in zip(itertools.count(-1, -1), widths[::2], widths[1::2]):
        size = x.shape[dim] + min(before, 0) + min(after, 0)
        x = nn.window(x, dim, max(-before, 0), max(size, 0))
        starts[dim] = max(before, 0)
    if 0 in x.shape:
        return nn.full(out.shape, value, out.dtype)
    return nn.pad(x, out.shape, starts, [1] * x.rank, value)


@converts(aten.slice_scatter.default)
def slice_scatter(
    out: Type,
    x: Value,
    update: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> Value:
    dim, size = dim % x.rank, x.shape[dim]
    first, count, update = _edge(start or 0, size), update.shape[dim], nn.convert(update, out.dtype)
    if count == 0:
        return x
    if step == 1:
        after = nn.window(x, dim, first + count, size - first - count)
        return nn.concat([nn.window(x, dim, 0, first), update, after], dim)
    starts, steps = list[Size]([0] * x.rank), [1] * x.rank
    starts[dim], steps[dim] = first, step
    line = nn.pad(nn.full((count,), True, torch.bool), (size,), [first], [step], False)
    is_taken = nn.spread(line, x.shape, [dim])
    return nn.select(is_taken, nn.pad(update, x.shape, starts, steps, 0), x)


@converts(aten.select_scatter.default)
def select_scatter(out: Type, x: Value, update: Value, dim: int, index: Size | Value) -> Value:
    if isinstance(index, Value):
        size, others = x.shape[dim], [each for each in range(x.rank) if each != dim % x.rank]
        place = in_range(index, size, "a subscript", wraps=True)
        is_taken = nn.spread(nn.compare("eq", nn.positions(size), place), x.shape, [dim % x.rank])
        return nn.select(is_taken, nn.spread(nn.convert(update, out.dtype), x.shape, others), x)
    shape, index = list(x.shape), _edge(index, x.shape[dim])
    shape[dim] = 1
    return slice_scatter(out, x, nn.reshape(update, shape), dim, index, index + 1)

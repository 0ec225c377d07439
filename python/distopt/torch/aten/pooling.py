"""Pooling: a reduction over each window's elements, which are called taps."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch

from distopt.torch.aten.convolutions import slides
from distopt.torch.aten.indexing import take_along, take_at
from distopt.torch.aten.reductions import extremum_and_position
from distopt.torch.aten.registry import aten, converts, finish, neutral_of, widen
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import numbers
from distopt.torch.ir.values import Known, Type, Value

Sizes = Sequence[int]


def average_pool(
    count: int,
    out: Type,
    x: Value,
    taps: Sizes,
    strides: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    along = slides(out.shape[-count:], taps, strides or taps, padding, [1])
    sums = _sum_taps(nn.windows(widen(x), along), count)
    if divisor is not None:
        return finish(nn.div(sums, divisor), out)
    counted = []
    for slide, size in zip(along, numbers(x.shape[-count:]), strict=True):
        first = slide.start if counts_padding else 0
        counted.append((first <= slide.places()) & (slide.places() < size - first))
    return finish(_per_tap(sums, counted), out)


def adaptive_average_pool(out: Type, x: Value, sizes: Sizes) -> Value:
    places = list(map(_adaptive_places, numbers(x.shape[-len(sizes) :]), sizes))
    sums = _sum_taps(_adaptive_windows(widen(x), places), len(sizes))
    return finish(_per_tap(sums, [each >= 0 for each in places]), out)


def max_pool(
    count: int,
    out: Type,
    x: Value,
    taps: Sizes,
    strides: Sizes = (),
    padding: Sizes = (0,),
    dilations: Sizes = (1,),
    ceil_mode: bool = False,
) -> list[Value]:
    along = slides(out.shape[-count:], taps, strides or taps, padding, dilations)

    def windows_of(tensor: Value) -> Value:
        return nn.windows(tensor, along, neutral_of("max", tensor.dtype))

    return _largest(out, x, count, windows_of)


def adaptive_max_pool(out: Type, x: Value, sizes: Sizes) -> list[Value]:
    # A window that is shorter than the others repeats its last element.
    places = [
        each.cummax(1).values
        for each in map(_adaptive_places, numbers(x.shape[-len(sizes) :]), sizes)
    ]
    return _largest(out, x, len(sizes), partial(_adaptive_windows, places=places))


converts(aten.avg_pool2d.default)(partial(average_pool, 2))
converts(aten.avg_pool3d.default)(partial(average_pool, 3))
converts(aten.max_pool2d_with_indices.default)(partial(max_pool, 2))
converts(aten.max_pool3d_with_indices.default)(partial(max_pool, 3))
converts(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)(
    adaptive_average_pool
)
converts(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)(adaptive_max_pool)


def _sum_taps(windows: Value, count: int) -> Value:
    return nn.total(windows, range(windows.rank - count, windows.rank))


def _per_tap(sums: Value, counted: list[torch.Tensor]) -> Value:
    """`counted` says, for each of the last dims, which taps count at each position."""
    counts = torch.stack(torch.meshgrid([each.sum(1) for each in counted], indexing="ij")).prod(0)
    return nn.div(sums, Known(counts.to(sums.dtype)))


def _largest(out: Type, x: Value, count: int, windows_of: Callable[[Value], Value]) -> list[Value]:
    """Returns each window's first maximum, and its row-major index in the pooled dims."""
    sizes = x.shape[-count:]
    numbers = nn.flatten(windows_of(nn.reshape(nn.positions(math.prod(sizes)), sizes)), count)
    taps = nn.flatten(windows_of(x), x.rank)
    largest, tap = extremum_and_position("max", out, taps, x.rank)
    return [largest, take_along(nn.expand(numbers, taps.shape), x.rank, tap)]


def _adaptive_places(size: int, positions: int) -> torch.Tensor:
    """Returns the index of each [position, tap], or -1 past the end of a shorter window."""
    numbers = torch.arange(positions)[:, None]
    starts, ends = numbers * size // positions, -(-(numbers + 1) * size // positions)
    places = starts + torch.arange(int((ends - starts).max()))
    return places.where(places < ends, -1)


def _adaptive_windows(x: Value, places: list[torch.Tensor]) -> Value:
    count = len(places)
    if all(each.numel() == size for each, size in zip(places, x.shape[-count:], strict=True)):
        return nn.windows(
            x, [nn.Slide(len(each), each.shape[1], 0, each.shape[1]) for each in places]
        )
    shape = [each.shape[side] for side in (0, 1) for each in places]
    indices = [nn.spread(Known(each), shape, [dim, count + dim]) for dim, each in enumerate(places)]
    return take_at(x, [*[None] * (x.rank - count), *indices])

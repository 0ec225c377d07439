"""Sorting and top-k. Elements that tie keep their order."""

import torch

from distopt.torch.aten.indexing import take_each
from distopt.torch.aten.registry import aten, converts, neutral_of, widen, with_dim
from distopt.torch.ir import nn
from distopt.torch.ir.values import Bound, Op, Type, Value

# Up to this `k`, top-k is a few rounds of reductions. Unlike a sort, they allow a sharded dim.
_MOST_ROUNDS = 8


@converts(aten.sort.default, aten.sort.stable)
def sort(
    out: Type, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Value]:
    x, dim = with_dim(x, dim)
    return _with_values(out, x, dim, _order(x, dim, descending))


@converts(aten.topk.default)
def topk(
    out: Type, x: Value, count: int, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> list[Value]:
    x, dim = with_dim(x, dim)
    if largest and 0 < count <= _MOST_ROUNDS:
        return _with_values(out, x, dim, _largest(x, dim, count))
    return _with_values(out, x, dim, nn.window(_order(x, dim, largest), dim, 0, count))


def _with_values(out: Type, x: Value, dim: int, positions: Value) -> list[Value]:
    if 0 in out.shape:
        return [nn.full(out.shape, 0, dtype) for dtype in (out.dtype, torch.int64)]
    return [nn.reshape(result, out.shape) for result in (take_each(x, dim, positions), positions)]


def _order(x: Value, dim: int, descending: bool) -> Value:
    """NaN is the largest, so it leads a descending order."""
    x = widen(x)
    if not descending:
        keys = [x]
    elif x.dtype.is_floating_point:
        keys = [nn.compare("eq", x, x), nn.neg(x)]
    else:
        keys = [nn.unary("not", x)]
    return Op("argsort", keys, x.shape, torch.int64, dim=dim)


def _largest(x: Value, dim: int, count: int) -> Value:
    """Each round finds the first maximum, and strikes out both its value and its position."""
    x, size = widen(x), x.shape[dim]
    lowest = neutral_of("max", x.dtype)
    places = nn.spread(nn.positions(size), x.shape, [dim])
    column = (*x.shape[:dim], 1, *x.shape[dim + 1 :])
    found = []
    for _ in range(count):
        best = nn.restore(nn.reduce("max", x, [dim]), x.shape, [dim])
        wins = nn.binary("or", nn.compare("eq", x, best), nn.compare("ne", x, x))
        first = nn.reduce("min", nn.select(wins, places, size), [dim])
        # Some position that is not yet struck out always wins.
        first.promise = Bound(size)
        found.append(nn.reshape(first, column))
        is_taken = nn.compare("eq", places, nn.restore(first, x.shape, [dim]))
        x, places = nn.select(is_taken, lowest, x), nn.select(is_taken, size, places)
    return nn.concat(found, dim)

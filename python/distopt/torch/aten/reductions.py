"""Sums, products, extrema, moments, norms and distances."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from distopt.torch.aten.arithmetic import power
from distopt.torch.aten.indexing import take_along, take_each, take_rows
from distopt.torch.aten.registry import aten, converts, finish, reduced_dims, widen, with_dim
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import number
from distopt.torch.ir.values import Known, Scalar, Type, Value

Dims = int | Sequence[int] | None


@converts(aten.sum.default, aten.sum.dim_IntList)
def total(
    out: Type, x: Value, dims: Dims = None, keepdim: bool = False, dtype: object = None
) -> Value:
    return finish(nn.total(_summands(x, out), reduced_dims(x, dims)), out)


@converts(aten.mean.default, aten.mean.dim)
def mean(
    out: Type, x: Value, dims: Dims = None, keepdim: bool = False, dtype: object = None
) -> Value:
    return finish(average(_summands(x, out), reduced_dims(x, dims)), out)


def _summands(x: Value, out: Type) -> Value:
    return widen(nn.convert(x, out.dtype))


def average(x: Value, dims: list[int], correction: Scalar = 0) -> Value:
    count = math.prod(x.shape[dim] for dim in dims)
    if isinstance(count, int):
        return nn.div(nn.total(x, dims), max(count - correction, 0))
    divisor = nn.binary("max", nn.sub(nn.convert(count, torch.float64), correction), 0)
    return nn.div(nn.total(x, dims), nn.convert(divisor, x.dtype))


@converts(aten.cumsum.default)
def cumsum(out: Type, x: Value, dim: int, dtype: object = None) -> Value:
    x, dim = with_dim(_summands(x, out), dim)
    return finish(nn.unary("cumsum", x, dim=dim), out)


@converts(aten.prod.default, aten.prod.dim_int)
def product(
    out: Type, x: Value, dim: int | None = None, keepdim: bool = False, dtype: object = None
) -> Value:
    """Multiplies neighbours until one is left, which gives the right gradient at zeros too."""
    x = _summands(x, out)
    for each in reduced_dims(x, dim):
        while (size := number(x.shape[each])) != 1:
            half = max(1, -(-size // 2))
            x = _among_ones(x, each, 0, 2 * half)
            x = nn.mul(nn.window(x, each, 0, half, 2), nn.window(x, each, 1, half, 2))
    return finish(x, out)


@converts(aten.cumprod.default)
def cumprod(out: Type, x: Value, dim: int, dtype: object = None) -> Value:
    """Each round doubles the number of factors that an element has."""
    x, dim = with_dim(_summands(x, out), dim)
    size = number(x.shape[dim])
    for reach in (2**bit for bit in range((size - 1).bit_length())):
        x = nn.mul(x, _among_ones(nn.window(x, dim, 0, size - reach), dim, reach, size))
    return finish(x, out)


def _among_ones(x: Value, dim: int, start: int, size: int) -> Value:
    shape, starts = list(x.shape), [0] * x.rank
    shape[dim], starts[dim] = size, start
    return nn.pad(x, tuple(shape), starts, [1] * x.rank, 1)


def extremum(
    reduction: str, out: Type, x: Value, dims: Dims = None, keepdim: bool = False
) -> Value:
    return finish(nn.reduce(reduction, nn.convert(x, out.dtype), reduced_dims(x, dims)), out)


converts(aten.amax.default, aten.max.default)(partial(extremum, "max"))
converts(aten.amin.default, aten.min.default)(partial(extremum, "min"))


def truth(reduction: str, out: Type, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return finish(nn.reduce(reduction, nn.convert(x, torch.bool), reduced_dims(x, dims)), out)


converts(aten.any.default, aten.any.dim, aten.any.dims, aten._is_any_true.default)(
    partial(truth, "max")
)
converts(aten.all.default, aten.all.dim, aten.all.dims, aten._is_all_true.default)(
    partial(truth, "min")
)


def position(
    reduction: str, out: Type, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    if dim is None:
        x, dim = nn.flatten(x), 0
    x, dim = with_dim(widen(x), dim)
    if reduction == "min":
        # The complement reverses the order of integers, and cannot overflow.
        x = nn.unary("neg" if x.dtype.is_floating_point else "not", x)
    return finish(nn.along("argmax", x, dim, torch.int64), out)


converts(aten.argmax.default)(partial(position, "max"))
converts(aten.argmin.default)(partial(position, "min"))


def extremum_and_position(
    reduction: str, out: Type, x: Value, dim: int, keepdim: bool = False
) -> list[Value]:
    """If elements tie, only the element whose position is returned gets a gradient."""
    x, dim = with_dim(x, dim)
    others = x.shape[:dim] + x.shape[dim + 1 :]
    index = position(reduction, Type(others, torch.int64), x, dim)
    return [nn.reshape(take_along(x, dim, index), out.shape), nn.reshape(index, out.shape)]


converts(aten.max.dim)(partial(extremum_and_position, "max"))
converts(aten.min.dim)(partial(extremum_and_position, "min"))


def running_extremum(comparison: str, out: Type, x: Value, dim: int) -> list[Value]:
    """Each round doubles the elements that a position has seen. Of equal elements the last wins."""
    x, dim = with_dim(x, dim)
    size, best = number(x.shape[dim]), nn.stop_gradient(widen(x))
    places = nn.spread(nn.positions(size), x.shape, [dim])

    def earlier(values: Value, reach: int) -> Value:
        pieces = [nn.window(values, dim, 0, reach), nn.window(values, dim, 0, size - reach)]
        return nn.concat(pieces, dim)

    for reach in (2**bit for bit in range((size - 1).bit_length())):
        other = earlier(best, reach)
        stays = nn.binary("or", nn.compare(comparison, best, other), nn.compare("ne", best, best))
        best = nn.select(stays, best, other)
        places = nn.select(stays, places, earlier(places, reach))
    values = take_each(x, dim, places) if x.reaches_parameter else best
    return [finish(values, out), nn.reshape(places, out.shape)]


converts(aten.cummax.default)(partial(running_extremum, "ge"))
converts(aten.cummin.default)(partial(running_extremum, "le"))


@converts(aten.logsumexp.default)
def logsumexp(out: Type, x: Value, dims: Dims, keepdim: bool = False) -> Value:
    x = widen(x, out.dtype)
    for dim in reversed(reduced_dims(x, dims)):
        x = nn.along("logsumexp", x, dim)
    return finish(x, out)


@converts(aten.var.correction)
def var(
    out: Type, x: Value, dims: Dims = None, correction: Scalar | None = None, keepdim: bool = False
) -> Value:
    return finish(_variance(x, dims, correction), out)


@converts(aten.std.correction)
def std(
    out: Type, x: Value, dims: Dims = None, correction: Scalar | None = None, keepdim: bool = False
) -> Value:
    return finish(_root(_variance(x, dims, correction), 2), out)


@converts(aten.var_mean.correction)
def var_mean(out: Type, x: Value, dims: Dims = None, **options: Scalar) -> list[Value]:
    variance = _variance(x, dims, options.get("correction"))
    return [finish(variance, out), mean(out, x, dims)]


def _variance(x: Value, dims: Dims, correction: Scalar | None) -> Value:
    x, reduced = widen(x), reduced_dims(x, dims)
    centred = nn.sub(x, nn.restore(average(x, reduced), x.shape, reduced))
    return average(nn.mul(centred, centred), reduced, 1 if correction is None else correction)


@converts(aten.linalg_vector_norm.default)
def norm(
    out: Type,
    x: Value,
    order: Scalar = 2,
    dims: Dims = None,
    keepdim: bool = False,
    dtype: object = None,
) -> Value:
    x, reduced = _summands(x, out), reduced_dims(x, dims)
    if order == 0:
        return finish(nn.total(nn.convert(nn.compare("ne", x, 0), x.dtype), reduced), out)
    magnitude = x if order == 2 else nn.unary("abs", x)
    if math.isinf(order):
        return finish(nn.reduce("max" if order > 0 else "min", magnitude, reduced), out)
    powers = _root(magnitude, 1 / order) if 0 < order < 1 else power(magnitude, order)
    return finish(_root(nn.total(powers, reduced), order), out)


@converts(aten._cdist_forward.default)
def distances(out: Type, x: Value, y: Value, order: float, mode: int | None) -> Value:
    shape, (*batch, m, n) = (*out.shape, x.shape[-1]), range(len(out.shape))
    x = nn.spread(widen(x), shape, [*batch, m, n + 1][-x.rank :])
    y = nn.spread(widen(y), shape, [*batch, n, n + 1][-y.rank :])
    return norm(out, nn.sub(x, y), order, [-1])


@converts(aten._pdist_forward.default)
def distances_of_pairs(out: Type, x: Value, order: float = 2) -> Value:
    rows = number(x.shape[0])
    first, second = map(Known, torch.triu_indices(rows, rows, 1))
    return norm(out, nn.sub(take_rows(widen(x), first), take_rows(widen(x), second)), order, [-1])


def _root(x: Value, degree: Scalar) -> Value:
    """Takes a root whose gradient at zero is zero, as for PyTorch's norms, and not infinite."""
    if degree <= 1:
        return power(x, 1 / degree)
    is_zero = nn.compare("eq", x, 0)
    return nn.select(is_zero, 0, power(nn.select(is_zero, 1, x), 1 / degree))

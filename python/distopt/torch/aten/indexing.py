"""Reading and writing elements by index."""

import math
from collections.abc import Sequence

import torch

from distopt.torch.aten.arithmetic import div, scaled
from distopt.torch.aten.checks import checked, in_range
from distopt.torch.aten.lookup import Lookup, corner, lookup_of
from distopt.torch.aten.registry import aten, converts, finish, neutral_of, widen, with_dim
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import numbers
from distopt.torch.ir.values import Bound, Known, Op, Scalar, Shape, Type, Value
from distopt.torch.source.problems import Unsupported

_SCATTER_KINDS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def take_along(x: Value, dim: int, index: Value) -> Value:
    """Takes one element along `dim`. `index` has the shape of `x` without that dim."""
    sources: list[int | Value] = [*range(dim), index, *range(dim, index.rank)]
    return lookup_of(index.shape, sources, range(index.rank)).read(x)


def take_each(x: Value, dim: int, index: Value) -> Value:
    """As `torch.gather`, for indices that are known to be in range."""
    return _elementwise(x, dim, index).read(x)


def take_rows(table: Value, index: Value) -> Value:
    """As `table[index]`, with zero for an index that is negative or too large."""
    return take_at(table, [index])


def take_at(table: Value, indices: list[Value | None]) -> Value:
    """Like `take_rows`, with an index or `None` for each leading dim."""
    return _advanced(table, indices).read(table)


def add_at(shape: Shape, indices: list[Value | None], updates: Value) -> Value:
    """The transpose of `take_at`: adds the updates into a table of zeros."""
    return _advanced(Value(shape, updates.dtype), indices).scatter(updates, shape)


def _elementwise(x: Value, dim: int, index: Value) -> Lookup:
    """For `gather` and `scatter`, whose indices have the table's rank."""
    index, _ = with_dim(index, 0)
    sources: list[int | Value] = list(range(x.rank))
    sources[dim] = index
    return lookup_of(index.shape, sources, range(x.rank))


def _scattered(x: Value, dim: int, index: Value) -> Lookup:
    return _elementwise(x, dim, in_range(index, x.shape[dim], "scatter"))


@converts(aten.gather.default)
def gather(out: Type, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    if sparse_grad:
        raise Unsupported("with sparse_grad=True")
    x, dim = with_dim(x, dim)
    return nn.reshape(take_each(x, dim, in_range(index, x.shape[dim], "gather")), out.shape)


@converts(aten.scatter_add.default)
def scatter_add(out: Type, x: Value, dim: int, index: Value, source: Value) -> Value:
    (x, dim), (source, _) = with_dim(x, dim), with_dim(source, dim)
    lookup = _scattered(x, dim, index)
    return nn.reshape(nn.add(x, lookup.scatter(corner(source, lookup.shape), x.shape)), out.shape)


@converts(aten.scatter.src)
def scatter(out: Type, x: Value, dim: int, index: Value, source: Value) -> Value:
    (x, dim), (source, _) = with_dim(x, dim), with_dim(source, dim)
    lookup = _scattered(x, dim, index)
    return nn.reshape(lookup.write(x, corner(source, lookup.shape)), out.shape)


@converts(aten.scatter_reduce.two)
def scatter_reduce(
    out: Type,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduction: str,
    include_self: bool = True,
) -> Value:
    (x, dim), (source, _) = with_dim(widen(x), dim), with_dim(widen(source), dim)
    lookup, kind = _scattered(x, dim, index), _SCATTER_KINDS[reduction]
    source, neutral = corner(source, lookup.shape), neutral_of(kind, x.dtype)
    if not include_self:
        x = lookup.fill(x, nn.full((), neutral, x.dtype))
    if kind != "add":
        return finish(lookup.combine(kind, x, source, neutral), out)
    sums = nn.add(x, lookup.scatter(source, x.shape))
    if reduction == "sum":
        return finish(sums, out)
    hits = lookup.scatter(nn.full((), 1, torch.int32), x.shape)
    counts = nn.convert(nn.binary("max", nn.add(hits, int(include_self)), 1), x.dtype)
    rounding = None if x.dtype.is_floating_point else "floor"
    return finish(div(sums, counts, rounding), out)


@converts(aten.scatter.value)
def scatter_value(out: Type, x: Value, dim: int, index: Value, value: Scalar) -> Value:
    x, dim = with_dim(x, dim)
    filled = _scattered(x, dim, index).fill(x, nn.full((), value, x.dtype))
    return nn.reshape(filled, out.shape)


def _advanced(x: Value, indices: list[Value | None]) -> Lookup:
    """NumPy's rule: index dims replace the indexed dims if those are adjacent, or else lead."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype == torch.bool for index in given.values()):
        raise Unsupported("with a mask among the indices; use torch.where")
    index_shape = nn.broadcast_shapes(*(index.shape for index in given.values()))
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    index_dims = range(first, first + len(index_shape))
    kept = [size for dim, size in enumerate(x.shape) if dim not in given]
    shape = (*kept[:first], *index_shape, *kept[first:])
    kept_dims = (dim for dim in range(len(shape)) if dim not in index_dims)
    sources = [given[dim] if dim in given else next(kept_dims) for dim in range(x.rank)]
    return lookup_of(shape, sources, index_dims)


def _subscripted(x: Value, indices: list[Value | None]) -> Lookup:
    """In `x[i]`, an index may count from the end."""
    wrapped = [
        index
        if index is None or index.dtype == torch.bool
        else in_range(index, size, "a subscript", wraps=True)
        for index, size in zip(indices, x.shape, strict=False)
    ]
    return _advanced(x, wrapped)


@converts(aten.index.Tensor)
def index(out: Type, x: Value, indices: list[Value | None]) -> Value:
    return _subscripted(x, indices).read(x)


@converts(aten.index_put.default)
def index_put(
    out: Type, x: Value, indices: list[Value | None], values: Value, accumulate: bool = False
) -> Value:
    values = nn.convert(values, out.dtype)
    if accumulate:
        return nn.add(x, _subscripted(x, indices).scatter(values, x.shape))
    if any(size != 1 for size in values.shape):
        return _subscripted(x, indices).write(x, values)
    value, (*skipped, mask) = nn.reshape(values, ()), indices
    if mask is not None and mask.dtype == torch.bool and not any(skipped):
        dims = range(len(skipped), len(skipped) + mask.rank)
        return nn.select(nn.spread(mask, x.shape, dims), value, x)
    return _subscripted(x, indices).fill(x, value)


def _rows(x: Value, dim: int, index: Value, op: str, *, wraps: bool = False) -> Lookup:
    index, _ = with_dim(in_range(index, x.shape[dim], op, wraps=wraps), 0)
    return _advanced(x, [*[None] * dim, index])


@converts(aten.index_select.default)
def index_select(out: Type, x: Value, dim: int, index: Value) -> Value:
    x, dim = with_dim(x, dim)
    return nn.reshape(_rows(x, dim, index, "index_select").read(x), out.shape)


@converts(aten.index_add.default)
def index_add(
    out: Type, x: Value, dim: int, index: Value, source: Value, alpha: Scalar = 1
) -> Value:
    x, dim = with_dim(x, dim)
    sums = _rows(x, dim, index, "index_add").scatter(scaled(source, alpha), x.shape)
    return nn.reshape(nn.add(x, sums), out.shape)


@converts(aten.index_copy.default)
def index_copy(out: Type, x: Value, dim: int, index: Value, source: Value) -> Value:
    x, dim = with_dim(x, dim)
    return nn.reshape(_rows(x, dim, index, "index_copy").write(x, source), out.shape)


@converts(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(out: Type, x: Value, dim: int, index: Value, value: nn.Operand) -> Value:
    """PyTorch decomposes it to `index_copy`, whose indices cannot count from the end."""
    x, dim = with_dim(x, dim)
    lookup = _rows(x, dim, index, "index_fill", wraps=True)
    return nn.reshape(lookup.fill(x, nn.convert(value, x.dtype)), out.shape)


@converts(aten.diagonal.default)
def diagonal(out: Type, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return _diagonal(out.shape, x.rank, offset, dim1, dim2).read(x)


def _diagonal(shape: Shape, rank: int, offset: int, dim1: int, dim2: int) -> Lookup:
    places, others = nn.positions(shape[-1]), iter(range(rank - 2))
    starts = {dim1 % rank: max(-offset, 0), dim2 % rank: max(offset, 0)}
    sources = [_shifted(places, starts[d]) if d in starts else next(others) for d in range(rank)]
    return lookup_of(shape, sources, range(rank - 2, rank - 1))


@converts(aten.one_hot.default)
def one_hot(out: Type, index: Value, classes: int = -1) -> Value:
    count = out.shape[-1]
    repeated = nn.spread(in_range(index, count, "one_hot"), out.shape, range(index.rank))
    return nn.convert(nn.compare("eq", repeated, nn.positions(count)), out.dtype)


@converts(aten.diagonal_scatter.default)
def diagonal_scatter(
    out: Type, x: Value, source: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    return _diagonal(source.shape, x.rank, offset, dim1, dim2).write(x, source)


@converts(aten.masked_scatter.default)
def masked_scatter(out: Type, x: Value, mask: Value, source: Value) -> Value:
    """Where the mask is the same along the last dims, as for image tokens, it picks whole rows."""
    mask, source = nn.expand(mask, out.shape), nn.flatten(source)
    rank = mask.rank
    if isinstance(mask, Op) and mask.name == "broadcast":
        rank = max(mask.attributes["dims"], default=0) + 1
    rows, width = out.shape[:rank], math.prod(out.shape[rank:])
    size = source.shape[0] // width
    is_taken = nn.reshape(corner(mask, (*rows, *[1] * (mask.rank - rank))), [math.prod(rows)])
    counts = nn.unary("cumsum", nn.convert(is_taken, torch.int64), dim=0)
    unit = "elements" if width == 1 else "rows"
    message = f"masked_scatter needs {{}} {unit} of a source that has {size}"
    counts = checked(counts, counts, Bound(size + 1), message)
    table = nn.reshape(nn.window(source, 0, 0, size * width), (size, *out.shape[rank:]))
    return nn.select(mask, take_rows(table, nn.reshape(nn.sub(counts, 1), rows)), x)


@converts(aten.as_strided.default, takes_layout=True)
def as_strided(
    out: Type,
    x: Value,
    sizes: list[int],
    strides: list[int],
    offset: int | None = None,
    *,
    layout: torch.Tensor,
) -> Value:
    """Finds which element of `x` PyTorch has at each address."""
    own = _addresses(numbers(x.shape), layout.stride(), int(layout.storage_offset()))
    wanted = _addresses(sizes, strides, int(layout.storage_offset()) if offset is None else offset)
    if torch.equal(own, wanted):
        return nn.reshape(x, out.shape)
    elements = torch.full([int(max(own.max(), wanted.max())) + 1], -1)
    elements[own] = torch.arange(len(own))
    if (elements[wanted] < 0).any():
        raise Unsupported("that reaches memory outside its operand")
    return take_rows(nn.flatten(x), Known(elements[wanted].reshape(numbers(out.shape))))


def _addresses(sizes: Sequence[int], strides: Sequence[int], offset: int) -> torch.Tensor:
    addresses = torch.tensor(offset)
    for size, stride in zip(sizes, strides, strict=True):
        addresses = addresses[..., None] + stride * torch.arange(size)
    return addresses.flatten()


def _shifted(places: Value, start: int) -> Value:
    return Known(places.tensor + start) if isinstance(places, Known) else nn.add(places, start)

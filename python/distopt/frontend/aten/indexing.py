"""Reading and writing elements by index.

An index that only counts along a dim, as `arange` does, is no lookup: the table and the result
share that dim's letter, so it can stay split over ranks.
"""

import string
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from distopt.frontend import constants, nn
from distopt.frontend.aten.arithmetic import scaled
from distopt.frontend.aten.registry import aten, converts, with_dim
from distopt.frontend.ir import Bound, Known, Op, Scalar, Shape, Type, Value
from distopt.frontend.problems import Unsupported

_LETTERS = string.ascii_letters


@dataclass(frozen=True)
class _Lookup:
    """How the elements of a result correspond to those of a table."""

    shape: Shape
    # For each dim of the table, the dim of the result that it is, or its indices.
    sources: list[int | Value]
    # The dims of the result that the indices span.
    index_dims: range

    def read(self, table: Value) -> Value:
        table = _corner(table, self._reach(table.shape))
        if indices := self._indices():
            return Op("gather", [table, *indices], self.shape, table.dtype, spec=self._spec())
        dims = [source for source in self.sources if isinstance(source, int)]
        ordered = nn.transpose(table, [dims.index(dim) for dim in sorted(dims)])
        return nn.spread(ordered, self.shape, sorted(dims))

    def scatter(self, updates: Value, table_shape: Shape) -> Value:
        """The transpose of `read`: adds the updates into a table of zeros."""
        updates, shape = nn.expand(updates, self.shape), self._reach(table_shape)
        if indices := self._indices():
            sums: Value = Op(
                "scatter_add", [updates, *indices], shape, updates.dtype, spec=self._spec()
            )
        else:
            dims = [source for source in self.sources if isinstance(source, int)]
            sums = nn.total(updates, (dim for dim in range(updates.rank) if dim not in dims))
            sums = nn.transpose(sums, [sorted(dims).index(dim) for dim in dims])
        return nn.pad(sums, table_shape, [0] * sums.rank, [1] * sums.rank, 0)

    def fill(self, table: Value, value: Value) -> Value:
        hits = self.scatter(nn.full((), 1, torch.int32), table.shape)
        return nn.select(nn.compare("gt", hits, 0), nn.convert(value, table.dtype), table)

    def write(self, table: Value, updates: Value) -> Value:
        """Where an index repeats, the last update wins."""
        updates = nn.expand(nn.convert(updates, table.dtype), self.shape)
        if not self._indices():
            return self.fill(table, self.scatter(updates, table.shape))
        if (shape := self._reach(table.shape)) != table.shape:
            part = self.write(nn.full(shape, 0, table.dtype), updates)
            return self.fill(table, nn.pad(part, table.shape, [0] * part.rank, [1] * part.rank, 0))
        operands = [table, updates, *self._indices()]
        return Op("scatter", operands, table.shape, table.dtype, spec=self._spec())

    def _reach(self, table_shape: Shape) -> Shape:
        """The corner of the table that the lookup can touch."""
        return tuple(
            self.shape[source] if isinstance(source, int) else size
            for source, size in zip(self.sources, table_shape, strict=True)
        )

    def _indices(self) -> list[Value]:
        shape = [self.shape[dim] for dim in self.index_dims]
        return [nn.expand(source, shape) for source in self.sources if isinstance(source, Value)]

    def _spec(self) -> str:
        table = "".join(_LETTERS[s] if isinstance(s, int) else "*" for s in self.sources)
        indices = "".join(_LETTERS[dim] for dim in self.index_dims)
        return f"{table},{indices}->{_LETTERS[: len(self.shape)]}"


def _lookup(shape: Shape, given: Sequence[int | Value], index_dims: range) -> _Lookup:
    sources = list(given)
    for position, source in enumerate(sources):
        if isinstance(source, Known) and (dim := _counting_dim(source)) is not None:
            result_dim = index_dims[dim - source.rank]
            if result_dim not in sources:
                sources[position] = result_dim
    return _Lookup(shape, sources, index_dims)


def _counting_dim(index: Known) -> int | None:
    dims, core = constants.varying(index.tensor)
    return dims[0] if len(dims) == 1 and torch.equal(core, torch.arange(len(core))) else None


def in_range(index: Value, limit: int, ignored: int | None = None) -> Value:
    """Indices as the IR takes them, for an op that refuses those out of range."""
    index = nn.convert(index, torch.int64)
    if isinstance(index, Known):
        invalid = {i for i in index.tensor.unique().tolist() if not 0 <= i < limit} - {ignored}
        if invalid:
            raise Unsupported(f"with the index {max(invalid)}, outside a dim of size {limit}")
    index.bounds.append(Bound(limit, ignored))
    return index


def _from_either_end(index: Value, size: int) -> Value:
    index = nn.convert(index, torch.int64)
    if isinstance(index, Known):
        return in_range(Known(index.tensor + size * (index.tensor < 0)), size)
    return nn.select(nn.compare("lt", index, 0), nn.add(index, size), index)


def take_along(x: Value, dim: int, index: Value) -> Value:
    """One element along `dim` for each position of the others, which is the shape of `index`."""
    sources: list[int | Value] = [*range(dim), index, *range(dim, index.rank)]
    return _lookup(index.shape, sources, range(index.rank)).read(x)


def take_each(x: Value, dim: int, index: Value) -> Value:
    """As `torch.gather`."""
    return _elementwise(x, dim, index).read(x)


def take_rows(table: Value, index: Value) -> Value:
    """As `table[index]`, with zero for an index that is negative or too large."""
    return _advanced(table, [index]).read(table)


def _elementwise(x: Value, dim: int, index: Value) -> _Lookup:
    """For `gather` and `scatter`, whose indices have the table's rank."""
    index, _ = with_dim(index, 0)
    sources: list[int | Value] = list(range(x.rank))
    sources[dim] = in_range(index, x.shape[dim])
    return _lookup(index.shape, sources, range(x.rank))


@converts(aten.gather.default)
def gather(out: Type, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    if sparse_grad:
        raise Unsupported("with sparse_grad=True")
    x, dim = with_dim(x, dim)
    return nn.reshape(take_each(x, dim, index), out.shape)


@converts(aten.scatter_add.default)
def scatter_add(out: Type, x: Value, dim: int, index: Value, source: Value) -> Value:
    (x, dim), (source, _) = with_dim(x, dim), with_dim(source, dim)
    lookup = _elementwise(x, dim, index)
    return nn.reshape(nn.add(x, lookup.scatter(_corner(source, lookup.shape), x.shape)), out.shape)


@converts(aten.scatter.src)
def scatter(out: Type, x: Value, dim: int, index: Value, source: Value) -> Value:
    (x, dim), (source, _) = with_dim(x, dim), with_dim(source, dim)
    lookup = _elementwise(x, dim, index)
    return nn.reshape(lookup.write(x, _corner(source, lookup.shape)), out.shape)


def _corner(x: Value, shape: Sequence[int]) -> Value:
    for dim, size in enumerate(shape):
        x = nn.window(x, dim, 0, size)
    return x


@converts(aten.scatter.value)
def scatter_value(out: Type, x: Value, dim: int, index: Value, value: Scalar) -> Value:
    x, dim = with_dim(x, dim)
    filled = _elementwise(x, dim, index).fill(x, nn.full((), value, x.dtype))
    return nn.reshape(filled, out.shape)


def _advanced(x: Value, indices: list[Value | None]) -> _Lookup:
    """NumPy's rule: the indices' dims replace the dims indexed if those are adjacent, else lead."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype == torch.bool for index in given.values()):
        raise Unsupported("with a mask among the indices; use torch.where")
    index_shape = tuple(torch.broadcast_shapes(*(index.shape for index in given.values())))
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    index_dims = range(first, first + len(index_shape))
    kept = [size for dim, size in enumerate(x.shape) if dim not in given]
    shape = (*kept[:first], *index_shape, *kept[first:])
    kept_dims = (dim for dim in range(len(shape)) if dim not in index_dims)
    sources = [given[dim] if dim in given else next(kept_dims) for dim in range(x.rank)]
    return _lookup(shape, sources, index_dims)


def _subscripted(x: Value, indices: list[Value | None]) -> _Lookup:
    """In `x[i]`, unlike anywhere else, an index may count from the end."""
    wrapped = [
        index if index is None or index.dtype == torch.bool else _from_either_end(index, size)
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


def _rows(x: Value, dim: int, index: Value) -> _Lookup:
    index, _ = with_dim(in_range(index, x.shape[dim]), 0)
    return _advanced(x, [*[None] * dim, index])


@converts(aten.index_select.default)
def index_select(out: Type, x: Value, dim: int, index: Value) -> Value:
    x, dim = with_dim(x, dim)
    return nn.reshape(_rows(x, dim, index).read(x), out.shape)


@converts(aten.index_add.default)
def index_add(
    out: Type, x: Value, dim: int, index: Value, source: Value, alpha: Scalar = 1
) -> Value:
    x, dim = with_dim(x, dim)
    sums = _rows(x, dim, index).scatter(scaled(source, alpha), x.shape)
    return nn.reshape(nn.add(x, sums), out.shape)


@converts(aten.index_copy.default)
def index_copy(out: Type, x: Value, dim: int, index: Value, source: Value) -> Value:
    x, dim = with_dim(x, dim)
    return nn.reshape(_rows(x, dim, index).write(x, source), out.shape)


@converts(aten.diagonal.default)
def diagonal(out: Type, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    places, others = torch.arange(out.shape[-1]), iter(range(x.rank - 2))
    starts = {dim1 % x.rank: max(-offset, 0), dim2 % x.rank: max(offset, 0)}
    sources = [Known(places + starts[d]) if d in starts else next(others) for d in range(x.rank)]
    return _lookup(out.shape, sources, range(x.rank - 2, x.rank - 1)).read(x)


@converts(aten.one_hot.default)
def one_hot(out: Type, index: Value, classes: int = -1) -> Value:
    count = out.shape[-1]
    repeated = nn.spread(in_range(index, count), out.shape, range(index.rank))
    return nn.convert(nn.compare("eq", repeated, Known(torch.arange(count))), out.dtype)

"""Maps the elements that indices pick to the elements of their table.

A lookup becomes the spec of a gather or a scatter, in which `*` is an indexed dim. `x[:, i]` for
a matrix `x` and a vector `i` is "a*,b->ab". An index that only counts along a dim needs no lookup:
`x[arange(n), i]` is "a*,a->a". The table and the result share that dim, which can stay sharded.
"""

import string
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from distopt.torch.ir import nn
from distopt.torch.ir.ramps import ramp_of
from distopt.torch.ir.values import Known, Op, Scalar, Shape, Value

_LETTERS = string.ascii_letters


@dataclass(frozen=True)
class Lookup:
    shape: Shape
    # For each dim of the table, either the matching dim of the result or the indices into it.
    sources: list[int | Value]
    # The dims of the result that the indices span.
    index_dims: range

    def read(self, table: Value) -> Value:
        table = corner(table, self._reach(table.shape))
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
        return self._applied("set", table, updates)

    def combine(self, kind: str, table: Value, updates: Value, neutral: Scalar) -> Value:
        """Scatters with the reduction `kind`, whose identity element is `neutral`."""
        if not self._indices():
            return nn.binary(
                kind, table, self.write(nn.full(table.shape, neutral, table.dtype), updates)
            )
        if (shape := self._reach(table.shape)) == table.shape:
            return self._applied(kind, table, updates)
        part = self._applied(kind, corner(table, shape), updates)
        return self.fill(table, nn.pad(part, table.shape, [0] * part.rank, [1] * part.rank, 0))

    def _applied(self, kind: str, table: Value, updates: Value) -> Value:
        return nn.scatter(kind, self._spec(), table, updates, self._indices())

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


def lookup_of(shape: Shape, given: Sequence[int | Value], index_dims: range) -> Lookup:
    sources = list(given)
    for position, source in enumerate(sources):
        if isinstance(source, Value) and (dim := _counting_dim(source)) is not None:
            result_dim = index_dims[dim - source.rank]
            if result_dim not in sources:
                sources[position] = result_dim
        elif isinstance(source, Known) and source.tensor.numel() == 1 and not source.tensor:
            # `arange(1)` counts along any dim of size 1, as for a batch of one row.
            free = (dim for dim in index_dims if shape[dim] == 1 and dim not in sources)
            sources[position] = next(free, source)
    return Lookup(shape, sources, index_dims)


def _counting_dim(index: Value) -> int | None:
    ramp = ramp_of(index)
    if ramp is None or ramp.start != 0 or [step for step in ramp.steps if step != 0] != [1]:
        return None
    return ramp.steps.index(1)


def corner(x: Value, shape: Shape) -> Value:
    for dim, size in enumerate(shape):
        x = nn.window(x, dim, 0, size)
    return x

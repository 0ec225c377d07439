"""Ops on groups of elements whose sizes depend on data."""

import torch

from distopt.torch.aten.checks import checked, in_range
from distopt.torch.aten.indexing import add_at, take_rows
from distopt.torch.aten.registry import aten, converts, finish, neutral_of, widen
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import Size
from distopt.torch.ir.values import Bound, Known, Scalar, Type, Value
from distopt.torch.source.problems import Unsupported

# ATen's numbers for the modes of a bag.
_SUM, _MEAN, _MAX = range(3)


@converts(aten.searchsorted.Tensor)
def search_sorted(
    out: Type,
    bounds: Value,
    x: Value,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    return finish(_count_before(bounds, x, or_equal=right or side == "right"), out)


def _count_before(bounds: Value, x: Value, *, or_equal: bool) -> Value:
    """Counts the bounds of its row before each element, which needs no order among them."""
    dtype, shape = torch.promote_types(bounds.dtype, x.dtype), (bounds.shape[-1], *x.shape)
    bounds = nn.transpose(nn.convert(bounds, dtype), [bounds.rank - 1, *range(bounds.rank - 1)])
    bounds = nn.spread(bounds, shape, range(bounds.rank))
    x = nn.spread(nn.convert(x, dtype), shape, list(range(1, len(shape))))
    is_before = nn.compare("le" if or_equal else "lt", bounds, x)
    if dtype.is_floating_point:
        is_before = nn.binary("or", is_before, nn.compare("ne", x, x))
    return nn.total(nn.convert(is_before, torch.int64), [0])


@converts(aten.eye.default, aten.eye.m)
def identity(out: Type, *sizes: int, **options: object) -> Value:
    """PyTorch's own decomposition counts in unsigned types, which its CPU kernels lack."""
    rows, columns = (nn.spread(nn.positions(out.shape[dim]), out.shape, [dim]) for dim in (0, 1))
    return nn.convert(nn.compare("eq", rows, columns), out.dtype)


@converts(aten.histc.default)
def histogram(out: Type, x: Value, bins: int = 100, low: Scalar = 0, high: Scalar = 0) -> Value:
    if low == high:
        raise Unsupported("without min and max")
    x = widen(x) if x.dtype.is_floating_point else nn.convert(x, torch.float64)
    place = nn.convert(nn.div(nn.mul(nn.sub(x, low), bins), high - low), torch.int64)
    is_inside = nn.binary("and", nn.compare("ge", x, low), nn.compare("le", x, high))
    counts = add_at(
        (bins,), [nn.binary("min", place, bins - 1)], nn.convert(is_inside, torch.int64)
    )
    return finish(counts, out)


def _valid_offsets(starts: Value, count: Size) -> Value:
    starts = nn.convert(starts, torch.int64)
    first = Known(starts.tensor[:1]) if isinstance(starts, Known) else nn.window(starts, 0, 0, 1)
    message = f"the offset {{}} of embedding_bag is outside its {count} indices"
    starts = checked(starts, starts, Bound(count + 1), message)
    return checked(starts, first, Bound(1), "the first offset of embedding_bag is {}, not 0")


@converts(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    out: Type,
    table: Value,
    ids: Value,
    starts: Value,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Value | None]:
    if scale_grad_by_freq or sparse:
        raise Unsupported(f"with {'sparse' if sparse else 'scale_grad_by_freq'}=True")
    ids, num_bags = in_range(ids, table.shape[0], "embedding_bag"), out.shape[0]
    starts = _valid_offsets(starts, ids.shape[0])
    bags = nn.sub(_count_before(starts, nn.positions(ids.shape[0]), or_equal=True), 1)
    bags = nn.select(nn.compare("eq", ids, padding_idx), -1, bags)
    rows = widen(take_rows(table, ids))
    if weights is not None:
        rows = nn.mul(rows, nn.spread(widen(weights), rows.shape, [0]))
    sizes = nn.spread(add_at((num_bags,), [bags], nn.full((), 1, torch.int64)), out.shape, [0])
    if mode == _MAX:
        lowest = nn.full(out.shape, neutral_of("max", rows.dtype), rows.dtype)
        largest = nn.scatter("max", "*h,t->th", lowest, rows, [bags])
        result = nn.select(nn.compare("gt", sizes, 0), largest, 0)
    else:
        result = add_at(out.shape, [bags], rows)
    if mode == _MEAN:
        result = nn.div(result, nn.convert(nn.binary("max", sizes, 1), rows.dtype))
    return [finish(result, out), None, None, None]

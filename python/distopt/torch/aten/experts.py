"""The grouped matmul of a mixture of experts, whose rows are sorted by expert."""

import torch

from distopt.torch.aten.indexing import take_rows
from distopt.torch.aten.products import contract
from distopt.torch.aten.registry import aten, converts
from distopt.torch.aten.segments import segment_of
from distopt.torch.ir import nn
from distopt.torch.ir.values import Type, Value
from distopt.torch.source.problems import Unsupported


@converts(aten._grouped_mm.default, "transformers.grouped_mm_fallback.default")
def grouped_matmul(
    out: Type,
    x: Value,
    weights: Value,
    ends: Value | None = None,
    bias: Value | None = None,
    out_dtype: object = None,
) -> Value:
    """Each group's rows fill blocks of their own, and each block meets its group's matrix.

    A block has the rows of an average group, so any sizes fit in fewer than two blocks a group.
    Shapes are thus static and no row is dropped, for less than twice the arithmetic.
    """
    if ends is None or bias is not None or (x.rank, weights.rank) != (2, 3):
        raise Unsupported("other than of rows, matrices and offsets")
    num_rows, num_groups = x.shape[0], weights.shape[0]
    size, num_blocks = -(-num_rows // num_groups), 2 * num_groups - 1

    ends = nn.convert(ends, torch.int64)
    starts = take_rows(ends, nn.sub(nn.positions(num_groups), 1))
    blocks = nn.div(nn.add(nn.sub(ends, starts), size - 1), size)
    block_ends = nn.unary("cumsum", blocks, dim=0)
    # How much further on a group's rows are among the blocks.
    shifts = nn.sub(nn.mul(nn.sub(block_ends, blocks), size), starts)

    owners, shape = segment_of(num_blocks, block_ends), (num_blocks, size)
    slots = nn.add(
        nn.spread(nn.mul(nn.positions(num_blocks), size), shape, [0]), nn.positions(size)
    )
    rows = nn.sub(slots, nn.spread(take_rows(shifts, owners), shape, [0]))
    is_own = nn.compare("lt", rows, nn.spread(take_rows(ends, owners), shape, [0]))
    blocked = take_rows(x, nn.select(is_own, rows, -1))
    products = contract((blocked, "bmk"), (take_rows(weights, owners), "bkn"), "bmn")

    groups = segment_of(num_rows, ends)
    homes = nn.add(nn.positions(num_rows), take_rows(shifts, groups))
    homes = nn.select(nn.compare("lt", groups, num_groups), homes, -1)
    flat = nn.reshape(products, (num_blocks * size, out.shape[1]))
    return nn.convert(take_rows(flat, homes), out.dtype)

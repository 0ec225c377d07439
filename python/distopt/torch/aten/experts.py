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
    """Dispatches the rows to padded blocks, multiplies each by its expert's matrix, and combines.

    `x` is [rows, k], `weights` is [experts, k, n], and `ends` holds the row at which each expert's
    rows end. A block has as many rows as an average expert, so any routing fits in fewer than two
    blocks for each expert. Shapes are thus static and no token is dropped, for less than twice the
    arithmetic. With 6 rows, 2 experts and `ends = [4, 6]`, there are 3 blocks of 3 slots:

        expert of the block    0          0          1
        row in each slot       0  1  2    3  -  -    4  5  -
    """
    if ends is None or bias is not None or (x.rank, weights.rank) != (2, 3):
        raise Unsupported("other than of rows, matrices and offsets")
    num_rows, num_experts = x.shape[0], weights.shape[0]
    size, num_blocks = -(-num_rows // num_experts), 2 * num_experts - 1

    ends = nn.convert(ends, torch.int64)
    starts = take_rows(ends, nn.sub(nn.positions(num_experts), 1))
    blocks = nn.div(nn.add(nn.sub(ends, starts), size - 1), size)
    block_ends = nn.unary("cumsum", blocks, dim=0)
    # A row's slot is its index plus the padding before its expert. Shape: [experts].
    padding_before = nn.sub(nn.mul(nn.sub(block_ends, blocks), size), starts)

    # Token dispatch, from [rows, k] to [blocks, size, k]. An empty slot reads zero.
    block_experts, shape = segment_of(num_blocks, block_ends), (num_blocks, size)
    slots = nn.add(
        nn.spread(nn.mul(nn.positions(num_blocks), size), shape, [0]), nn.positions(size)
    )
    rows = nn.sub(slots, nn.spread(take_rows(padding_before, block_experts), shape, [0]))
    is_filled = nn.compare("lt", rows, nn.spread(take_rows(ends, block_experts), shape, [0]))
    dispatched = take_rows(x, nn.select(is_filled, rows, -1))
    products = contract((dispatched, "bmk"), (take_rows(weights, block_experts), "bkn"), "bmn")

    # Token combine, from [blocks * size, n] to [rows, n]. A row past the last end gets zero.
    row_experts = segment_of(num_rows, ends)
    row_slots = nn.add(nn.positions(num_rows), take_rows(padding_before, row_experts))
    row_slots = nn.select(nn.compare("lt", row_experts, num_experts), row_slots, -1)
    flat = nn.reshape(products, (num_blocks * size, out.shape[1]))
    return nn.convert(take_rows(flat, row_slots), out.dtype)

"""Turns known tensors into the few ops that describe them best.

A splat, an iota or a broadcast can be made by each rank for its own block, and fused into its
user. A dense constant has to be stored and cut, so it is the last resort.
"""

import torch

from distopt.torch.ir import nn
from distopt.torch.ir.values import BITS, Dense, Op, Shape, Value


def materialize(tensor: torch.Tensor) -> Value:
    shape = tuple(tensor.shape)
    if tensor.numel() == 0:
        return _constant(torch.zeros((), dtype=tensor.dtype), shape)
    dims, core = varying(tensor)
    if not dims:
        return _constant(core, shape)
    if len(dims) == 1 and (ramp := _ramp(core, shape, dims[0])):
        return ramp
    described = _band(core) if len(dims) == 2 else None
    return nn.spread(described or _constant(core, tuple(core.shape)), shape, dims)


def varying(tensor: torch.Tensor) -> tuple[list[int], torch.Tensor]:
    """The dims along which a tensor changes, and the tensor without the others."""
    dims: list[int] = []
    # An expanded dim is dropped first, or each comparison would go through all of it.
    tensor = tensor[tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())]
    for dim in reversed(range(tensor.ndim)):
        first = tensor.narrow(dim, 0, 1)
        if tensor.shape[dim] == 1 or _identical(tensor, first.expand_as(tensor)):
            tensor = first.squeeze(dim)
        else:
            dims.insert(0, dim)
    return dims, tensor


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(BITS[tensor.element_size()])


def _identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Unlike equality, this holds of NaN and tells the two zeros apart."""
    return torch.equal(bits(a), bits(b))


def _constant(elements: torch.Tensor, shape: Shape) -> Op:
    return Op("constant", [], shape, elements.dtype, value=Dense(elements, shape))


def _iota(shape: Shape, dim: int) -> Op:
    return Op("iota", [], shape, torch.int64, dim=dim)


def _ramp(line: torch.Tensor, shape: Shape, dim: int) -> Value | None:
    """`start + step * index`, for whole numbers `start` and `step`."""
    start, second = line[:2].long().tolist()
    step = second - start
    if abs(step) >= 2**31 or line.dtype == torch.bool:
        return None
    if not _identical(line, (start + step * torch.arange(len(line))).to(line.dtype)):
        return None
    ramp: Value = _iota(shape, dim)
    if step != 1:
        ramp = nn.mul(ramp, step)
    if start != 0:
        ramp = nn.add(ramp, start)
    return nn.convert(ramp, line.dtype)


def _band(matrix: torch.Tensor) -> Value | None:
    """One value between two diagonals and another outside, as causal and sliding masks have."""
    rows, columns = shape = tuple(matrix.shape)
    outside = matrix[0, -1]
    # One element of each diagonal, from the bottom left to the top right.
    edge = torch.cat([matrix[1:, 0].flip(0), matrix[0]])
    diagonals = (bits(edge) != bits(outside)).nonzero().flatten().tolist()
    if not diagonals:
        return None
    inside, lowest, highest = edge[diagonals[0]], diagonals[0] - rows + 1, diagonals[-1] - rows + 1
    is_inside = torch.ones(rows, columns, dtype=torch.bool).tril(highest).triu(lowest)
    if not _identical(matrix, torch.where(is_inside, inside, outside)):
        return None

    def against_diagonal(comparison: str, offset: int) -> Value:
        row = _iota(shape, 0)
        return nn.compare(comparison, _iota(shape, 1), nn.add(row, offset) if offset else row)

    mask = against_diagonal("le", highest)
    if lowest > 1 - rows:
        mask = nn.binary("and", mask, against_diagonal("ge", lowest))
    if matrix.dtype == torch.bool:
        return mask if inside else nn.unary("not", mask)
    return nn.select(mask, _constant(inside, shape), _constant(outside, shape))

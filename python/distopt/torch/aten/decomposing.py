"""Chooses the ops that PyTorch rewrites as others before they are converted."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from distopt.torch.aten.registry import aten, converter_of
from distopt.torch.graph.gradients import STOP_GRADIENT

Tensor = torch.Tensor
Rule = Callable[..., Any]

# Export does not decompose these ops, although PyTorch has decompositions that can be converted.
_BEYOND_EXPORT = (
    aten.bucketize,
    aten.dist,
    aten.grid_sampler_2d,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_nearest2d,
    aten.upsample_trilinear3d,
)
# These norms are decomposed too. Their further results are statistics, which get no gradient.
_NORMS = (
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional,
    aten.native_group_norm,
    aten.native_layer_norm,
)


def decompositions() -> dict[Any, Rule]:
    known: dict[Any, Rule] = dict(torch.export.default_decompositions().items())
    known.update(get_decompositions(_BEYOND_EXPORT))
    known.update({op: _of_norm(rule) for op, rule in get_decompositions(_NORMS).items()})
    known[aten.max_unpool2d.default] = known[aten.max_unpool3d.default] = _unpool
    known[aten.linalg_solve_triangular.default] = _solve_triangular
    # On a GPU, PyTorch writes its recurrent cells as these.
    known[aten._thnn_fused_lstm_cell.default] = _lstm_cell
    known[aten._thnn_fused_gru_cell.default] = _gru_cell
    return {op: rule for op, rule in known.items() if converter_of(op) is None}


def _of_norm(rule: Rule) -> Rule:
    def decompose(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        result, *statistics = rule(*args, **kwargs)
        return result, *map(STOP_GRADIENT, statistics)

    return decompose


def _unpool(x: Tensor, places: Tensor, sizes: list[int], *window: Any) -> Tensor:
    """Overlapping windows repeat an index. Its value is written once, but all get its gradient."""
    x, places = x.flatten(-len(sizes)), places.flatten(-len(sizes))
    zeros, plain = x.new_zeros(*x.shape[:-1], math.prod(sizes)), STOP_GRADIENT(x)
    nothing = (x - plain).where(plain.isfinite(), 0)
    return (
        zeros.scatter(-1, places, plain)
        .scatter_add(-1, places, nothing)
        .reshape(*x.shape[:-1], *sizes)
    )


def _lstm_cell(
    of_input: Tensor, of_hidden: Tensor, cell: Tensor, *biases: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The last result is a workspace for PyTorch's backward kernel, which nothing reads here."""
    gates = of_input + of_hidden + sum(bias for bias in biases if bias is not None)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    of_input: Tensor,
    of_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The last result is a workspace, as for `_lstm_cell`."""
    if input_bias is not None and hidden_bias is not None:
        of_input, of_hidden = of_input + input_bias, of_hidden + hidden_bias
    reset, update, _ = (of_input + of_hidden).sigmoid().chunk(3, dim=1)
    candidate = (of_input.chunk(3, dim=1)[2] + reset * of_hidden.chunk(3, dim=1)[2]).tanh()
    return candidate + update * (hidden - candidate), hidden.repeat(1, 5)


def _solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Forward substitution, with a few ops for each row."""
    if not left:
        return _solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    if upper:
        a, b = a.flip(-1, -2), b.flip(-2)
        return _solve_triangular(a, b, upper=False, unitriangular=unitriangular).flip(-2)
    rest, rows = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), -1, -1), []
    for i in range(a.shape[-1]):
        column, row = a[..., i:, i : i + 1], rest[..., :1, :]
        rows.append(row if unitriangular else row / column[..., :1, :])
        rest = rest[..., 1:, :] - column[..., 1:, :] * rows[-1]
    return torch.cat(rows, -2) if rows else rest.clone()

"""Reductions across ranks, of the types and values that a communicator's own may lack."""

import math

import pytest
import torch

from commands import needs_cuda
from evaluation import evaluate

TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i16": torch.int16,
}
backends = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_cuda)])


def reduce_rows(folder, backend, element, kind, values):
    """Each of 3 ranks has a third of the rows. Gives their all-reduce and their reduce-scatter."""
    rows, row = f"tensor<{len(values)}x6x{element}>", f"tensor<6x{element}>"

    def sharding(dims):
        return f"{{dist.sharding = #dist.sharding<#mesh, [{dims}]>}}"

    text = f"""#mesh = #dist.mesh<x = 3>
    func.func @main(%a: {rows} {sharding("{x}, {}")}, %b: {rows} {sharding("{x}, {}")})
        -> ({row} {sharding("{}")}, {row} {sharding("{x}")}) {{
      %0 = nn.reduce {kind} %a over [0] : {rows} -> {row}
      %1 = nn.reduce {kind} %b over [0] : {rows} -> {row}
      return %0, %1 : {row}, {row}
    }}"""
    how = {"options": ["--backend", backend], "mocks": backend == "cuda"}
    outcome = evaluate(folder, text, values, values, **how)
    assert outcome.collectives == {"all_reduce": 1, "reduce_scatter": 1}
    return outcome.results


@backends
@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "f64"])
def test_extrema_keep_nan(tmp_path, backend, element):
    nan, inf = math.nan, math.inf
    rows = [
        [nan, 1, inf, -2, -inf, 0.5],
        [1, -nan, -inf, -3, -inf, -0.25],
        [2, inf, nan, -1, -inf, 0],
    ]
    values = torch.tensor(rows, dtype=TYPES[element]).repeat_interleave(4, dim=0)
    for kind, expected in [("max", values.amax(0)), ("min", values.amin(0))]:
        actual = reduce_rows(tmp_path, backend, element, kind, values)
        torch.testing.assert_close(actual, [expected] * 2, rtol=0, atol=0, equal_nan=True)


@backends
def test_16_bit_integers(tmp_path, backend):
    values = (torch.arange(72).reshape(12, 6) * 9001).to(torch.int16)
    wrapped = values.sum(0).to(torch.int16)
    for kind, expected in [("sum", wrapped), ("max", values.amax(0)), ("min", values.amin(0))]:
        actual = reduce_rows(tmp_path, backend, "i16", kind, values)
        torch.testing.assert_close(actual, [expected] * 2, rtol=0, atol=0)

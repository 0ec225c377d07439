"""Loops and branches on a mesh, against NumPy."""

import numpy as np
import pytest

from commands import ToolError, needs_cuda
from evaluation import execute

pytestmark = pytest.mark.quick

PRELUDE = """#mesh = #dist.mesh<x = 2, y = 3>
#rows = #dist.sharding<#mesh, [{x}, {}]>
#columns = #dist.sharding<#mesh, [{}, {y}]>
#replicated = #dist.sharding<#mesh, [{}, {}]>
!m = tensor<6x6xf32>
!f = tensor<f32>
!b = tensor<i1>
"""
X, W = np.random.default_rng(0).standard_normal((2, 6, 6), "f")

GROW = f"""{PRELUDE}
func.func @main(%x: !m {{dist.sharding = #rows}}, %limit: !f) -> !m {{
  %true = nn.constant dense<true> : !b
  %0:2 = nn.while (%true, %x, %limit) : (!b, !m, !f) -> (!b, !m) {{
  ^body(%again: !b, %now: !m, %bound: !f):
    %next = nn.add %now, %now : !m
    %largest = nn.reduce max %next over [0, 1] : !m -> !f
    %small = nn.compare lt %largest, %bound : !f
    nn.yield %small, %next : !b, !m
  }}
  return %0#1 : !m
}}"""


@pytest.mark.parametrize("mocks", [False, pytest.param(True, marks=needs_cuda)])
@pytest.mark.parametrize("runs", [1, 5])
def test_the_report_counts_the_runs_that_the_data_decided(runs, mocks, tmp_path):
    outcome = execute(GROW, [X, X.max() * np.float32(2**runs)], tmp_path, mocks=mocks)
    np.testing.assert_array_equal(outcome.results[0], X * 2**runs)
    assert outcome.report["collectives"]["all_reduce"] == runs
    assert outcome.bytes_moved == runs * 6 * 4


def test_a_sum_that_a_loop_carries_is_reduced_once(tmp_path):
    text = f"""{PRELUDE}
    func.func @main(%x: !m {{dist.sharding = #rows}}, %w: !m {{dist.sharding = #replicated}})
        -> (!m, !m) {{
      %0:2 = nn.for 4 (%w, %x) : (!m, !m) -> (!m, !m) {{
      ^body(%sum: !m, %now: !m):
        %partial = nn.matmul "km,kn->mn" %now, %now : (!m, !m) -> !m
        %more = nn.add %partial, %sum : !m
        %next = nn.sin %now : !m
        nn.yield %more, %next : !m, !m
      }}
      %1 = nn.tanh %0#0 : !m
      return %1, %0#1 : !m, !m
    }}"""
    total, now = W, X / 4
    for _ in range(4):
        total, now = total + now.T @ now, np.sin(now)
    outcome = execute(text, [X / 4, W], tmp_path, "--check")
    np.testing.assert_allclose(outcome.results[0], np.tanh(total), atol=1e-5)
    assert outcome.report["collectives"]["all_reduce"] == 1


def test_what_a_loop_does_not_change_is_resharded_before_it(tmp_path):
    text = f"""{PRELUDE}
    func.func @main(%x: !m {{dist.sharding = #rows}}, %w: !m {{dist.sharding = #rows}})
        -> (!m {{dist.sharding = #rows}}) {{
      %0 = nn.for 5 (%x, %w) : (!m, !m) -> !m {{
      ^body(%now: !m, %weight: !m):
        %next = nn.matmul "mk,kn->mn" %now, %weight : (!m, !m) -> !m
        nn.yield %next : !m
      }}
      return %0 : !m
    }}"""
    outcome = execute(text, [X, W / 2], tmp_path)
    expected = X @ np.linalg.matrix_power(W / 2, 5)
    np.testing.assert_allclose(outcome.results[0], expected, rtol=1e-4, atol=1e-5)
    assert outcome.bytes_moved == 6 * W.nbytes / 2


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_carried_values_may_swap(count, tmp_path):
    text = f"""{PRELUDE}
    func.func @main(%x: !m {{dist.sharding = #rows}}, %w: !m {{dist.sharding = #columns}})
        -> (!m, !m) {{
      %0:2 = nn.for {count} (%x, %w) : (!m, !m) -> (!m, !m) {{
      ^body(%a: !m, %b: !m):
        %turned = nn.transpose %a by [1, 0] : !m -> !m
        nn.yield %b, %turned : !m, !m
      }}
      return %0#0, %0#1 : !m, !m
    }}"""
    a, b = X, W
    for _ in range(count):
        a, b = b, a.T
    np.testing.assert_array_equal(execute(text, [X, W], tmp_path).results, [a, b])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_condition_is_reduced_before_it_decides(sign, tmp_path):
    text = f"""{PRELUDE}
    func.func @main(%x: !m {{dist.sharding = #rows}}, %w: !m {{dist.sharding = #columns}}) -> !m {{
      %above = nn.compare gt %x, %w : !m
      %any = nn.reduce max %above over [0, 1] : tensor<6x6xi1> -> !b
      %0 = nn.if %any (%x, %w) : (!m, !m) -> !m {{
      ^then(%a: !m, %b: !m):
        %product = nn.matmul "km,nk->mn" %a, %b : (!m, !m) -> !m
        nn.yield %product : !m
      }} else {{
      ^else(%a: !m, %b: !m):
        nn.yield %b : !m
      }}
      return %0 : !m
    }}"""
    x = W - 1
    x[5, 5] = W[5, 5] + sign
    outcome = execute(text, [x, W], tmp_path, "--check")
    np.testing.assert_allclose(outcome.results[0], x.T @ W.T if sign > 0 else W, atol=1e-5)
    assert outcome.bytes_moved > 0


TRAINED = r"""!m = tensor<6x6xf32>
func.func @main(%x: !m, %w: !m {dist.role = "parameter"}) -> tensor<f32> {
  %0 = nn.for 2 (%x, %w) : (!m, !m) -> !m {
  ^body(%now: !m, %weight: !m):
    %next = nn.mul %now, %weight : !m
    nn.yield %next : !m
  }
  %1 = nn.reduce sum %0 over [0, 1] : !m -> tensor<f32>
  return %1 : tensor<f32>
}"""


def with_plan(folder, text):
    (folder / "plan.json").write_text(text)
    return "--plan", folder / "plan.json", "--check"


def test_a_counted_loop_is_trained(tmp_path):
    plan = '{"mesh": {"dp": 2}, "optimizer": {"type": "sgd", "lr": 1}}'
    _, weight = execute(TRAINED, [X, W], tmp_path, *with_plan(tmp_path, plan)).results
    np.testing.assert_allclose(weight, W - 2 * X * W, atol=1e-5)


def test_a_loop_runs_in_micro_batches(tmp_path):
    text = """!m = tensor<6x6xf32>
    !v = tensor<6xf32>
    func.func @main(%x: !m, %start: !v {dist.role = "parameter"}) -> (!v, !m) {
      %0:2 = nn.for 2 (%start, %x) : (!v, !m) -> (!v, !m) {
      ^body(%sum: !v, %now: !m):
        %partial = nn.reduce sum %now over [0] : !m -> !v
        %more = nn.add %sum, %partial : !v
        %next = nn.sin %now : !m
        nn.yield %more, %next : !v, !m
      }
      return %0#0, %0#1 : !v, !m
    }"""
    flags = with_plan(tmp_path, '{"mesh": {"dp": 2}, "micro_batches": 2}')
    total, _ = execute(text, [X, W[0]], tmp_path, *flags).results
    np.testing.assert_allclose(total, W[0] + X.sum(0) + np.sin(X).sum(0), atol=1e-5)
    with pytest.raises(ToolError, match="mixes the rows of the batch"):
        execute(text.replace("nn.add", "nn.max"), [X, W[0]], tmp_path, *flags)

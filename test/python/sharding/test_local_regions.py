"""Per-rank code between `dist.to_local` and `dist.from_local`, against NumPy."""

import numpy as np
import pytest

from commands import ToolError
from evaluation import execute

PRELUDE = """#mesh = #dist.mesh<x = 2, y = 3{stages}>
#rows = #dist.sharding<#mesh, [{{x}}, {{}}]>
#both = #dist.sharding<#mesh, [{{x}}, {{y}}]>
#partial = #dist.sharding<#mesh, [{{}}, {{}}], sum{{x}}>
!m = tensor<4x6xf32>
!half = tensor<2x6xf32>
"""
SGD = r'module attributes {nn.optimizer = "{\"type\": \"sgd\", \"lr\": 1}"}'
X, W = np.random.default_rng(0).standard_normal((2, 4, 6), "f")


def evaluate(text, arguments, folder, stages=""):
    return execute(PRELUDE.format(stages=stages) + text, arguments, folder, "--check")


def test_each_rank_works_on_its_own_shard_and_other_axes_stay_automatic(tmp_path):
    text = """func.func @main(%x: !m {dist.sharding = #both}) -> (!m {dist.sharding = #both}) {
      %0 = dist.to_local %x as #rows : !m -> !half
      %1 = nn.cumsum %0 along 0 : !half
      %2 = dist.from_local %1 as #rows : !half -> !m
      return %2 : !m
    }"""
    outcome = evaluate(text, [X], tmp_path)
    np.testing.assert_allclose(outcome.results[0], X.reshape(2, 2, 6).cumsum(1).reshape(4, 6))
    assert outcome.bytes_moved == 0


def test_a_shared_value_does_not_bring_the_regions_axis_in(tmp_path):
    text = """func.func @main(%x: !m, %w: !half {dist.sharding = #rows}) -> !m {
      %0 = dist.to_local %x as #rows : !m -> !half
      %1 = nn.mul %0, %w : !half
      %2 = dist.from_local %1 as #rows : !half -> !m
      return %2 : !m
    }"""
    np.testing.assert_array_equal(
        evaluate(text, [X, W[:2]], tmp_path).results[0], X * W[[0, 1] * 2]
    )


def test_a_sum_over_ranks_is_reduced_before_local_code_uses_it(tmp_path):
    text = """func.func @main(%x: !m) -> tensor<2x2x6xf32> {
      %0 = dist.to_local %x as #rows : !m -> !half
      %1 = dist.from_local %0 as #partial : !half -> !half
      %2 = nn.mul %0, %1 : !half
      %3 = nn.reshape %2 : !half -> tensor<1x2x6xf32>
      %4 = dist.from_local %3 as <#mesh, [{x}, {}, {}]> : tensor<1x2x6xf32> -> tensor<2x2x6xf32>
      return %4 : tensor<2x2x6xf32>
    }"""
    blocks = X.reshape(2, 2, 6)
    np.testing.assert_allclose(evaluate(text, [X], tmp_path).results[0], blocks * blocks.sum(0))


def test_from_local_alone_and_its_gradient(tmp_path):
    text = f"""{SGD} {{
    func.func @main(%x: !m, %w: !half {{dist.role = "parameter"}}) -> tensor<f32> {{
      %0 = dist.from_local %w as #rows : !half -> !m
      %1 = nn.mul %0, %x : !m
      %2 = nn.reduce sum %1 over [0, 1] : !m -> tensor<f32>
      return %2 : tensor<f32>
    }} }}"""
    loss, weight = evaluate(text, [X, W[:2]], tmp_path).results
    np.testing.assert_allclose(loss, (X * W[[0, 1] * 2]).sum(), rtol=1e-5)
    np.testing.assert_allclose(weight, W[:2] - X[:2] - X[2:], atol=1e-6)


@pytest.mark.parametrize("stages", ["", ", pp = 2 stages"])
def test_to_local_alone_gives_each_ranks_loss_and_trains_on_their_sum(stages, tmp_path):
    text = f"""{SGD} {{
    func.func @main(%x: !m {{dist.role = "parameter", dist.sharding = #both}},
                    %w: !half {{dist.role = "parameter"}}) -> tensor<f32> {{
      %0 = dist.to_local %x as #rows : !m -> !half
      %1 = nn.sin %0 : !half
      dist.split_point
      %2 = nn.mul %1, %w : !half
      %3 = nn.reduce sum %2 over [0, 1] : !half -> tensor<f32>
      return %3 : tensor<f32>
    }} }}"""
    losses, x, weight = evaluate(text, [X, W[:2]], tmp_path, stages).results
    sines = np.sin(X).reshape(2, 2, 6)
    np.testing.assert_allclose(losses, (sines * W[:2]).sum((1, 2)), rtol=1e-5)
    np.testing.assert_allclose(x, X - np.cos(X) * W[[0, 1] * 2], atol=1e-6)
    np.testing.assert_allclose(weight, W[:2] - sines.sum(0), atol=1e-6)


def test_the_gradient_of_an_all_reduce_and_of_a_promise_of_equality(tmp_path):
    text = f"""{SGD} {{
    func.func @main(%x: !m {{dist.role = "parameter"}}) -> tensor<f32> {{
      %0 = dist.to_local %x as #rows : !m -> !half
      %1 = dist.from_local %0 as #partial : !half -> !half
      %2 = nn.sub %0, %0 : !half
      %3 = nn.add %1, %2 : !half
      %4 = dist.from_local %3 as <#mesh, [{{}}, {{}}]> equal {{x}} : !half -> !half
      %5 = nn.reduce sum %4 over [0, 1] : !half -> tensor<f32>
      return %5 : tensor<f32>
    }} }}"""
    np.testing.assert_allclose(evaluate(text, [X], tmp_path).results[1], X - 1, atol=1e-6)


BRANCH = """func.func @main(%x: !m {{dist.sharding = #both}}) -> !m {{
  %0 = dist.to_local %x as #rows : !m -> !half
  %sum = nn.reduce sum %0 over [0, 1] : !half -> tensor<f32>
  %zero = nn.constant dense<0.0> : tensor<f32>
  %positive = nn.compare gt %sum, %zero : tensor<f32>
  %1 = nn.if %positive (%0) : (!half) -> !half {{
  ^then(%own: !half):
    %changed = {}
    nn.yield %changed : !half
  }} else {{
  ^else(%own: !half):
    nn.yield %own : !half
  }}
  %2 = dist.from_local %1 as #rows : !half -> !m
  return %2 : !m
}}"""


def test_ranks_may_take_different_branches(tmp_path):
    x = np.concatenate([-abs(X[:2]), abs(X[2:])])
    outcome = evaluate(BRANCH.format("nn.cumsum %own along 1 : !half"), [x], tmp_path)
    np.testing.assert_allclose(outcome.results[0], [*x[:2], *x[2:].cumsum(1)], rtol=1e-6)
    assert outcome.bytes_moved > 0


def test_a_collective_on_which_ranks_may_disagree_is_refused(tmp_path):
    with pytest.raises(ToolError, match="could hang"):
        evaluate(BRANCH.format("dist.from_local %own as #partial : !half -> !half"), [X], tmp_path)

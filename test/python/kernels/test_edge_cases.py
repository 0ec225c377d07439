"""Small programs whose right values follow from their definitions."""

import math

import pytest
import torch
from safetensors.torch import save_file

import evaluation
from commands import ToolError


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(text, *arguments, **plan):
        return evaluation.evaluate(tmp_path, text, *arguments, plan=plan or None).results[0]

    return evaluate


def total(size, element):
    return f"""func.func @main(%x: tensor<{size}x{element}>) -> tensor<{element}> {{
      %0 = nn.reduce sum %x over [0] : tensor<{size}x{element}> -> tensor<{element}>
      return %0 : tensor<{element}>
    }}"""


def test_micro_batches_add_bf16_in_f32(evaluate):
    ones = torch.ones(512, dtype=torch.bfloat16)
    assert evaluate(total(512, "bf16"), ones, mesh={}, micro_batches=512) == 512


def test_a_partial_f16_sum_does_not_overflow(evaluate):
    values = torch.tensor([6e4, 6e4, -6e4, -6e4], dtype=torch.float16)
    assert evaluate(total(4, "f16"), values, mesh={"dp": 2}) == 0


def test_the_logarithm_of_a_denormal(evaluate):
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0 = nn.log %x : tensor<4xf32>
      return %0 : tensor<4xf32>
    }"""
    expected = torch.tensor([-140 * math.log(2), 0, -math.inf, math.nan])
    actual = evaluate(text, torch.tensor([2**-140, 1, 0, -1]))
    torch.testing.assert_close(actual, expected, equal_nan=True)


def test_a_later_micro_batch_may_be_the_largest(evaluate):
    # Of 9 rows, the last rank gets none in the first micro-batch, and one in the second.
    text = r"""#mesh = #dist.mesh<x = 4, mb = 2 time>
    !rows = tensor<9x512xf32>
    module attributes {nn.optimizer = "{\"type\": \"sgd\"}"} {
      func.func @main(%x: !rows, %w: tensor<512xf32> {dist.role = "parameter"}) -> tensor<f32> {
        %0 = dist.constraint %x to <#mesh, [{mb, x}, {}]> : !rows
        %1 = nn.broadcast %w to [1] : tensor<512xf32> -> !rows
        %2 = nn.mul %0, %1 : !rows
        %3 = nn.mul %2, %2 : !rows
        %4 = nn.exp %3 : !rows
        %5 = nn.reduce sum %4 over [0, 1] : !rows -> tensor<f32>
        return %5 : tensor<f32>
      }
    }"""
    assert evaluate(text, torch.ones(9, 512), torch.zeros(512)) == 9 * 512


def test_a_chain_of_gathers_compiles_in_linear_time(evaluate):
    links = "\n".join(
        f"""%moved{i} = nn.gather "*,i->i" %x{i}[%order] : (!values, !order) -> !values
        %x{i + 1} = nn.add %x{i}, %moved{i} : !values"""
        for i in range(40)
    )
    text = f"""!values = tensor<2xf32>
    !order = tensor<2xi64>
    func.func @main(%x0: !values, %order: !order) -> !values {{
      {links}
      return %x40 : !values
    }}"""
    assert evaluate(text, torch.tensor([1.0, 3.0]), torch.tensor([1, 0])).tolist() == [2**41] * 2


@pytest.mark.parametrize(("scale", "by"), [("div", 0.0), ("mul", math.inf)])
def test_a_row_of_a_sharded_table_is_reduced_before_it_is_scaled(scale, by, evaluate):
    text = f"""#rows = #dist.sharding<#dist.mesh<x = 2>, [{{x}}]>
    !row = tensor<1xf32>
    func.func @main(%table: tensor<8xf32> {{dist.sharding = #rows}}, %id: tensor<1xi64>, %by: !row)
        -> !row {{
      %0 = nn.gather "*,i->i" %table[%id] : (tensor<8xf32>, tensor<1xi64>) -> !row
      %1 = nn.neg %0 : !row
      %2 = nn.{scale} %1, %by : !row
      return %2 : !row
    }}"""
    assert evaluate(text, torch.ones(8), torch.tensor([5]), torch.tensor([by])) == -math.inf


def test_large_integers_are_compared_exactly(tmp_path):
    save_file({"result0": torch.tensor(2**62 + 1)}, tmp_path / "expected")
    options = ["--expect", tmp_path / "expected"]
    with pytest.raises(ToolError, match=f"{2**62} against {2**62 + 1}"):
        evaluation.evaluate(tmp_path, total(1, "i64"), torch.tensor([2**62]), options=options)

"""What annotations and plans make of programs in `linalg`: their traffic and their work."""

import pytest
import torch

from commands import ToolError
from evaluation import evaluate
from linalg_programs import SHARDINGS, checker, expand, sharding, type_of


def test_a_megatron_mlp_needs_one_all_reduce(tmp_path):
    rows, width, hidden, ranks = 8, 16, 64, 4
    x, up, down, bias = (
        torch.randn(shape) / 4 for shape in [(rows, width), (width, hidden), (hidden, width), width]
    )
    types = {"x": type_of(x), "up": type_of(up), "down": type_of(down), "bias": type_of(bias)}
    text = f"""#mesh = #dist.mesh<mp = {ranks}>
    func.func @main(%x: !x {{dist.sharding = {sharding(["", ""])}}},
                    %up: !up {{dist.sharding = {sharding(["", "mp"])}}},
                    %down: !down {{dist.sharding = {sharding(["mp", ""])}}},
                    %bias: !bias) -> (!x {{dist.sharding = {sharding(["", ""])}}}) {{
      %zeros = arith.constant dense<0.0> : !h
      %0 = linalg.matmul ins(%x, %up : !x, !up) outs(%zeros : !h) -> !h
      %1 = linalg.max ins(%0, %zeros : !h, !h) outs(%zeros : !h) -> !h
      %2 = linalg.broadcast ins(%bias : !bias) outs(%x : !x) dimensions = [0]
      %3 = linalg.matmul ins(%1, %down : !h, !down) outs(%2 : !x) -> !x
      return %3 : !x
    }}"""
    outcome = evaluate(tmp_path, expand(text, types | {"h": type_of(x @ up)}), x, up, down, bias)
    torch.testing.assert_close(outcome.result, (x @ up).relu() @ down + bias)
    assert outcome.collectives == {"all_reduce": 1}
    assert outcome.report["comm_bytes"] == 2 * (ranks - 1) * x.nbytes
    assert outcome.report["matmul_flops"] == 2 * 2 * rows * width * hidden // ranks


def test_partial_values_are_added_before_they_are_reduced(tmp_path):
    a, b = torch.randn(4, 6), torch.randn(4, 6)
    body = """
      %zeros = arith.constant dense<0.0> : !r
      %0 = linalg.reduce {arith.addf} ins(%a : !a) outs(%zeros : !r) dimensions = [1]
      %1 = linalg.reduce {arith.addf} ins(%b : !b) outs(%zeros : !r) dimensions = [1]
      %2 = linalg.sub ins(%0, %1 : !r, !r) outs(%zeros : !r) -> !r
      %r = dist.constraint %2 to <#mesh, [{}]> : !r
    """
    outcome = checker(tmp_path, lambda _: ["", "y"])(body, {"a": a, "b": b}, r=(a - b).sum(1))
    assert outcome.collectives == {"all_reduce": 1}


def test_an_ops_annotation_shards_its_work(tmp_path):
    a, b = torch.randn(4, 5), torch.randn(5, 6)
    body = f"""
      %zeros = arith.constant dense<0.0> : !r
      %r = linalg.matmul {{dist.sharding = [{sharding(["x", "y"])}]}}
          ins(%a, %b : !a, !b) outs(%zeros : !r) -> !r
    """
    outcome = checker(tmp_path, SHARDINGS["replicated"])(body, {"a": a, "b": b}, r=a @ b)
    assert outcome.report["matmul_flops"] == 2 * 2 * 5 * 2


def test_a_plan_splits_the_batch_into_micro_batches(tmp_path):
    x, w = torch.randn(9, 5), torch.randn(5, 3)
    text = """func.func @main(%x: !x, %w: !w {dist.role = "parameter"}) -> !sum {
      %zeros = arith.constant dense<0.0> : !h
      %0 = linalg.matmul ins(%x, %w : !x, !w) outs(%zeros : !h) -> !h
      %1 = math.tanh %0 : !h
      %ten = arith.constant dense<10.0> : !sum
      %2 = linalg.reduce {arith.addf} ins(%1 : !h) outs(%ten : !sum) dimensions = [0, 1]
      return %2 : !sum
    }"""
    text = expand(
        text, {"x": type_of(x), "w": type_of(w), "h": type_of(x @ w), "sum": "tensor<f32>"}
    )
    outcome = evaluate(tmp_path, text, x, w, plan={"mesh": {"dp": 2}, "micro_batches": 3})
    torch.testing.assert_close(outcome.result, (x @ w).tanh().sum() + 10)


def test_training_is_refused(tmp_path):
    text = """func.func @main(%w: tensor<f32> {dist.role = "parameter"}) -> tensor<f32> {
      %0 = math.exp %w : tensor<f32>
      return %0 : tensor<f32>
    }"""
    with pytest.raises(ToolError, match=r"model.mlir:2:.*linalg.generic has no gradient"):
        evaluate(tmp_path, text, torch.tensor(1.0), plan={"mesh": {}, "optimizer": {"type": "sgd"}})

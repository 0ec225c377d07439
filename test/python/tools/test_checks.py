"""`dist-run` on a program with a check, and with an input that all rows share."""

import itertools
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from commands import ToolError, run

MODEL = """func.func @main(
    %w: tensor<4xf32> {dist.name = "w", dist.role = "parameter"},
    %scales: tensor<4xf32> {dist.name = "scales"},
    %x: tensor<4x4xf32> {dist.name = "x"},
    %faults: tensor<4xi64> {dist.name = "faults"})
    -> (tensor<f32> {dist.name = "loss"}, tensor<i64> {dist.check = "there are {} faults"}) {
  %0 = nn.mul %w, %scales : tensor<4xf32>
  %1 = nn.matmul "mk,k->m" %x, %0 : (tensor<4x4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %weights = nn.convert %faults : tensor<4xi64> -> tensor<4xf32>
  %weighted = nn.mul %1, %weights : tensor<4xf32>
  %2 = nn.reduce sum %weighted over [0] : tensor<4xf32> -> tensor<f32>
  %3 = nn.reduce sum %faults over [0] : tensor<4xi64> -> tensor<i64>
  return %2, %3 : tensor<f32>, tensor<i64>
}"""
LOOKUP = """#each = affine_map<(i) -> (i)>
func.func @main(%ids: tensor<4xi64> {dist.name = "ids"},
                %table: tensor<3xf32> {dist.name = "table"}) -> tensor<4xf32> {
  %size = arith.constant 3 : index
  %0 = tensor.empty() : tensor<4xf32>
  %1 = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%ids : tensor<4xi64>) outs(%0 : tensor<4xf32>) {
  ^bb0(%id: i64, %unused: f32):
    %row = arith.index_cast %id : i64 to index
    %fits = arith.cmpi slt, %row, %size : index
    cf.assert %fits, "the id is past the table"
    %element = tensor.extract %table[%row] : tensor<3xf32>
    linalg.yield %element : f32
  } -> tensor<4xf32>
  return %1 : tensor<4xf32>
}"""
PLAN = {"mesh": {"dp": 2}, "micro_batches": 2, "optimizer": {"type": "sgd", "lr": 0.1}}
DATA = {"scales": torch.ones(4), "x": torch.ones(8, 4), "faults": torch.tensor([0] * 5 + [1] * 3)}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").write_text(MODEL)
    Path("plan").write_text(json.dumps(PLAN))
    save_file(DATA, "data")


def test_a_bundle_fails_in_the_step_whose_check_does():
    run("dist-compile", "model", "--plan", "plan", "-o", "bundle")
    run("dist-run", "bundle", "--data", "data", "--steps", 1)
    with pytest.raises(ToolError, match="there are 3 faults"):
        run("dist-run", "bundle", "--data", "data", "--steps", 2)


def test_made_up_batches_train_although_checks_fail():
    run("dist-run", "model", "--plan", "plan", "--steps", 2, "--check", "--outputs", "out")
    outputs = load_file("out")
    assert outputs["result1"] != 0
    assert outputs["optimizer.step"] == 2


def test_a_bundle_may_have_noise_where_one_devices_gradient_is_zero():
    """A column sums to 0 or to 3e-8, by the order of its terms, and Adam magnifies that."""
    Path("model").write_text("""func.func @main(
        %w: tensor<25xf32> {dist.name = "w", dist.role = "parameter"},
        %x: tensor<4x25xf32> {dist.name = "x"}) -> tensor<f32> {
      %0 = nn.matmul "mk,k->m" %x, %w : (tensor<4x25xf32>, tensor<25xf32>) -> tensor<4xf32>
      %1 = nn.reduce sum %0 over [0] : tensor<4xf32> -> tensor<f32>
      return %1 : tensor<f32>
    }""")
    Path("plan").write_text(json.dumps({"mesh": {"dp": 2}, "optimizer": {"type": "adam"}}))
    columns = torch.tensor([*itertools.permutations([1, 3e-8, -1, 0]), [1] * 4])
    save_file({"x": columns.T.contiguous(), "w": torch.ones(25)}, "data")
    run("dist-compile", "model", "--plan", "plan", "-o", "bundle")
    assert "equal one device" in run("dist-run", "bundle", "--inputs", "data", "--check")


def test_only_a_shared_input_may_be_given_once():
    save_file(DATA | {"faults": torch.zeros(4, dtype=torch.int64)}, "data")
    with pytest.raises(ToolError, match="different numbers of batches"):
        run("dist-run", "model", "--plan", "plan", "--data", "data")


def test_an_assertion_in_a_linalg_body_is_a_check():
    Path("model").write_text(LOOKUP)
    Path("plan").write_text(json.dumps({"mesh": {"dp": 2}}))
    save_file({"table": torch.ones(3), "ids": torch.tensor([0, 1, 2, 0, 0, 1, 2, 3])}, "data")
    run("dist-run", "model", "--plan", "plan", "--data", "data", "--steps", 1)
    with pytest.raises(ToolError, match="the id is past the table"):
        run("dist-run", "model", "--plan", "plan", "--data", "data", "--steps", 2)

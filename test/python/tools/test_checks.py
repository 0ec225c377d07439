"""`dist-run` on a program with a check, and with an input that all rows share."""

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
  %2 = nn.reduce sum %1 over [0] : tensor<4xf32> -> tensor<f32>
  %3 = nn.reduce sum %faults over [0] : tensor<4xi64> -> tensor<i64>
  return %2, %3 : tensor<f32>, tensor<i64>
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


def test_only_a_shared_input_may_be_given_once():
    save_file(DATA | {"faults": torch.zeros(4, dtype=torch.int64)}, "data")
    with pytest.raises(ToolError, match="different numbers of batches"):
        run("dist-run", "model", "--plan", "plan", "--data", "data")

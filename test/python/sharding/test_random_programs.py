"""Random programs under random annotations, against PyTorch on one device.

DISTOPT_SEEDS=first:last runs other seeds, and then all of them over the CUDA mocks too.
"""

import json
import os

import pytest
import torch
from safetensors.torch import load_file, save_file

from commands import ToolError, needs_cuda, run
from mocks import needs_asan, preload
from random_program import Program, binary

SEEDS = range(*map(int, os.environ.get("DISTOPT_SEEDS", "0:60").split(":")))
CUDA_SEEDS = SEEDS if "DISTOPT_SEEDS" in os.environ else SEEDS[:12]
SGD = r', nn.optimizer = "{\"type\": \"sgd\", \"lr\": 1}"'
VERIFY_TASKS = ["--dist-pipeline=compile-to=scheduled", "--dist-verify=state=outlined"]


def execute(program, text, folder, backend):
    inputs = {
        value.name[1:]: value.tensor.detach().float()
        if value.tensor.is_floating_point()
        else value.tensor
        for value, _ in program.arguments
    }
    save_file(inputs, folder / "in.safetensors")
    (folder / "model.mlir").write_text(text)
    files = ["--inputs", folder / "in.safetensors", "--outputs", folder / "out.safetensors"]
    files += ["--report", folder / "report.json", "--backend", backend]
    run("dist-run", folder / "model.mlir", *files)
    # A compilation that resumes checks the tasks again, and must find no fault in right ones.
    run("dist-opt", folder / "model.mlir", *VERIFY_TASKS)
    report = json.loads((folder / "report.json").read_text())
    assert report["measured_comm_bytes"] == report["comm_bytes"]
    return load_file(folder / "out.safetensors")


def assert_close(actual, expected):
    bound = 1e-4 * max(1, expected.abs().max().item())
    torch.testing.assert_close(actual.double(), expected.detach(), rtol=0, atol=bound)


def check_forward(seed, folder, backend):
    program = Program(seed, trains=False)
    program.batch()
    program.grow(14)
    results = program.values[::2]
    outputs = execute(program, program.text(results), folder, backend)
    for number, result in enumerate(results):
        assert_close(outputs[f"result{number}"], result.tensor)


def check_training(program, folder, backend="cpu"):
    program.batch()
    for stage in range(program.stages):
        program.lines += ["dist.split_point"] * (stage > 0)
        program.grow(9 // program.stages)
    last = program.values[-1]
    program.values.append(binary(program, program.weight(last.shape), 0))
    results = [program.loss(), last]
    outputs = execute(program, program.text(results, SGD), folder, backend)
    results[0].tensor.backward()
    for number, result in enumerate(results):
        assert_close(outputs[f"result{number}"], result.tensor)
    for weight, _ in program.arguments:
        if weight.tensor.grad is not None:
            assert_close(weight.tensor - outputs[weight.name[1:]], weight.tensor.grad)


@pytest.mark.parametrize("seed", SEEDS)
def test_forward(seed, tmp_path):
    check_forward(seed, tmp_path, "cpu")


@pytest.mark.parametrize("seed", SEEDS)
def test_training_on_stages(seed, tmp_path):
    check_training(Program(seed, stages=1 + seed % 3), tmp_path)


def test_micro_batches_give_the_result_or_a_refusal(tmp_path, subtests):
    refusals = 0
    for seed in SEEDS:
        with subtests.test(seed=seed):
            program = Program(seed, stages=1 + seed % 3, micro_batches=2 + seed % 2)
            try:
                check_training(program, tmp_path)
            except ToolError as error:
                if "mixes the rows of the batch" not in str(error):
                    raise
                refusals += 1
    assert refusals < len(SEEDS) / 2


@needs_cuda
@pytest.mark.parametrize("seed", CUDA_SEEDS)
def test_cuda_over_the_mocks(seed, tmp_path, monkeypatch):
    preload(monkeypatch, gpus=9)
    check_forward(seed, tmp_path, "cuda")
    check_training(Program(seed, stages=1 + seed % 3), tmp_path, "cuda")


@needs_asan
@pytest.mark.parametrize("seed", SEEDS[-3:])
def test_cuda_under_address_sanitizer(seed, tmp_path, monkeypatch):
    preload(monkeypatch, gpus=9, sanitized=True)
    check_training(Program(seed, stages=1 + seed % 3), tmp_path, "cuda")

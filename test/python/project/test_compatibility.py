"""Every version reads the files in `test/compatibility`. Add to them, and never change one."""

import pytest
import torch
from safetensors.torch import load_file

from commands import ROOT, ToolError, needs_cuda, run

pytestmark = pytest.mark.quick

FOLDER = ROOT / "test/compatibility"
SOURCE = [FOLDER / "model.mlir", "--plan", FOLDER / "plan.json"]


def trained_in_pytorch(steps):
    tensors = load_file(FOLDER / "inputs.safetensors")
    x, weights = tensors.pop("x"), [each.requires_grad_() for each in tensors.values()]
    optimizer = torch.optim.AdamW(weights, lr=0.05, betas=(0.8, 0.9))
    for _ in range(steps):
        optimizer.zero_grad()
        y = (x @ tensors["up.weight"].T).tanh() @ tensors["down.weight"].T
        loss = (y * torch.tensor([1, 0.5, 0.25, 2])).square().sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 5)
        optimizer.step()
    return tensors | {"loss": loss}


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(SOURCE, id="ir_and_plan"),
        pytest.param([*SOURCE, "--resume", FOLDER / "checkpoint-1"], id="checkpoint"),
        pytest.param([FOLDER / "cpu-bundle-1"], id="cpu_bundle"),
        pytest.param([FOLDER / "cuda-bundle-1"], id="cuda_bundle", marks=needs_cuda),
    ],
)
def test_it_trains_as_pytorch_does(arguments, tmp_path):
    files = ["--inputs", FOLDER / "inputs.safetensors", "--outputs", tmp_path / "out"]
    try:
        run("dist-run", *arguments, *files, "--steps", 4, mocks="cuda" in arguments[0].name)
    except ToolError as error:
        if "need the CPU feature" in str(error):
            pytest.skip("the CPU bundle is for x86-64 with AVX2")
        raise
    outputs, expected = load_file(tmp_path / "out"), trained_in_pytorch(4)
    torch.testing.assert_close({name: outputs[name] for name in expected}, expected)

"""`dist-run --inputs` takes a file as it was published."""

import pytest
import torch
from safetensors.torch import load_file, save_file

import distopt
from commands import ToolError, run
from models import gpt2, token_batches


def test_a_base_models_keys_and_old_buffers(tmp_path):
    model, batch = gpt2(), token_batches()[0]
    distopt.export(model, batch, tmp_path / "model.mlir")
    old = {"h.0.attn.bias": torch.ones(1, 1, 4, 4), "h.1.attn.masked_bias": torch.tensor(-1e4)}
    published = model.transformer.state_dict() | old | batch

    def loss_of(tensors):
        file = tmp_path / "tensors"
        save_file(tensors, file)
        run("dist-run", tmp_path / "model.mlir", "--inputs", file, "--outputs", file)
        return load_file(file)["loss"].item()

    assert loss_of(published) == pytest.approx(model(**batch).loss.item(), rel=1e-5)
    with pytest.raises(ToolError, match=r'no tensor "h\.2\.ln_1\.bias"'):
        loss_of(published | {"h.2.ln_1.bias": torch.ones(32)})

"""`distopt-import`, and the tools' pointers to it."""

import io
import json
import sys

import jax
import numpy as np
import pytest
import torch
from jax import numpy as jnp
from safetensors.torch import load_file, save_file
from torch import nn

from commands import ToolError, run
from distopt import importer
from evaluation import execute
from jax_programs import on_mesh
from models import VOCABULARY, token_batches, token_loss

X = np.arange(36, dtype="f").reshape(6, 6) / 36


@pytest.fixture
def convert(tmp_path, monkeypatch):
    def convert(path, *flags):
        output = tmp_path / "imported.mlir"
        monkeypatch.setattr(sys, "argv", ["", *map(str, (path, "-o", output, *flags))])
        importer.main()
        return output

    return convert


def function(x):
    return jnp.tanh(x @ x).sum(0)


def bytecode_of(lowered):
    written = io.BytesIO()
    lowered.compiler_ir().operation.write_bytecode(written)
    return written.getvalue()


JITTED = jax.jit(function, in_shardings=on_mesh("x", "y"))
FORMS = {
    "pretty": lambda lowered: lowered.as_text().encode(),
    "located": lambda lowered: lowered.as_text(debug_info=True).encode(),
    "windows": lambda lowered: lowered.as_text().replace("\n", "\r\n").encode("utf-8-sig"),
    "bytecode": bytecode_of,
    "portable": lambda _: jax.export.export(JITTED)(X).mlir_module_serialized,
}


@pytest.mark.parametrize("form", FORMS)
def test_stablehlo(form, convert, tmp_path):
    source = tmp_path / "source"
    source.write_bytes(FORMS[form](JITTED.trace(X).lower(lowering_platforms=("cpu",))))
    for tool in ("dist-opt", "dist-run"):
        with pytest.raises(ToolError, match="distopt-import"):
            run(tool, source)
    outcome = execute(convert(source).read_text(), [X], tmp_path)
    np.testing.assert_allclose(outcome.result, function(X), rtol=1e-5)
    assert outcome.report["ranks"] == 6


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 8)
        self.layers = nn.Sequential(nn.Linear(8, 12), nn.Tanh(), nn.Linear(12, 8))
        self.head = nn.Linear(8, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, input_ids, *, labels):
        hidden = self.embed(input_ids)
        logits = self.head(self.layers(hidden) + hidden.detach())
        return {"loss": token_loss(logits, labels), "guesses": logits.argmax(-1)}


def save_exported(model, batch, path, **options):
    program = torch.export.export(
        model, (batch["input_ids"],), {"labels": batch["labels"]}, **options
    )
    torch.export.save(program, path)
    return path


@pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")
def test_an_exported_models_dynamic_dims_can_stay(convert, tmp_path):
    model, rows = Tied(), {0: torch.export.Dim.DYNAMIC}
    source = save_exported(
        model, token_batches(3)[0], tmp_path / "m.pt2", dynamic_shapes=[rows] * 2
    )
    program = convert(source, "--weights", tmp_path / "weights", "--dynamic")
    (tmp_path / "plan.json").write_text(json.dumps({"mesh": {"dp": 2}}))
    run("dist-compile", program, "--plan", tmp_path / "plan.json", "-o", tmp_path / "bundle")
    for batch in (token_batches(7)[0], token_batches(2)[0]):
        save_file(load_file(tmp_path / "weights") | batch, tmp_path / "in")
        files = ["--inputs", tmp_path / "in", "--outputs", tmp_path / "out"]
        run("dist-run", tmp_path / "bundle", *files)
        torch.testing.assert_close(load_file(tmp_path / "out")["loss"], model(**batch)["loss"])


@pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")
def test_an_exported_model_trains(convert, tmp_path):
    model, (example, *_), (batch, *_) = Tied(), token_batches(rows=3), token_batches(rows=6)
    rows = {0: torch.export.Dim.DYNAMIC}
    source = save_exported(model, example, tmp_path / "m.pt2", dynamic_shapes=[rows, rows])
    with pytest.raises(ToolError, match="distopt-import"):
        run("dist-run", source)
    shapes = ["--shape", "input_ids:6x8", "--shape", "labels:6x8"]
    with pytest.raises(SystemExit, match=r'"labels" was exported as \?x8'):
        convert(source, "--shape", "labels:3x9")
    program = convert(source, "--weights", tmp_path / "weights", *shapes)

    plan = {
        "mesh": {"dp": 2, "pp": 2},
        "pp_config": {"split_spec": {"layers.1": "beginning"}},
        "optimizer": {"type": "sgd", "lr": 0.5},
    }
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    save_file(load_file(tmp_path / "weights") | batch, tmp_path / "in")
    files = ["--plan", tmp_path / "plan.json", "--inputs", tmp_path / "in"]
    run("dist-run", program, *files, "--outputs", tmp_path / "out")

    outputs, results = load_file(tmp_path / "out"), model(**batch)
    results["loss"].backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    torch.testing.assert_close(outputs["loss"], results["loss"])
    assert torch.equal(outputs["result1"], results["guesses"])
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(outputs[name], parameter)


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        (None, [], "cannot read it: No such file"),
        (b"", [], "holds no program"),
        (b"func.func @main( {", [], "not StableHLO that JAX can read"),
        (b"\xff\x00\x81", [], "not StableHLO that JAX can read"),
        (b"ML\xefRvhlo\0", [], "not StableHLO that JAX can read"),
        (b"PK\3\4", [], "not a program that torch.export.load can read"),
        (b"module {}", ["--weights", "w"], "are for .pt2 files"),
        (b"PK\3\4", ["--shape", "x"], "not a name and a shape"),
    ],
    ids=["missing", "empty", "syntax", "binary", "bytecode", "archive", "weights", "shape"],
)
def test_a_bad_file_leaves_the_output_intact(contents, flags, message, convert, tmp_path):
    if contents is not None:
        (tmp_path / "source").write_bytes(contents)
    (tmp_path / "imported.mlir").write_text("earlier")
    with pytest.raises(SystemExit, match=message):
        convert(tmp_path / "source", *flags)
    assert (tmp_path / "imported.mlir").read_text() == "earlier"

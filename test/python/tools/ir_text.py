"""Writes small programs as IR, and runs them."""

import json
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from commands import run


class Outcome(NamedTuple):
    results: list
    report: dict
    printed: str

    @property
    def bytes_moved(self):
        assert self.report["measured_comm_bytes"] == self.report["comm_bytes"]
        return self.report["comm_bytes"]


def tensor(shape, element="f32"):
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def execute(text, arguments, folder, *flags, doubles=False):
    """Gives the results in order, and then the tensors that the step updated, by name."""
    (folder / "model.mlir").write_text(text)
    save_file({f"arg{i}": np.array(each) for i, each in enumerate(arguments)}, folder / "in")
    files = ["--inputs", folder / "in", "--outputs", folder / "out", "--report", folder / "r.json"]
    backend = ["--backend", "cuda"] * doubles
    printed = run("dist-run", folder / "model.mlir", *files, *backend, *flags, doubles=doubles)
    outputs = load_file(folder / "out")
    results = [outputs.pop(f"result{i}") for i in range(sum("result" in key for key in outputs))]
    results += [outputs[name] for name in sorted(outputs) if name.startswith("arg")]
    return Outcome(results, json.loads((folder / "r.json").read_text()), printed)

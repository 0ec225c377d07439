"""Runs a program that is given as text."""

import json
from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from commands import run


@dataclass
class Outcome:
    results: list
    report: dict
    tensors: dict

    @property
    def collectives(self):
        return {kind: count for kind, count in self.report["collectives"].items() if count}

    @property
    def bytes_moved(self):
        assert self.report["measured_comm_bytes"] == self.report["comm_bytes"]
        return self.report["comm_bytes"]

    @property
    def result(self):
        (only,) = self.results
        return only


def evaluate(folder, text, *arguments, plan=None, options=(), mocks=False):
    """Arguments and results are in the order of the signature, and have no names in it."""
    model, inputs, outputs, report = (
        folder / name for name in ["model.mlir", "in", "out", "r.json"]
    )
    model.write_text(text)
    save_file({f"arg{i}": each.contiguous().clone() for i, each in enumerate(arguments)}, inputs)
    files = ["--inputs", inputs, "--outputs", outputs, "--report", report]
    if plan is not None:
        (folder / "plan.json").write_text(json.dumps(plan))
        files += ["--plan", folder / "plan.json"]
    run("dist-run", model, *files, *options, mocks=mocks)
    tensors = load_file(outputs)
    count = sum(name.startswith("result") for name in tensors)
    results = [tensors[f"result{i}"] for i in range(count)]
    return Outcome(results, json.loads(report.read_text()), tensors)


def execute(text, arrays, folder, *options, mocks=False):
    """Like `evaluate`, for NumPy arrays. The arguments that the step updated follow the results."""
    arguments = [torch.from_numpy(np.array(each)) for each in arrays]
    options += ("--backend", "cuda") * mocks
    outcome = evaluate(folder, text, *arguments, options=options, mocks=mocks)
    updated = [value for name, value in sorted(outcome.tensors.items()) if name.startswith("arg")]
    outcome.results = [each.numpy() for each in outcome.results + updated]
    return outcome

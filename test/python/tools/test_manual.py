"""The worked example of the manual is what the tools give."""

import re

import numpy as np

from commands import ROOT, run
from evaluation import execute


def test_the_column_and_row_example(tmp_path):
    page = (ROOT / "docs/sharding.md").read_text().partition("## A column and a row matmul")[2]
    program, ops = re.findall(r"```mlir\n(.*?)```", page, re.DOTALL)[:2]
    random = np.random.default_rng(0)
    x, up, down = (random.standard_normal(shape, "f") for shape in [(4, 8), (8, 32), (32, 8)])
    outcome = execute(program, [x, up, down], tmp_path)
    np.testing.assert_allclose(outcome.results[0], np.tanh(x @ up) @ down, atol=1e-5)
    assert f"move {outcome.bytes_moved} bytes" in page
    printed = run("dist-opt", tmp_path / "model.mlir", "--dist-pipeline")
    assert re.findall(r"%\d = (?!dist.task).*\n", printed) == ops.splitlines(keepends=True)

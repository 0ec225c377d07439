"""The manual's code runs, and its examples are what the tools give."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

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


@pytest.mark.parametrize("name", ["pytorch", "jax"])
def test_a_tutorial(name, tmp_path):
    page = (ROOT / f"docs/tutorial-{name}.md").read_text()
    script = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    assert "assert" in script
    (tmp_path / "tutorial.py").write_text(script)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run([sys.executable, "tutorial.py"], cwd=tmp_path, env={"PATH": path}, check=True)


def test_the_guide_to_adding_an_op_quotes_the_source():
    files = [*ROOT.glob("dialects/NN/*.*"), *ROOT.glob("include/distopt/NN/*")]
    files += ROOT.glob("passes/ToExec/Lowerings/*")
    files += [*ROOT.glob("python/distopt/torch/aten/*.py"), *ROOT.glob("test/python/*/*.py")]
    source = "".join(file.read_text() for file in files)
    blocks = re.findall(r"```\w*\n(.*?)```", (ROOT / "docs/adding-an-op.md").read_text(), re.DOTALL)
    assert blocks
    for line in "".join(blocks).splitlines():
        assert line in source

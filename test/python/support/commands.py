"""Runs the command-line tools."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("DISTOPT_BUILD", ROOT / "build"))
ON_A_GPU = bool(os.environ.get("DISTOPT_TEST_ON_GPU"))
MOCKS = BUILD / "test" / "mocks" / "libdistopt-mocks.so"
if ON_A_GPU:
    MOCKS = BUILD / "test" / "gpu" / "libdistopt-shared-gpu.so"
LLAMA = [ROOT / "examples/llama/model.mlir", "--plan", ROOT / "examples/llama/plan.json"]

needs_cuda = pytest.mark.skipif(not MOCKS.exists(), reason="built without the CUDA toolkit")


class ToolError(Exception):
    """A tool refused its input."""


def python_path():
    """Returns the `PYTHONPATH` with which a child process can import these support modules."""
    return os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))


def run(tool, *arguments, mocks=False):
    done = subprocess.run(
        [BUILD / "bin" / tool, *map(str, arguments)],
        env=os.environ | ({"LD_PRELOAD": str(MOCKS)} if mocks else {}),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
        check=False,
    )
    if done.returncode == 1:
        raise ToolError(done.stderr)
    assert done.returncode == 0, done.stderr
    return done.stdout

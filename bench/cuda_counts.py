"""Counts what a rank's step asks of a GPU, from the CUDA bundles. Nothing is run."""

import json
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from built import TOOLS

import distopt
from models import MODELS, build


def count(body: list[dict[str, Any]], functions: list[dict[str, Any]]) -> Counter[str]:
    """Each op, and under `bytes` all that their views span. No cache is assumed."""
    total: Counter[str] = Counter()
    for step in body:
        inner = functions[step["function"]]["body"] if step["op"] == "call" else step.get("body")
        if inner is not None:
            runs = step["count"] if step["op"] == "for" else 1
            total.update({key: runs * each for key, each in count(inner, functions).items()})
        elif step["op"] in ("launch", "gemm", "copy"):
            total.update({step["op"]: 1, "bytes": sum(size for _, size, _ in step["extents"])})
    return total


def spilled_bytes(source: Path) -> int:
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    options = ["-arch=sm_90", "--fmad=false", "-cubin", "-Xptxas", "-v"]
    command = [nvcc, *options, source, "-o", source.with_suffix(".cubin")]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return sum(map(int, re.findall(r"(\d+) bytes spill", log)))


def print_row(kind: str, precision: str, folder: Path) -> None:
    workload, ids = build(kind)
    model, plan, bundle = folder / "model.mlir", folder / "plan.json", folder / "bundle"
    distopt.export(workload.model, {"input_ids": ids, "labels": ids}, model)
    plan.write_text(
        json.dumps({"mesh": {}, "precision": precision, "optimizer": {"type": "adamw"}})
    )
    options = ["--plan", plan, "--target", "cuda", "-o", bundle]
    subprocess.run([TOOLS / "dist-compile", model, *options], check=True)
    functions = json.loads((bundle / "manifest.json").read_text())["programs"][0]["functions"]
    total = count(functions[-1]["body"], functions)
    cells = [total["launch"] + total["copy"], total["gemm"], total["bytes"] // 2**20]
    cells.append(spilled_bytes(bundle / "kernels.cu"))
    print("|", " | ".join([kind, precision, *map(str, cells)]), "|", flush=True)


def main() -> None:
    print("| Model | Type | Kernels and copies | GEMMs | Memory traffic, MiB | Spilled bytes |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for kind in MODELS:
            for precision in ("f32", "bf16"):
                print_row(kind, precision, Path(folder))

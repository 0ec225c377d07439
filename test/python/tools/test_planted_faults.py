"""Faults that are put in on purpose, and what finds them."""

import json
import re

import numpy as np
import pytest

from commands import LLAMA, ToolError, run
from evaluation import execute

SHARDED = [
    *["--nn-autodiff", "--nn-optimizer", "--nn-decompose", "--dist-tag-chunks", "--dist-complete"],
    *["--dist-select-impl", "--dist-insert-reshard", "--dist-lower-reshard"],
]


@pytest.fixture(scope="module")
def sharded_llama():
    return run("dist-opt", "--no-aliases", LLAMA[0], f"--dist-apply-plan=plan={LLAMA[2]}", *SHARDED)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (r"dist.all_reduce (.*) sum over \{mp\}", r"dist.local_slice \1"),
        (r"(dist.all_reduce .*) sum over", r"\1 max over"),
        (r"(dist.all_reduce .*) over \{mp\}", r"\1 over {dp}"),
        (r"nn.add (.*sum\{mp\})", r"nn.mul \1"),
        (r'(nn.matmul )"(\w+),(\w)(\w)->(.*tensor<(\d+)x\6xf32>\).*)', r'\1"\2,\4\3->\5'),
    ],
    ids=["dropped_reduction", "other_reduction", "other_group", "nonlinear_op", "other_dim"],
)
def test_the_verifier_finds(right, wrong, sharded_llama, tmp_path):
    damaged, count = re.subn(right, wrong, sharded_llama, count=1)
    assert count == 1
    (tmp_path / "model.mlir").write_text(damaged)
    with pytest.raises(ToolError, match="would give a wrong result"):
        run("dist-opt", tmp_path / "model.mlir", "--dist-outline")


def test_the_check_finds_a_reduction_that_a_bundle_drops(tmp_path):
    def drop(body):
        for step in body:
            if step["op"] == "collective" and step["kind"] == "all_reduce":
                step.update(op="copy", bytes=4 * step["count"])
                return True
        return False

    run("dist-compile", *LLAMA, "-o", tmp_path / "bundle")
    path = tmp_path / "bundle" / "manifest.json"
    manifest = json.loads(path.read_text())
    forward = [each for each in manifest["programs"][0]["functions"] if "forward" in each["name"]]
    assert any(drop(function["body"]) for function in forward)
    path.write_text(json.dumps(manifest))
    path.with_name("checksums.json").unlink()
    with pytest.raises(ToolError, match=r"(?s)\"loss\".*no op of the model differs"):
        run("dist-run", tmp_path / "bundle", "--check")


def test_the_check_names_the_first_op_that_differs(tmp_path):
    # Scaled by infinity, the partial sums cancel to NaN.
    text = """#mesh = #dist.mesh<x = 2>
    func.func @main(%x: tensor<2xf32> {dist.sharding = #dist.sharding<#mesh, [{x}]>},
                    %scale: tensor<f32>) -> tensor<f32> {
      %0 = nn.reduce sum %x over [0] : tensor<2xf32> -> tensor<f32>
      %1 = nn.mul %0, %scale : tensor<f32>
      %2 = nn.exp %1 : tensor<f32>
      return %2 : tensor<f32>
    }"""
    first = r"it begins where op 1, nn.mul at \S*model.mlir:5:12 differs from one device's"
    with pytest.raises(ToolError, match=first):
        execute(text, [np.float32([1, -2]), np.float32("inf")], tmp_path, "--check")

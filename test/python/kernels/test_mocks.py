"""Faults that are planted in a compiled CUDA bundle, which the mocks must expose.

The mocks run `kernels.cu` and not the cubin, so a fault in the text needs no new compilation.
"""

import contextlib
import json
import re
import shutil

import pytest

from commands import LLAMA, ToolError, needs_cuda, run
from mocks import needs_asan, preload

pytestmark = needs_cuda

# A block sums each long row, and the two ranks then sum those sums.
ROWS = """
#mesh = #dist.mesh<x = 2>
!t = tensor<4x8192xf32>
func.func @main(%w: !t {dist.role = "parameter", dist.init = {deviation = 1.0},
                        dist.sharding = #dist.sharding<#mesh, [{}, {x}]>}) -> tensor<4xf32> {
  %0 = nn.mul %w, %w : !t
  %1 = nn.reduce sum %0 over [1] : !t -> tensor<4xf32>
  %2 = nn.sqrt %1 : tensor<4xf32>
  return %2 : tensor<4xf32>
}
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    (folder / "model.mlir").write_text(ROWS)
    run("dist-compile", folder / "model.mlir", "--target", "cuda", "-o", folder / "bundle")
    return folder / "bundle"


@pytest.fixture
def bundle(compiled, tmp_path):
    return shutil.copytree(compiled, tmp_path / "bundle", ignore=lambda *_: ["checksums.json"])


def edit_kernels(bundle, pattern, replacement):
    text, count = re.subn(pattern, replacement, (bundle / "kernels.cu").read_text())
    assert count > 0
    (bundle / "kernels.cu").write_text(text)


def edit_steps(bundle, replace):
    """`replace` maps an instruction of a program's functions to a list that replaces it."""

    def edited(body, functions):
        inner = [
            step | {"body": edited(step["body"], functions)} if "body" in step else step
            for step in body
        ]
        return [new for step in inner for new in replace(step, functions)]

    manifest = json.loads((bundle / "manifest.json").read_text())
    for program in manifest["programs"]:
        program["streams"] = max(program["streams"], 2)
        program["events"] = max(program["events"], 2)
        for function in program["functions"]:
            function["body"] = edited(function["body"], program["functions"])
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def check(bundle):
    assert "ranks equal one device" in run("dist-run", bundle, "--check")


def test_a_missing_barrier_gives_nan(bundle, monkeypatch):
    preload(monkeypatch)
    check(bundle)
    edit_kernels(bundle, r"__syncthreads\(\)", "")
    with pytest.raises(ToolError, match="nan"):
        check(bundle)


@pytest.mark.parametrize("missing", [None, "before", "after"])
def test_a_missing_event_is_exposed(missing, bundle, monkeypatch):
    def order(event, first, then):
        return [
            {"op": "event", "isRecord": stream == first, "event": event, "stream": stream}
            for stream in (first, then)
        ]

    def on_a_second_stream(step, functions):
        if step["op"] != "collective":
            return [] if step["op"] == "event" else [step]
        before = [] if missing == "before" else order(0, 0, 1)
        after = [] if missing == "after" else order(1, 1, 0)
        return [*before, step | {"stream": 1}, *after]

    preload(monkeypatch)
    edit_steps(bundle, on_a_second_stream)
    refusal = pytest.raises(ToolError, match=r"nan|an event is missing")
    with refusal if missing else contextlib.nullcontext():
        check(bundle)


def test_an_ungrouped_exchange_between_stages_is_a_deadlock(tmp_path, monkeypatch):
    def sends_first(step, functions):
        def receives(inner):
            body = functions[inner["function"]]["body"] if inner["op"] == "call" else []
            return any(each.get("isSend") is False for each in body)

        return sorted(step["body"], key=receives) if step["op"] == "group" else [step]

    run("dist-compile", *LLAMA, "--target", "cuda", "-o", tmp_path)
    (tmp_path / "checksums.json").unlink()
    preload(monkeypatch)
    edit_steps(tmp_path, sends_first)
    with pytest.raises(ToolError, match="deadlock"):
        run("dist-run", tmp_path)


def plant(bundle, statement):
    """Starts each kernel with the statement. `LAST` is its last pointer, which reaches to `END`."""
    head = r"(// Bytes in reach: .*(p\d+) \[\S+ (\d+)\)\n.*\{\n)"
    edit_kernels(bundle, head, r"\1" + statement.replace("LAST", r"\2").replace("END", r"\3"))


@needs_asan
@pytest.mark.parametrize(
    ("statement", "report"),
    [
        ("((volatile char *)LAST)[END - 1];", None),
        ("((volatile char *)LAST)[END];", "use-after-poison"),
        ("((volatile char *)p0)[-1];", "heap-buffer-overflow"),
        ("__shared__ volatile int few[4]; few[threadIdx.x];", "global-buffer-overflow"),
        ("volatile int read = *(int *)((char *)p0 + 1);", "misaligned address"),
    ],
    ids=["inside", "next_buffer_in_the_arena", "before_a_tensor", "shared_memory", "alignment"],
)
def test_address_sanitizer_reports_a_wrong_access(statement, report, bundle, monkeypatch):
    preload(monkeypatch, sanitized=True)
    plant(bundle, statement)
    refusal = pytest.raises(ToolError, match=f"(?s){report}.*kernels.cu")
    with refusal if report else contextlib.nullcontext():
        check(bundle)

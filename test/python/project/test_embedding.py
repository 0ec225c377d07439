"""An installed copy, moved elsewhere, serves other projects and tools."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from commands import BUILD, LLAMA, ROOT, run


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, timeout=900, check=False, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def setting(name):
    return re.search(f"^{name}:.*=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"]
    settings += [f"-D{name}={setting(name)}" for name in ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER")]
    output_of("cmake", "-GNinja", "-S", ROOT / "examples/embed", "-B", folder, *settings)
    output_of("cmake", "--build", folder)
    return folder


def test_nothing_installed_refers_to_the_checkout(prefix):
    for file in (prefix / "lib/cmake/DistOpt").iterdir():
        assert str(ROOT) not in file.read_text()
    assert str(BUILD) not in output_of("ldd", prefix / "bin/dist-run")
    assert "equal" in output_of(prefix / "bin/dist-run", *LLAMA, "--check")


def test_the_headers_include_only_installed_ones(prefix):
    headers = list((prefix / "include").rglob("*.h"))
    included = {
        name for each in headers for name in re.findall('#include "(.*)"', each.read_text())
    }
    own = {name for name in included if not name.startswith(("mlir/", "llvm/"))}
    assert own
    assert not {name for name in own if not (prefix / "include" / name).exists()}


def test_a_foreign_dialect_is_partitioned(example):
    printed = output_of(example / "embed-example")
    ops = re.findall(r"%\d = (?!dist.task).*\n", printed)
    assert [op.split()[2] for op in ops] == [
        *("tiny.dense", "tiny.swish", "tiny.dense", "dist.all_reduce")
    ]
    assert "(tensor<4x16xf32>, tensor<16x16xf32>) -> tensor<4x16xf32>" in ops[0]
    assert "".join(ops) in (ROOT / "docs/embedding.md").read_text()


def test_a_foreign_matmul_gets_a_style_and_mixed_precision(example):
    printed = output_of(example / "embed-example", '{"mesh": {"mp": 4}, "precision": "bf16"}')
    assert 'parallelize_plan = {up = "colwise", down = "rowwise"}' in printed
    assert re.findall(r"tiny.dense .* : (.*)", printed) == [
        "(tensor<8x16xbf16>, tensor<16x16xbf16>) -> tensor<8x16xf32>",
        "(tensor<8x16xbf16>, tensor<16x16xbf16>) -> tensor<8x16xf32>",
    ]


def test_a_c_program_trains(example):
    assert output_of(example / "embed-c-example") == "w = 3.000\n"


def test_a_c_program_runs_on_buffers(example):
    assert output_of(example / "embed-buffers-example") == "1 16 81 256\n"


def test_the_tutorials_code_is_the_examples():
    sources = "".join(file.read_text() for file in (ROOT / "examples/embed").glob("*.*"))
    page = (ROOT / "docs/embedding.md").read_text()
    blocks = re.findall(r"```(?:cmake|cpp|c)\n(.*?)```", page, re.DOTALL)
    assert blocks
    for line in "".join(blocks).splitlines():
        assert line.strip() in sources


def test_the_plugin_gives_what_dist_opt_does(prefix):
    plugin, (model, _, plan) = prefix / "lib/libdistopt-plugin.so", LLAMA
    printed = output_of(
        Path(setting("LLVM_DIR")).parents[2] / "bin/mlir-opt",
        f"--load-dialect-plugin={plugin}",
        f"--load-pass-plugin={plugin}",
        f"--pass-pipeline=builtin.module(dist-pipeline{{plan={plan}}})",
        model,
    )
    assert "dist.all_reduce" in printed
    assert printed == run("dist-opt", model, f"--dist-pipeline=plan={plan}")


def test_the_language_server_knows_our_ops(prefix):
    text = (
        "func.func @main(%x: tensor<2xf32>) {\n  nn.reshape %x : tensor<2xf32> -> tensor<3xf32>\n"
    )
    document = {"uri": "file:///m.mlir", "languageId": "mlir", "version": 1}
    messages = [
        {"id": 0, "method": "initialize", "params": {"capabilities": {}}},
        {
            "method": "textDocument/didOpen",
            "params": {"textDocument": document | {"text": text + "  return\n}"}},
        },
        {"id": 1, "method": "shutdown"},
        {"method": "exit"},
    ]
    bodies = (json.dumps({"jsonrpc": "2.0"} | message) for message in messages)
    sent = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    answers = output_of(prefix / "bin/dist-lsp-server", input=sent.encode())
    published = json.loads(re.split(r"Content-Length: \d+", answers)[2])
    (diagnostic,) = published["params"]["diagnostics"]
    assert diagnostic["range"]["start"]["line"] == 1
    assert "'nn.reshape' op" in diagnostic["message"]

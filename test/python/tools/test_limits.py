"""Past a limit, the refusal says so, and needs little memory."""

import json
import struct
import subprocess

import pytest

from commands import BUILD, ROOT

WITH_LITTLE_MEMORY = ["prlimit", f"--data={1 << 30}"]


def program(argument="tensor<2xf32>", body="", attributes=""):
    signature = f"(%x: {argument} {{{attributes}}}) -> {argument}"
    return f"func.func @main{signature} {{\n{body}\nreturn %x : {argument} }}"


def tensor_file(header):
    return struct.pack("<Q", len(header)) + header.encode()


def entry(shape):
    return json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}})


LARGE = f"tensor<{2**48}xf64>"
AXES = ", ".join(f"a{number} = 1" for number in range(33))
CASES = {
    "ranks": ("plan", json.dumps({"mesh": {"dp": 2**20, "mp": 2**20}})),
    "threads": ("plan", json.dumps({"mesh": {"dp": 2048}})),
    "micro_batches": ("plan", json.dumps({"mesh": {}, "micro_batches": 1e300})),
    "json_depth": ("plan", '{"a":' * 10**5),
    "plan_size": ("plan", 2**40),
    "axes": (
        "model",
        program(attributes=f"dist.sharding = #dist.sharding<#dist.mesh<{AXES}>, [{{}}]>"),
    ),
    "chunks": ("model", f"module attributes {{dist.chunks = {2**62}}} {{ {program()} }}"),
    "dims": ("model", program(f"tensor<{'1x' * 25}f32>")),
    "elements": ("model", program(f"tensor<{2**40}x{2**40}xf32>")),
    "all_bytes": (
        "model",
        program(LARGE, "\n".join(f"%{i} = nn.neg %x : {LARGE}" for i in range(3000))),
    ),
    "loops": ("model", program(body="nn.for 2 () : () -> () {\n" * 17 + "nn.yield }\n" * 17)),
    "regions": ("model", "module {" * 10**5),
    "types": ("model", program("tuple<" * 10**5)),
    "attributes": ("model", program(attributes="a.b = " + "[" * 10**5)),
    "model_size": ("model", 2**40),
    "header": ("inputs", b"\xff" * 64),
    "header_values": ("inputs", tensor_file('{"x": [' + "0," * 10**7 + "0]}")),
    "file_dims": ("inputs", tensor_file(entry([0] * 25))),
    "file_elements": ("inputs", tensor_file(entry([0, 2**40, 2**40]))),
}


@pytest.mark.parametrize("case", CASES)
def test_a_limit(case, tmp_path):
    kind, contents = CASES[case]
    path = tmp_path / "file"
    with path.open("wb") as file:
        if isinstance(contents, int):
            file.truncate(contents)
        else:
            file.write(contents if isinstance(contents, bytes) else contents.encode())
    model = ROOT / "test/compatibility/model.mlir"
    done = subprocess.run(
        [
            *WITH_LITTLE_MEMORY,
            BUILD / "bin/dist-run",
            *([path] if kind == "model" else [model, f"--{kind}", path]),
        ],
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert done.returncode == 1
    assert "past the limit" in done.stderr

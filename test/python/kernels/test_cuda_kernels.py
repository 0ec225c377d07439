"""How the generated CUDA reaches memory, over the mocks and as `nvcc` compiles it."""

import math
import re
import shutil
import subprocess

import pytest
import torch

from commands import LLAMA, needs_cuda
from kernel_programs import Compiled, program, results_on

pytestmark = [needs_cuda, pytest.mark.quick]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
BACKENDS = ["cpu", "cuda"]


def like(*shape, dtype=torch.float32):
    """A tensor that only gives a type."""
    return torch.empty(shape, dtype=dtype, device="meta")


def widths_in(text):
    return {int(width) for width in re.findall(r"Pack<[^>]*, (\d+)>", text)}


def negated_slice(name, start, step=1):
    return f"""
      %{name}.0 = nn.slice %x from [0, {start}] by [1, {step}] : !x -> !{name}
      %{name} = nn.neg %{name}.0 : !{name}
    """


@pytest.mark.parametrize(
    ("dtype", "row", "start", "columns", "widths"),
    [
        (torch.float32, 32, 4, 16, {4}),
        (torch.bfloat16, 32, 8, 16, {8}),
        (torch.float32, 32, 2, 16, {2}),
        (torch.float32, 32, 1, 16, set()),
        (torch.float32, 30, 0, 16, {2}),
        (torch.int8, 32, 0, 12, {4}),
    ],
    ids=str,
)
def test_packs_are_as_wide_as_the_views_allow(dtype, row, start, columns, widths, tmp_path):
    x, y = like(3, row, dtype=dtype), like(3, columns, dtype=dtype)
    compiled = Compiled(tmp_path, program(negated_slice("y", start), {"x": x}, {"y": y}))
    (launch,) = compiled.launches()
    assert widths_in(compiled.text_of(launch)) == widths


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_misaligned_views(dtype, tmp_path):
    """The first three views go to one kernel, which must suit the least aligned view."""
    x = torch.randn(5, 64).to(dtype)
    slices = {"a": (0, 1, 16), "b": (2, 1, 16), "c": (8, 1, 16), "odd": (1, 1, 24)}
    slices |= {"strided": (0, 2, 32), "reversed": (62, -1, 40), "short": (8, 1, 7)}
    body = "".join(negated_slice(name, start, step) for name, (start, step, _) in slices.items())
    expected = {
        name: -x[:, start + step * torch.arange(count)]
        for name, (start, step, count) in slices.items()
    }
    body += "%most = nn.reduce max %odd.0 over [1] : !odd -> !most\n"
    body += "%least = nn.reduce min %b.0 over [0] : !b -> !least"
    expected |= {"most": x[:, 1:25].amax(1), "least": x[:, 2:18].amin(0)}
    actual = results_on("cuda", tmp_path, body, {"x": x}, expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_transposition_goes_through_a_tile(tmp_path):
    body = """
      %0 = nn.transpose %x by [2, 1, 0] : !x -> !y
      %1 = nn.transpose %narrow by [2, 1, 0] : !narrow -> tensor<70x3x45xbf16>
      %2 = nn.convert %1 : tensor<70x3x45xbf16> -> !y
      %3 = nn.mul %0, %2 : !y
      %sum = nn.add %3, %y : !y
    """
    x, narrow, y = torch.randn(45, 3, 70), torch.randn(45, 3, 70).bfloat16(), torch.randn(70, 3, 45)
    arguments = {"x": x, "narrow": narrow, "y": y}
    expected = {"sum": (x * narrow).permute(2, 1, 0) + y}
    actual = results_on("cuda", tmp_path, body, arguments, expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    compiled = Compiled(tmp_path, program(body, arguments, expected))
    (launch,) = compiled.launches()
    assert compiled.text_of(launch).count("__shared__") == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_long_reductions_with_few_outputs(backend, tmp_path):
    """Small integers add up exactly in any order. The sizes leave a remainder of 1, or of more."""
    arguments = {
        "x": torch.randint(-9, 9, (131073,)).float(),
        "rows": torch.randint(-9, 9, (3, 70001), dtype=torch.int32),
        "columns": torch.randint(-9, 9, (2003, 40)).bfloat16(),
        "planes": torch.randn(45, 2, 1500, dtype=torch.float64),
    }
    arguments["planes"][-1, 1, -1] = math.nan
    x, rows, columns, planes = arguments.values()
    body = """
      %a = nn.reduce sum %x over [0] : !x -> !a
      %b = nn.reduce sum %rows over [1] : !rows -> !b
      %c = nn.reduce sum %columns over [0] : !columns -> !c
      %d = nn.reduce max %planes over [0, 2] : !planes -> !d
      %e = nn.argmax %planes.flat along 0 : tensor<132000xf64> -> !e
    """
    body = (
        """
      %planes.0 = nn.slice %planes from [0, 0, 0] by [1, 1, 1] : !planes -> tensor<44x2x1500xf64>
      %planes.flat = nn.reshape %planes.0 : tensor<44x2x1500xf64> -> tensor<132000xf64>
    """
        + body
    )
    expected = {"a": x.sum(), "b": rows.sum(1).int(), "c": columns.float().sum(0).bfloat16()}
    expected |= {"d": planes.amax((0, 2)), "e": planes[:44].argmax()}
    actual = results_on(backend, tmp_path, body, arguments, expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("shape", "kept"), [((1 << 26,), ()), ((1 << 16, 1024), (1024,))], ids=str)
def test_a_long_reduction_fills_the_gpu_with_no_atomics(shape, kept, tmp_path):
    body = "%y = nn.reduce sum %x over [0] : !x -> !y"
    compiled = Compiled(tmp_path, program(body, {"x": like(*shape)}, {"y": like(*kept)}))
    parts, total = compiled.launches()
    assert parts.blocks >= 1024
    assert total.reads == parts.writes
    assert "atomic" not in compiled.source


def test_indices_have_64_bits_only_where_sizes_need_them(tmp_path):
    body = """
      %negated = nn.neg %x : !x
      %turned = nn.transpose %x by [1, 0] : !x -> !turned
      %softmax = nn.softmax %y along 1 : !y
      %sums = nn.reduce sum %z over [0] : !z -> !sums
    """

    def counters(rows):
        x = like(rows, 1 << 15)
        results = {"negated": x, "turned": x.T, "softmax": x, "sums": x[0]}
        compiled = Compiled(tmp_path, program(body, {"x": x, "y": x, "z": x}, results))
        assert len(compiled.launches()) == 4
        return set(re.findall(r"const ([a-z ]+) (?:i\d|item|row|first\d) =", compiled.source))

    assert counters((1 << 16) + 1) == {"long long"}
    assert counters((1 << 16) - 1) == {"int"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_bit_counts_and_wide_products(backend, tmp_path):
    body, arguments, expected = "", {}, {}
    for dtype in (torch.int8, torch.int32, torch.int64):
        bits, least, most = (getattr(torch.iinfo(dtype), key) for key in ("bits", "min", "max"))
        numbers, mask = [0, 1, -1, 12, -96, least, most], (1 << bits) - 1
        by_definition = {
            "absi": abs,
            "ctlz": lambda x, bits=bits, mask=mask: bits - (x & mask).bit_length(),
            "cttz": lambda x, bits=bits: (x & -x).bit_length() - 1 if x else bits,
            "ctpop": lambda x, mask=mask: (x & mask).bit_count(),
        }
        x, y = f"x{bits}", f"y{bits}"
        arguments |= {x: torch.tensor(numbers, dtype=dtype)}
        arguments |= {y: arguments[x].flip(0)}
        values = {}
        for op, function in by_definition.items():
            body += f"%{op}{bits} = math.{op} %{x} : !{x}\n"
            values[f"{op}{bits}"] = [function(each) for each in numbers]
        for op, view in {"mulsi": -1, "mului": mask}.items():
            body += f"%{op}_low{bits}, %{op}_high{bits} = arith.{op}_extended %{x}, %{y} : !{x}\n"
            products = [
                (a & view) * (b & view) for a, b in zip(numbers, numbers[::-1], strict=True)
            ]
            values[f"{op}_low{bits}"] = products
            values[f"{op}_high{bits}"] = [each >> bits for each in products]
        for name, exact in values.items():
            wrapped = [((each - least) & mask) + least for each in exact]
            expected[name] = torch.tensor(wrapped, dtype=dtype)
    body += """
      %unsigned = arith.uitofp %x64 : !x64 to !unsigned
      %sine, %cosine = math.sincos %angle : !angle
    """
    arguments["angle"] = torch.linspace(-3, 3, 7)
    expected |= {"unsigned": torch.tensor([float(each & mask) for each in numbers])}
    expected |= {"sine": arguments["angle"].sin(), "cosine": arguments["angle"].cos()}
    torch.testing.assert_close(results_on(backend, tmp_path, body, arguments, expected), expected)


def nvcc(compiled, *options):
    """Returns the compiler's output, and the path of the file that it writes."""
    made = compiled.bundle.parent / "made"
    command = ["nvcc", "-arch=sm_90", "--fmad=false", *options, compiled.bundle / "kernels.cu"]
    done = subprocess.run([*command, "-o", made], capture_output=True, text=True, check=True)
    return done.stderr, made


def assert_no_spills(compiled):
    log, _ = nvcc(compiled, "-cubin", "-Xptxas", "-v")
    spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", log)
    assert len(spills) >= len(compiled.manifest["kernels"])
    assert set(spills) == {("0", "0")}
    return log


@needs_nvcc
def test_the_example_spills_no_registers(tmp_path):
    assert_no_spills(Compiled(tmp_path, *LLAMA))


@needs_nvcc
def test_the_longest_rows_stay_in_registers_and_move_by_16_bytes(tmp_path):
    body = """
      %softmax = nn.softmax %x along 1 : !x
      %layer = nn.layer_norm %y epsilon 1.0e-5 : !y
    """
    x, y = like(256, 1 << 15), like(256, 1 << 15, dtype=torch.bfloat16)
    compiled = Compiled(tmp_path, program(body, {"x": x, "y": y}, {"softmax": x, "layer": y}))
    assert set(re.findall(r"(\d+) bytes stack frame", assert_no_spills(compiled))) == {"0"}
    accesses = re.findall(r"(?:ld|st)\.global\S*", nvcc(compiled, "-ptx")[1].read_text())
    assert accesses
    assert all(re.search(r"\.v4\.[bfu]32$", each) for each in accesses)

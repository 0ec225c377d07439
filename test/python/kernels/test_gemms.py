"""The types and the epilogues of GEMMs, on both back ends, against PyTorch."""

import json
import math

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

import distopt
from commands import needs_cuda, run
from evaluation import evaluate

pytestmark = pytest.mark.quick

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "f64": torch.float64}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def backend(request):
    return request.param


def gemms_of(bundle):
    """Returns the first rank's GEMMs, in order."""
    program = json.loads((bundle / "manifest.json").read_text())["programs"][0]
    steps = [step for function in program["functions"] for step in function["body"]]
    return [step["shape"] for step in steps if step["op"] == "gemm"]


class Probed(nn.Module):
    """The gradient of each probe is the result of one of the layers, which are frozen."""

    def __init__(self, layers, functions, x):
        super().__init__()
        self.layers, self.functions = nn.ModuleList(layers).requires_grad_(False), functions
        self.probes = nn.ParameterList(map(torch.zeros_like, self.results(x)))

    def results(self, x):
        return [then(layer(x)) for layer, then in zip(self.layers, self.functions, strict=True)]

    def forward(self, x):
        return sum((y * probe).sum() for y, probe in zip(self.results(x), self.probes, strict=True))


def results_and_gemms(model, x, folder, backend, **plan):
    distopt.export(model, {"x": x}, folder / "model.mlir")
    save_file(dict(model.state_dict(), x=x), folder / "in")
    plan["optimizer"] = {"type": "sgd", "lr": 1}
    (folder / "plan.json").write_text(json.dumps(plan))
    options = ["--plan", folder / "plan.json", "--target", backend, "-o", folder / "bundle"]
    run("dist-compile", folder / "model.mlir", *options)
    files = ["--inputs", folder / "in", "--outputs", folder / "out"]
    run("dist-run", folder / "bundle", *files, mocks=backend == "cuda")
    trained = load_file(folder / "out")
    results = [-trained[f"probes.{i}"] for i in range(len(model.probes))]
    return results, gemms_of(folder / "bundle")


@pytest.mark.parametrize(
    ("operands", "result"),
    [("bf16", "f32"), ("bf16", "bf16"), ("f16", "f32"), ("f16", "f16"), ("f64", "f64")],
)
def test_sums_are_wide_and_rounded_once(operands, result, backend, tmp_path):
    """The sums pass 2048, where 16 bits lose an odd number, and f64's pass 2^24."""
    most = 1 << 20 if operands == "f64" else 16
    a, b = torch.randint(most, (3, 5, 300)), torch.randint(most, (7, 3, 300))
    lhs, rhs, out = f"3x5x300x{operands}", f"7x3x300x{operands}", f"5x3x7x{result}"
    text = f"""func.func @main(%a: tensor<{lhs}>, %b: tensor<{rhs}>) -> tensor<{out}> {{
      %0 = nn.matmul "bmk,nbk->mbn" %a, %b : (tensor<{lhs}>, tensor<{rhs}>) -> tensor<{out}>
      return %0 : tensor<{out}>
    }}"""
    arguments = a.to(TYPES[operands]), b.to(TYPES[operands])
    how = {"options": ["--backend", backend], "mocks": backend == "cuda"}
    expected = torch.einsum("bmk,nbk->mbn", a, b).to(TYPES[result])
    assert torch.equal(evaluate(tmp_path, text, *arguments, **how).result, expected)


def spelled_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * torch.pow(x, 3.0))))


def factored_gelu(x):
    return x * (0.5 + 0.5 * torch.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)))


# Each function, and how much of it the GEMM before it may fuse.
ACTIVATIONS = [
    (lambda x: functional.gelu(x, approximate="tanh"), "gelu"),
    (spelled_gelu, "gelu"),
    (factored_gelu, "gelu"),
    (lambda x: torch.where(x > 0, x, 0), "relu"),
    (functional.gelu, "none"),
    (lambda x: spelled_gelu(x, cubic=0.0447), "none"),
    (lambda x: spelled_gelu(x) + x, "none"),
    (torch.relu, "none"),
    (lambda x: x.clamp(min=0), "none"),
]


def marking_nans(function):
    """A probe that turned to NaN would end the run as diverged, so a number replaces the NaN."""
    return lambda x: function(x).nan_to_num(nan=-1000)


@pytest.mark.parametrize(
    ("style", "is_partial"), [("replicate", False), ("colwise", False), ("rowwise", True)]
)
def test_epilogues_keep_pytorchs_values_and_nans(style, is_partial, backend, tmp_path):
    x = 3 * torch.randn(2, 4, 6)
    x[1, 2, 3] = math.nan
    functions = [marking_nans(function) for function, _ in ACTIVATIONS]
    model = Probed([nn.Linear(6, 5) for _ in functions], functions, x)
    plan = {"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"layers.*": style}}}
    results, gemms = results_and_gemms(model, x, tmp_path, backend, **plan)
    torch.testing.assert_close(results, model.results(x))
    expected = [(False, "none") if is_partial else (True, kind) for _, kind in ACTIVATIONS]
    assert [(gemm["hasBias"], gemm["activation"]) for gemm in gemms] == expected


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_a_layer_in_mixed_precision_is_one_gemm_that_rounds_as_autocast(
    precision, backend, tmp_path
):
    # The products are exact, so only the roundings of the bias and the sum can differ.
    layer, x = nn.Linear(40, 50), torch.randint(-9, 9, (30, 40)).float()
    layer.weight.data = torch.randint(-9, 9, (50, 40)) / 16
    layer.bias.data = torch.randint(1 << 12, 1 << 13, (50,)) / (1 << 12)
    plan = {"mesh": {}, "precision": precision, "loss_scale": 1 if precision == "f16" else None}
    model = Probed([layer], [lambda y: y], x)
    (result,), (gemm,) = results_and_gemms(model, x, tmp_path, backend, **plan)
    with torch.autocast("cpu", TYPES[precision]):
        assert torch.equal(result, layer(x).float())
    assert gemm["hasBias"]
    assert gemm["inputType"] == gemm["resultType"] == precision.upper()

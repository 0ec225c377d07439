"""Norms, softmaxes and cross entropies are one kernel each, on both back ends."""

import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional

import distopt
from commands import needs_cuda, run
from evaluation import evaluate
from jax_programs import assert_close, run_distributed, together, write_model
from kernel_programs import Compiled, program, results_on
from models import Regression

BACKENDS = ["cpu", pytest.param("cuda", marks=needs_cuda)]

COMPOSITES = {
    "rms": "%rms = nn.rms_norm %x epsilon 1.0e-5 : !x",
    "layer": "%layer = nn.layer_norm %x epsilon 1.0e-5 : !x",
    "softmax": "%softmax = nn.softmax %x along 1 : !x",
    "total": "%total = nn.logsumexp %x along 1 : !x -> !total",
    "entropy": "%entropy = nn.cross_entropy %x, %labels ignore -100 : (!x, !labels) -> !entropy",
}


def composites_of(rows, columns, dtype=torch.float32):
    """The arguments, and the results as PyTorch has them in f64."""
    x, labels = (3 * torch.randn(rows, columns) + 1).to(dtype), torch.randint(columns, (rows,))
    labels[0] = -100
    wide = x.double()
    results = {
        "rms": functional.rms_norm(wide, [columns], eps=1e-5),
        "layer": functional.layer_norm(wide, [columns], eps=1e-5),
        "softmax": wide.softmax(1),
        "total": wide.logsumexp(1),
        "entropy": functional.cross_entropy(wide, labels, reduction="none"),
    }
    return {"x": x, "labels": labels}, {name: each.to(dtype) for name, each in results.items()}


SHAPES = {
    "part of a warp": (131, 3, torch.float32),
    "a warp": (67, 200, torch.bfloat16),
    "a block, odd": (3, 1001, torch.float16),
    "a block, f64": (2, 2050, torch.float64),
    "too long to hold": (2, 33004, torch.float32),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_composites_equal_pytorch(shape, backend, tmp_path):
    arguments, expected = composites_of(*shape)
    actual = results_on(backend, tmp_path, "\n".join(COMPOSITES.values()), arguments, expected)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_is_one_kernel_with_no_temporary(name, tmp_path):
    arguments, results = composites_of(64, 768, torch.bfloat16)
    text = program(COMPOSITES[name], arguments, {name: results[name]})
    compiled = Compiled(tmp_path, text, target="cpu")
    (launch,) = compiled.launches()
    assert launch.writes == [results[name].nbytes]
    assert compiled.manifest["programs"][0]["arenaBytes"] == 0


@needs_cuda
def test_a_row_is_loaded_once_for_all_its_stages(tmp_path):
    arguments, results = composites_of(4, 4096)
    compiled = Compiled(tmp_path, program("\n".join(COMPOSITES.values()), arguments, results))
    loads = [compiled.text_of(launch).count("load<4>") for launch in compiled.launches()]
    assert set(loads) == {1}


@needs_cuda
def test_a_cross_entropy_goes_once_over_rows_too_long_to_hold(tmp_path):
    arguments, _ = composites_of(8, 50257)
    # The threads' running maxima start, jump or end at the ends of the range.
    x = arguments["x"]
    x[1], x[2, :40000], x[3, 7], x[4, -1] = -math.inf, -math.inf, math.inf, math.nan
    x[5] -= 1e4
    x[6] = torch.linspace(-3e4, 3e4, x.shape[1])
    x[7, ::512] = -math.inf
    results = {"total": x.double().logsumexp(1).float()}
    actual = results_on("cuda", tmp_path, COMPOSITES["total"], arguments, results)
    torch.testing.assert_close(actual, results, equal_nan=True)

    results = {"entropy": results["total"]}
    compiled = Compiled(tmp_path, program(COMPOSITES["entropy"], arguments, results))
    (launch,) = compiled.launches()
    assert compiled.text_of(launch).count("step +=") == 1


def rms_norm(x):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5)


def cross_entropy(x):
    labels = jnp.arange(len(x)) + 5
    return -(jax.nn.log_softmax(x) * jax.nn.one_hot(labels, x.shape[-1])).sum(-1, keepdims=True)


def gradient_of(function):
    def gradient(x, dy):
        y, pull_back = jax.vjp(function, x)
        return pull_back(dy[..., : y.shape[-1]])[0]

    return gradient


ROW_WISE = [jax.nn.softmax, jax.nn.log_softmax, jax.nn.standardize, rms_norm, cross_entropy]
IMPORTED = {each.__name__: lambda x, _, each=each: each(x) for each in ROW_WISE}
IMPORTED |= {f"gradient of {each.__name__}": gradient_of(each) for each in ROW_WISE}
X, DY = np.random.default_rng(0).standard_normal((2, 69, 136), np.float32)


@pytest.mark.parametrize("name", IMPORTED)
def test_stablehlo_is_one_kernel_with_no_temporary(name, tmp_path):
    write_model(IMPORTED[name], (X, DY), tmp_path)
    compiled = Compiled(tmp_path, tmp_path / "model.mlir", target="cpu")
    assert len(compiled.launches()) == 1
    assert compiled.manifest["programs"][0]["arenaBytes"] == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_stablehlo_equals_jax(backend, tmp_path):
    function = together(IMPORTED)
    actual = run_distributed(function, (X, DY), tmp_path, backend)
    assert_close(actual, jax.jit(function)(X, DY), 1e-5, 1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_rows_that_need_one_another_are_not_fused(backend, tmp_path):
    functions = {
        "transposed": lambda x: x / x.sum(1)[None, :],
        "reversed": lambda x: x - x.max(1, keepdims=True)[::-1],
        "shifted": lambda x: jnp.roll(jnp.exp(x), 1, 1) / jnp.exp(x).sum(1, keepdims=True),
        "looked up": lambda x: x * x.min(1)[jnp.arange(40) * 7 % 40, None],
        "both ways": lambda x: jax.nn.softmax(jax.nn.softmax(x, 1), 0),
        "in between": lambda x: (lambda y: y * y.sum(0) + x.min(1, keepdims=True))(rms_norm(x)),
    }
    function, x = together(functions), np.abs(X.reshape(-1)[:1600].reshape(40, 40))
    actual = run_distributed(function, (x,), tmp_path, backend)
    assert_close(actual, jax.jit(function)(x), 1e-5, 1e-5)


@needs_cuda
def test_an_empty_shard_launches_nothing(tmp_path):
    text = """
      #rows = #dist.sharding<#dist.mesh<x = 4>, [{x}, {}]>
      !x = tensor<5x24xf32>
      func.func @main(%x: !x {dist.sharding = #rows}) -> (!x {dist.sharding = #rows}) {
        %y = nn.softmax %x along 1 : !x
        return %y : !x
      }
    """
    compiled = Compiled(tmp_path, text)
    # The shards have 2, 2, 1 and 0 rows.
    assert sorted(len(compiled.launches(program=each)) for each in range(3)) == [0, 1, 1]
    x = torch.randn(5, 24)
    outcome = evaluate(tmp_path, text, x, options=["--backend", "cuda"], mocks=True)
    torch.testing.assert_close(outcome.result, x.softmax(1))


def export(model, batch, folder, **plan):
    distopt.export(model, batch, folder / "exported.mlir")
    (folder / "plan.json").write_text(json.dumps({"mesh": {}} | plan))
    return [folder / "exported.mlir", "--plan", folder / "plan.json"]


@pytest.mark.parametrize(
    "plan",
    [{}, {"precision": "bf16", "clip_grad_norm": 1.0}, {"precision": "f16", "micro_batches": 2}],
    ids=str,
)
def test_a_parameter_is_updated_by_one_kernel(plan, tmp_path):
    model = Regression(torch.nn.Linear(24, 40, bias=False))
    batch = {"x": torch.randn(4, 24), "y": torch.randn(4, 40)}
    optimizer = {"type": "adamw", "lr": 0.1, "amsgrad": True}
    files = export(model, batch, tmp_path, optimizer=optimizer, **plan)
    size = model.layers[0].weight.nbytes
    after = Compiled(tmp_path, *files, target="cpu").launches("after")
    (update,) = [launch for launch in after if max(launch.writes) >= size / 2]
    # The weight, three moments, and under mixed precision the 16-bit copy.
    tensors = sorted(each for each in update.writes if each >= size / 2)
    assert tensors == [size / 2] * bool(plan) + [size] * 4


@needs_cuda
def test_training_through_norms_over_the_mocks(tmp_path):
    layers = [torch.nn.LayerNorm(200), torch.nn.RMSNorm(200), torch.nn.Softmax(-1)]
    batch = {"x": torch.randn(403, 200), "y": torch.randn(403, 200)}
    files = export(Regression(*layers), batch, tmp_path, optimizer={"type": "sgd", "lr": 0.1})
    assert "equals one device" in run("dist-run", *files, "--backend=cuda", "--check", mocks=True)

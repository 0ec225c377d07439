"""Without shapes, dist-opt prints a program that is right for all of them, or refuses."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from commands import ToolError, run
from evaluation import execute
from jax_programs import assert_close, on_mesh
from test_dynamic_dims import export, symbolic

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((5, 3, 4), "f")
SIMPLIFY = [
    "--import-stablehlo",
    "--canonicalize",
    "--cse",
    "--nn-decompose",
    "--canonicalize",
    "--cse",
]


def printed(text, folder, *passes):
    (folder / "source.mlir").write_text(text)
    return run("dist-opt", folder / "source.mlir", *passes)


CHANGING = {
    "drop_last": lambda x: x[:-1].sum(0),
    "drop_first": lambda x: x[:, 1:].sum(1),
    "last": lambda x: lax.slice_in_dim(x, x.shape[0] - 1, x.shape[0]),
    "differences": lambda x: lax.slice_in_dim(x, 1, None) - lax.slice_in_dim(x, 0, -1),
    "window": lambda x: lax.dynamic_slice_in_dim(x, x[0, 0].argmax(), x.shape[0] - 2).sum(0),
    "swap": lambda x: x.reshape(x.shape[1], x.shape[0], 4).sum(0),
    "swap_and_split": lambda x: x.reshape(x.shape[1], x.shape[0], 2, 2).sum(0),
    "two_ranges": lambda x: x.sum() + jnp.arange(x.shape[0]).sum() * jnp.arange(x.shape[1]).sum(),
    "shared_range": lambda x: (lambda i: (x.T * i).sum() + i.sum())(jnp.arange(x.shape[0])),
    "like_broadcasts": lambda x: (x[..., 0].sum(0) + x.sum()).max() * (x.sum((1, 2)) + x.sum()),
    "doubled": lambda x: jnp.full((2 * x.shape[0],), x.sum()),
    "joined": lambda x: jnp.concatenate([x, x]).sum(0),
    "padded": lambda x: lax.pad(x, 0.0, [(0, 1, 1), (0, -1, 0), (0, 0, 0)]),
    "strided": lambda x: lax.slice_in_dim(x, 0, None, 2),
    "assigned": lambda x: x.at[1:].set(0),
    "windows": lambda x: jax.vmap(lambda i: lax.dynamic_slice_in_dim(x, i, x.shape[0] - 1))(
        jnp.arange(2)
    ),
}


@pytest.mark.parametrize("function", CHANGING.values(), ids=CHANGING)
def test_what_is_printed_keeps_each_size(function, tmp_path):
    text = export(jax.jit(function), symbolic("a + 3, b + 2, 4"))
    results = execute(printed(text, tmp_path, *SIMPLIFY), [X], tmp_path).results
    assert_close(results, [function(jnp.asarray(X))], rtol=1e-5)


@pytest.mark.parametrize("name", ["drop_last", "swap", "differences"])
def test_a_sharded_dim_moves_where_its_size_changes(name, tmp_path):
    function = CHANGING[name]
    text = export(jax.jit(function, in_shardings=on_mesh("x")), symbolic("2 * a + 2, b, 4"))
    program = printed(text, tmp_path, "--dist-pipeline")
    assert re.search(r"dist\.(exchange|all_to_all)", program)
    assert_close(execute(text, [X[:4]], tmp_path).results, [function(X[:4])], rtol=1e-5)


@pytest.mark.parametrize("shape", ["2 * a, b, 4", "2 * a, b + 1, 4", "4 * a + 2, a, 4"])
def test_dims_that_provably_stay_need_no_communication(shape, tmp_path):
    def function(x, y):
        heads = x.reshape(*x.shape[:2], 2, 2)
        return lax.slice_in_dim(heads, 0, 1, axis=3).reshape(*x.shape[:2], 2) + y[..., 1:3]

    rows = on_mesh("x")
    text = export(jax.jit(function, in_shardings=(rows, rows)), *[symbolic(shape)] * 2)
    program = printed(text, tmp_path, "--dist-pipeline")
    assert "[{x}, {}, {}]" in program
    assert not re.search(r"dist\.(exchange|all_)", program)


def test_what_needs_a_size_as_a_number_needs_the_shapes(tmp_path):
    text = export(jax.jit(lambda x: x.prod(0)), symbolic("a + 3, b + 2, 4"))
    with pytest.raises(ToolError, match="needs the size of a dynamic dim as a number"):
        printed(text, tmp_path, "--dist-pipeline")
    assert_close(execute(text, [X], tmp_path).results, [X.prod(0)], rtol=1e-5)


def test_a_gradient_keeps_the_sizes_of_the_forward_pass(tmp_path):
    text = """!x = tensor<?x?x4xf32>
    func.func @main(%x: !x, %bias: tensor<4xf32> {dist.name = "arg1", dist.role = "parameter"})
        -> tensor<f32> {
      %0 = nn.broadcast %bias to [2] : tensor<4xf32> -> !x
      %1 = nn.add %0, %x : !x
      %2 = nn.reshape %1 : !x -> tensor<?xf32>
      %3 = nn.reduce sum %2 over [0] : tensor<?xf32> -> tensor<f32>
      return %3 : tensor<f32>
    }"""
    step = printed(text, tmp_path, "--nn-autodiff", *SIMPLIFY)
    assert execute(step, [X, X[0, 0]], tmp_path).tensors["gradient.arg1"].tolist() == [15] * 4

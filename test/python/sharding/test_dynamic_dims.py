"""Programs with dynamic dims, specialised to the shapes that they are given."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.interpreters import mlir

from commands import ToolError, run
from evaluation import execute
from jax_programs import assert_close, on_mesh

pytestmark = pytest.mark.quick

MODEL = """#mesh = #dist.mesh<x = 2, y = 2>
!x = tensor<?x?x4xf32>
!flat = tensor<?x4xf32>
func.func @main(%x: !x {dist.sharding = #dist.sharding<#mesh, [{x}, {}, {y}]>},
                %bias: tensor<4xf32>, %more: !flat) -> (!flat, tensor<f32>) {
  %0 = nn.broadcast %bias to [2] : tensor<4xf32> -> !x
  %1 = nn.add %0, %x : !x
  %2 = nn.softmax %1 along 1 : !x
  %3 = nn.reshape %2 : !x -> !flat
  %4 = nn.concat %3, %more along 0 : (!flat, !flat) -> !flat
  %sum = nn.reduce sum %1 over [0, 1, 2] : !x -> tensor<f32>
  %rows = nn.size %x along 0 : !x -> tensor<i64>
  %count = nn.convert %rows : tensor<i64> -> tensor<f32>
  %mean = nn.div %sum, %count : tensor<f32>
  return %4, %mean : !flat, tensor<f32>
}"""
RANDOM = np.random.default_rng(0)
BIAS, MORE = RANDOM.standard_normal(4, "f"), RANDOM.standard_normal((3, 4), "f")


@pytest.mark.parametrize("shape", [(4, 6, 4), (3, 5, 4), (1, 1009, 4)], ids=str)
def test_runs_on_the_shapes_of_its_inputs(shape, tmp_path):
    x = RANDOM.standard_normal(shape, "f")
    joined, mean = execute(MODEL, [x, BIAS, MORE], tmp_path, "--check").results
    shares = np.exp(x + BIAS) / np.exp(x + BIAS).sum(1, keepdims=True)
    np.testing.assert_allclose(joined, [*shares.reshape(-1, 4), *MORE], rtol=1e-4)
    np.testing.assert_allclose(mean, (x + BIAS).sum() / len(x), rtol=1e-4)


def test_a_bundle_is_compiled_for_given_shapes(tmp_path):
    (tmp_path / "model.mlir").write_text(MODEL)
    shapes = ["--shape", "arg0:3x5x4", "--shape", "arg2:2x4"]
    run("dist-compile", tmp_path / "model.mlir", *shapes, "-o", tmp_path / "bundle")
    assert "4 ranks equal" in run("dist-run", tmp_path / "bundle", "--check")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (["arg0:3x5x4"], '"arg2" has dynamic dims, so its shape must be given'),
        (["arg0:3x5x5", "arg2:2x4"], r"is \[3, 5, 5\], but the program needs \[\?, \?, 4\]"),
        (["arg0:3x"], "is not a name and a shape"),
    ],
)
def test_bad_shapes_are_refused(shapes, message, tmp_path):
    (tmp_path / "model.mlir").write_text(MODEL)
    with pytest.raises(ToolError, match=message):
        run("dist-run", tmp_path / "model.mlir", *(f"--shape={shape}" for shape in shapes))


def polymorphic(x, w):
    batch, length, _ = x.shape
    hidden = jax.nn.softmax(jnp.tanh(x @ w) + jnp.arange(length)[:, None], axis=1)
    window = lax.dynamic_slice_in_dim(x, w.argmax(0)[0], 2, axis=2)
    return (
        window,
        hidden[..., 1:4].reshape(batch * length, 3),
        hidden.mean((0, 1)),
        jnp.ones((2 * batch,)),
    )


def export(function, *arguments):
    exported = jax.export.export(function, platforms=["cpu"])(*arguments)
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(exported.mlir_module())
        return module.operation.get_asm(print_generic_op_form=True)


def symbolic(shape):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)


def test_a_reshape_may_change_several_dynamic_dims(tmp_path):
    text = export(jax.jit(lambda x: x.reshape(x.shape[::-1]).sum(0)), symbolic("2 * a, b"))
    x = np.arange(12, dtype="f").reshape(4, 3)
    assert execute(text, [x], tmp_path).result.tolist() == [12, 15, 18, 21]


def test_a_dynamic_window_may_be_smaller_than_a_dynamic_dim(tmp_path):
    def framed(x):
        return lax.dynamic_update_slice(jnp.zeros((x.shape[0] + 2, x.shape[1])), x, (1, 0))

    x = RANDOM.standard_normal((4, 3), "f")
    text = export(jax.jit(framed, in_shardings=on_mesh("x")), symbolic("2 * a, b"))
    np.testing.assert_array_equal(execute(text, [x], tmp_path).result, framed(x))


def test_unsigned_indices_into_a_dynamic_table(tmp_path):
    def rows(x, indices):
        dims = lax.GatherDimensionNumbers((1,), (0,), (0,))
        return lax.gather(x, indices, dims, (1, x.shape[1]), mode="clip")

    x, indices = RANDOM.standard_normal((250, 3), "f"), np.uint8([[200], [3]])
    text = export(jax.jit(rows), symbolic("250, b"), indices)
    np.testing.assert_array_equal(execute(text, [x, indices], tmp_path).result, x[[200, 3]])


@pytest.mark.parametrize("shape", [(4, 2, 6), (2, 7, 6)], ids=str)
def test_jax_programs_with_symbolic_shapes(shape, tmp_path):
    x, w = RANDOM.standard_normal(shape, "f"), RANDOM.standard_normal((6, 6), "f")
    function = jax.jit(polymorphic, in_shardings=(on_mesh("x"), on_mesh(None, "y")))
    text = export(function, symbolic("2 * b, s, 6"), w)
    outcome = execute(text, [x, w], tmp_path, "--check")
    assert_close(outcome.results, list(polymorphic(x, w)), rtol=1e-5)
    assert "tensor<?x?x2xf32, " in run("dist-opt", tmp_path / "model.mlir", "--dist-pipeline")

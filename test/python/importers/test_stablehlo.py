"""JAX functions as StableHLO on a mesh, against JAX on one device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from safetensors.numpy import load_file, save_file

from commands import ToolError, run

pytestmark = pytest.mark.quick

MESH = AbstractMesh((2, 3), ("x", "y"))
X = np.random.default_rng(0).standard_normal((6, 12), np.float32)
X[1, 3] = X[1, 8] = 9
# Some ids are out of range, on both sides.
IDS = np.array([4, -1, 0, 9, 4, -20], np.int32)

FUNCTIONS = {
    "arithmetic": lambda x, _: jnp.clip(jnp.sign(x) * jnp.ceil(x) + lax.erf(x) % 0.3, -1, 2) ** 2,
    "booleans": lambda x, _: (jnp.isfinite(x / jnp.floor(x)) ^ (x > 0)).any(0),
    "many_booleans": lambda x, _: jnp.where(np.arange(216).reshape(3, 6, 12) % 7 < 3, x, 0),
    "broadcast": lambda x, _: lax.broadcast_in_dim(x[:, :1], (2, 5, 6), (2, 1)),
    "dot": lambda x, _: jnp.einsum("abk,bak->ba", x.reshape(2, 3, 12), x.reshape(3, 2, 12)),
    "gradient": lambda x, ids: jax.grad(lambda w: jax.nn.log_softmax(w[ids] @ w.T)[0, 1])(x),
    "pad": lambda x, _: lax.pad(x, 1.5, [(-1, 2, 1), (3, -2, 0)]),
    "pad_by_a_value": lambda x, _: lax.pad(x, x[0, 0], [(1, 0, 0), (0, -1, 2)]),
    "slices": lambda x, _: jnp.concatenate([x[1::2, ::-1], x[:2]]),
    "windows": lambda x, ids: lax.dynamic_update_slice(
        x, lax.dynamic_slice(x, (ids[3], ids[2]), (2, 5)), (ids[5], ids[3])
    ),
    "initial_value": lambda x, _: jnp.max(x, 0, initial=0.5),
    "argmax": lambda x, _: jnp.stack([x.argmax(1), jnp.log(x).argmax(1), x.argmin(1)]),
    "cumsum": lambda x, _: lax.cumsum(x.cumsum(0), 1, reverse=True),
    "rows": lambda x, ids: x[ids],
    "points": lambda x, ids: x[ids, ids[::-1]],
    "batched_gather": lambda x, ids: jnp.take_along_axis(x, ids[:, None], 1, mode="clip"),
    "gather_of_windows": lambda x, ids: jax.vmap(lambda i: lax.dynamic_slice(x, (i, i), (2, 5)))(
        ids
    ),
    "scatter": lambda x, ids: x.at[ids].add(x).at[:, ids].add(1.0),
    "batched_scatter": lambda x, ids: jax.vmap(lambda row, i: row.at[i].add(2.0))(x, ids),
}


def run_on_mesh(function, folder):
    layouts = [NamedSharding(MESH, PartitionSpec(*axes)) for axes in ("xy", "y")]
    traced = jax.jit(function, in_shardings=tuple(layouts), keep_unused=True).trace(X, IDS)
    module = traced.lower(lowering_platforms=("cpu",)).compiler_ir()
    (folder / "model.mlir").write_text(module.operation.get_asm(print_generic_op_form=True))
    save_file({"arg0": X, "arg1": IDS}, folder / "in")
    files = ["--inputs", folder / "in", "--outputs", folder / "out"]
    assert "6 ranks equal" in run("dist-run", folder / "model.mlir", *files, "--check")
    return load_file(folder / "out")["result0"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_equals_jax(name, tmp_path):
    expected = np.asarray(FUNCTIONS[name](jnp.asarray(X), jnp.asarray(IDS)))
    actual = run_on_mesh(FUNCTIONS[name], tmp_path)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, _: jnp.linalg.cholesky(x @ x.T), "'stablehlo.custom_call' op"),
    ],
)
def test_refuses_the_rest_by_name(function, message, tmp_path):
    with pytest.raises(ToolError, match=message):
        run_on_mesh(function, tmp_path)

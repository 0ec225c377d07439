"""Gathers and scatters, against JAX on one device."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from safetensors.numpy import load_file, save_file

from commands import needs_cuda, run
from jax_programs import assert_close, write_model
from jax_suites import equals_jax

X = np.random.default_rng(0).standard_normal((6, 12), np.float32)
X[4, 2] = np.nan
# Some ids repeat, and some are out of range, on both sides.
IDS = np.array([4, -1, 0, 9, 4, -20], np.int32)
WINDOWS = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))


def corners(ids):
    return jnp.stack([ids, ids[::-1] + 5], 1)


FUNCTIONS = {
    "set": lambda x, ids: x.at[ids].set(-x[::-1]),
    "subtract": lambda x, ids: x.at[ids].subtract(x),
    "multiply": lambda x, ids: x.at[ids].multiply(x),
    "extremes": lambda x, ids: (x.at[ids].max(-x), x.at[:, ids].min(x[:, 6:])),
    "points": lambda x, ids: x.at[ids, ids[::-1]].set(x[:, 0]),
    "clipped": lambda x, ids: x.at[ids].set(x, mode="clip"),
    "booleans": lambda x, ids: ((x > 0).at[ids].max(x < -1), (x > 0).at[ids].min(x < 1)),
    "integers": lambda _, ids: jax.ops.segment_max(ids * 3, ids, 5),
    "any_body": lambda x, ids: x.at[ids].apply(jnp.cos),
    "any_body_apart": lambda x, _: x.at[np.array([5, 1])].apply(jnp.cos, unique_indices=True),
    "batched": lambda x, ids: jax.vmap(lambda row, i: row.at[i].set(2.0))(x, ids),
    "batched_windows": lambda x, ids: jax.vmap(
        lambda row, i: lax.dynamic_update_slice(row, row[:3], (i,))
    )(x, ids),
    "windows_that_stick_out": lambda x, ids: [
        scatter(x, corners(ids), x.reshape(6, 2, 6), WINDOWS)
        for scatter in (lax.scatter, lax.scatter_add)
    ],
    "nothing_indexed": lambda x, ids: (
        lax.gather(x, ids[:2, None][:, :0], lax.GatherDimensionNumbers((1, 2), (), ()), x.shape),
        lax.scatter_add(
            x,
            ids[:2, None][:, :0],
            jnp.stack([x, -3 * x]),
            lax.ScatterDimensionNumbers((1, 2), (), ()),
        ),
    ),
    "whole_windows": lambda x, ids: jax.vmap(lambda i: lax.dynamic_slice(x, (i, i), x.shape))(ids),
    "empty": lambda x, ids: (x[ids[:0]], x.at[ids[:0]].set(x[:0]), x[:, :0][ids]),
    "filled_gather": lambda x, ids: x.at[ids, 2:5].get(mode="fill", fill_value=7),
    "gradient": lambda x, ids: jax.grad(lambda w: (w.at[ids].set(w).at[ids].max(-w) ** 2).sum())(
        jnp.nan_to_num(x)
    ),
}
test_on_a_mesh = equals_jax(FUNCTIONS, (X, IDS), ["xy", "y"])

ON_CUDA = {name: FUNCTIONS[name] for name in ("set", "multiply", "extremes", "booleans")}
test_on_cuda = needs_cuda(equals_jax(ON_CUDA, (X, IDS), backend="cuda"))


@pytest.mark.parametrize("kind", ["set", "multiply", "max"])
def test_nn_autodiff_differentiates_a_scatter(kind, tmp_path):
    table, updates = np.random.default_rng(1).integers(-1, 3, (2, 6, 12)).astype(np.float32)

    def loss(table, updates, scatter):
        return (scatter(table, updates) * jnp.arange(72.0).reshape(6, 12)).sum()

    def at_once(table, updates):
        return getattr(table.at[IDS], kind)(updates)

    def one_by_one(table, updates):
        """JAX has no gradient for a product with repeated indices."""
        for index, row in zip(IDS, updates, strict=True):
            table = table.at[index].multiply(row, unique_indices=True)
        return table

    write_model(lambda *weights: loss(*weights, at_once), (table, updates), tmp_path)
    model = tmp_path / "model.mlir"
    weights = ", ".join(f'{{dist.name = "{name}", dist.role = "parameter"}}' for name in "ab")
    model.write_text(model.read_text().replace("arg_attrs = [{}, {}]", f"arg_attrs = [{weights}]"))
    (tmp_path / "plan.json").write_text(
        json.dumps({"mesh": {}, "optimizer": {"type": "sgd", "lr": 1}})
    )
    save_file({"a": table, "b": updates}, tmp_path / "in")
    files = ["--inputs", tmp_path / "in", "--outputs", tmp_path / "out"]
    run("dist-run", model, "--plan", tmp_path / "plan.json", "--check", *files)
    actual = [load_file(tmp_path / "out")[f"gradient.{name}"] for name in "ab"]
    expected = jax.grad(loss, (0, 1))(
        jnp.asarray(table), jnp.asarray(updates), one_by_one if kind == "multiply" else at_once
    )
    assert_close(actual, expected, 1e-5, 1e-5)

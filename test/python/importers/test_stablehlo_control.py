"""JAX's loops and branches on a mesh, against JAX on one device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from commands import needs_cuda
from jax_programs import assert_close, on_mesh, run_distributed, together

X = np.random.default_rng(0).standard_normal((6, 12), np.float32)
# Some ids are out of range as the index of a branch, on both sides.
IDS = np.array([4, -1, 0, 9, 2, 1], np.int32)


def layers(x, _):
    weights = jnp.stack([x.T @ x, x.T @ jnp.sin(x), jnp.cos(x).T @ x]) / 12
    return lax.scan(lambda h, w: (jnp.tanh(h @ w), h.sum(1)), x, weights)


def halve_until_small(x, _):
    return lax.while_loop(lambda s: abs(s[1]).max() > 0.1, lambda s: (s[0] + 1, s[1] / 2), (0, x))


def counting(x, first, limit, step):
    return lax.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + step, s[1] + s[0]), (first, x))


def nested(x, ids):
    def row(total, i):
        inner = lax.fori_loop(0, i, lambda j, y: lax.cond(j % 2 == 0, jnp.sin, jnp.cos, y), x)
        return total + inner, inner[0, 0]

    return lax.scan(row, x, ids)


def unclamped_switch(x, ids):
    """`lax.switch` would clamp the index before StableHLO sees it."""
    branches = tuple(jax.make_jaxpr(lambda y, k=k: y * k + 1)(x) for k in range(5))
    return [lax.cond_p.bind(i, x, branches=branches) for i in ids]


LOOPS = {
    "scan": layers,
    "gradient_of_scan": lambda x, ids: jax.grad(lambda y: layers(y, ids)[0].sum())(x),
    "scan_over_a_sharded_dim": lambda x, _: lax.scan(
        lambda c, r: (c + r, c), x[0], x, reverse=True
    ),
    "swap": lambda x, _: lax.fori_loop(0, 3, lambda _, s: (s[1], s[0] + 1), (x, -x)),
    "steps": lambda x, _: [counting(x, *each) for each in [(-2, 7, 3), (0, 7, 3), (5, 5, 1)]],
    "unsigned_counter": lambda x, _: counting(x, np.uint8(120), np.uint8(130), np.uint8(1)),
    "bound_at_run_time": lambda x, ids: [counting(x, 0, ids[i], 1) for i in (0, 1)],
    "test_of_all_ranks": halve_until_small,
    "batched_while": lambda x, ids: jax.vmap(halve_until_small)(x, ids),
    "nested": nested,
}
BRANCHES = {
    "cond": lambda x, ids: [
        lax.cond(ids[i] > 0, jnp.sin, lambda y: y - y.sum(0), x) for i in (0, 1)
    ],
    "own_operands": lambda x, _: lax.cond(x.sum() > 0, lambda: (x, 1), lambda: (x[::-1], 2)),
    "gradient": lambda x, _: jax.grad(lambda y: lax.cond(y[0, 0] > 0, jnp.exp, jnp.sin, y).sum())(
        x
    ),
    "switch": unclamped_switch,
}


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("functions", [LOOPS, BRANCHES], ids=["loops", "branches"])
def test_equals_jax(functions, backend, tmp_path):
    function, layouts = together(functions), [on_mesh("x", "y"), on_mesh("y")]
    actual = run_distributed(function, [X, IDS], tmp_path, backend, in_shardings=layouts)
    assert_close(actual, jax.jit(function)(X, IDS), rtol=1e-5, atol=1e-5)

"""Sorts and top-k, against JAX on one device."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from commands import needs_cuda
from jax_suites import equals_jax

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((4, 21), np.float32).round(1)
X[1, :9] = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.nan]
X[2] = -np.inf
IDS = RANDOM.integers(-2, 3, X.shape, np.int32)
IDS[3, 2:] = np.iinfo(np.int32).min
LAYOUTS = ["xy", "xy"]

FUNCTIONS = {
    "sort": lambda x, _: (jnp.sort(x), jnp.sort(x, 0)),
    "argsort": lambda x, _: (jnp.argsort(x), jnp.argsort(x, descending=True)),
    "keys_and_a_payload": lambda x, ids: lax.sort((x > 0, ids, x, ids * 7), num_keys=3),
    "lexsort": lambda x, ids: jnp.lexsort((x, ids)),
    "bf16": lambda x, _: jnp.argsort(x.astype(jnp.bfloat16)),
    "unsigned": lambda x, ids: lax.sort((ids.astype(jnp.uint32), x), num_keys=2),
    "one_or_no_element": lambda x, _: (jnp.argsort(x[:, :1]), jnp.sort(x[:, :0]), jnp.sort(x[:0])),
    "top_few": lambda x, ids: (lax.top_k(x, 3), lax.top_k(ids, 3)),
    "top_many": lambda x, ids: (lax.top_k(x, 21), lax.top_k(ids, 2, axis=0), lax.top_k(x, 0)),
    "gradient": lambda x, _: jax.grad(lambda w: jnp.sort(w)[:, 5] @ lax.top_k(w, 2)[0][:, 1])(
        jnp.nan_to_num(x, posinf=7, neginf=-7)
    ),
}
test_on_a_mesh = equals_jax(FUNCTIONS, (X, IDS), LAYOUTS, tolerance=0)

LONG = {"sort": lambda x: (jnp.argsort(x), lax.top_k(x, 5))}
ROW = RANDOM.standard_normal(50_000, np.float32).round(2)
test_a_long_row = equals_jax(LONG, (ROW,), ["y"], tolerance=0)

ON_CUDA = {name: FUNCTIONS[name] for name in ("argsort", "keys_and_a_payload")}
test_on_cuda = needs_cuda(equals_jax(ON_CUDA, (X, IDS), backend="cuda", tolerance=0))

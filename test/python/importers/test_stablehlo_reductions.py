"""Reductions by any body, and dots, against JAX on one device."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_suites import equals_jax

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((6, 17), np.float32)
IDS = RANDOM.integers(-99, 99, X.shape, np.int32)


def compose(first, second):
    """Affine maps, whose order matters."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def larger_in_size(scale):
    return lambda a, b: jnp.where(jnp.abs(a * scale) >= jnp.abs(b * scale), a, b)


def bf16(x):
    return x.astype(jnp.bfloat16)


REDUCTIONS = {
    "product": lambda x, _: (x.prod(1), x.prod(0, initial=2.0), x[:3].prod()),
    "gradient_of_a_product": lambda x, _: jax.grad(lambda w: w.prod(0).sum())(x),
    "bits": lambda _, ids: (jnp.bitwise_xor.reduce(ids, 0), jnp.bitwise_or.reduce(ids & 70, 1)),
    "booleans": lambda x, _: (jnp.logical_xor.reduce(x > 0, 0), (x > -1).all(0), (x > 1).any(0)),
    "in_order": lambda _, ids: lax.reduce((ids | 1, ids), (1, 0), compose, (0, 1)),
    "call_and_constant": lambda x, _: lax.reduce(x, 0.0, larger_in_size(3.0), (0,)),
    "computed_initial_value": lambda x, _: lax.reduce(x, x[0, 0], lax.add, (1,)),
    "no_dims": lambda x, _: lax.reduce(x, 2.0, lax.mul, ()),
    "empty": lambda x, _: (x[:, :0].prod(1), x[:, :0].prod(0), x[:0].max(0, initial=-3.0)),
    "unsigned": lambda _, ids: (ids.astype(jnp.uint8).max(0), ids.astype(jnp.uint32).argmin(0)),
}
test_reductions = equals_jax(REDUCTIONS, (X, IDS), ["xy", "xy"])

DOTS = {
    "booleans": lambda x, _: lax.dot(x > 1, x.T < -1),
    "integers": lambda _, ids: lax.dot(
        ids.astype(jnp.int8), ids.T.astype(jnp.int8), preferred_element_type=jnp.int32
    ),
    "wider_result": lambda x, _: lax.dot(bf16(x), bf16(x.T), preferred_element_type=jnp.float32),
    "narrower_result": lambda x, _: lax.dot(x, x.T, preferred_element_type=jnp.bfloat16),
    "precision": lambda x, _: [jnp.dot(x, x.T, precision=p) for p in ("highest", "BF16_BF16_F32")],
    "many_dims": lambda x, _: jnp.einsum(
        "abcdef,bgaehc->hagfbd",
        x[:, :8].reshape(2, 3, 2, 1, 2, 2),
        x[:, 9:].reshape(3, 2, 2, 2, 1, 2),
    ),
    "scalars": lambda x, _: lax.dot_general(x[0, 0], x, (((), ()), ((), ()))),
    "empty": lambda x, _: (x[:, :0] @ x.T[:0], x[:0] @ x.T),
}
test_dots = equals_jax(DOTS, (X, IDS), ["xy", "xy"])

"""JAX programs whose annotations conflict: JAX's results, at the traffic of the textbook."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from evaluation import execute
from jax_programs import assert_close, on_mesh, write_model

RANDOM = np.random.default_rng(0)
# The bytes that the six ranks receive in all, for each byte of a tensor that is sharded or partial
# along x.
GATHER, ALL_REDUCE = 3, 6


def bytes_moved(function, arguments, given, wanted, folder):
    write_model(function, arguments, folder, in_shardings=given, out_shardings=wanted)
    outcome = execute((folder / "model.mlir").read_text(), arguments, folder)
    assert_close(outcome.results, function(*arguments), rtol=1e-4, atol=1e-5)
    return outcome.bytes_moved


def test_attention_over_a_sharded_sequence_gathers_only_keys_and_values(tmp_path):
    def attention(x, w):
        q, k, v = (x @ each for each in w)
        return jax.nn.softmax(jnp.where(jnp.tri(len(x), dtype=bool), q @ k.T, -1e9)) @ v

    x, w = RANDOM.standard_normal((64, 4), "f"), RANDOM.standard_normal((3, 4, 4), "f")
    moved = bytes_moved(attention, [x, w], (on_mesh("x"), on_mesh()), on_mesh("x"), tmp_path)
    assert moved == 2 * GATHER * x.nbytes


def test_a_scan_over_sharded_weights_gathers_each_once_and_keeps_the_batch_sharded(tmp_path):
    def layers(x, w):
        return lax.scan(lambda h, each: (jnp.tanh(h @ each), None), x, w)[0]

    x, w = RANDOM.standard_normal((64, 4), "f"), RANDOM.standard_normal((3, 4, 4), "f")
    given = on_mesh("x"), on_mesh(None, "x")
    assert bytes_moved(layers, [x, w], given, on_mesh("x"), tmp_path) == GATHER * w.nbytes


def test_partial_terms_are_reduced_together_across_a_replicated_term(tmp_path):
    def total(x, bias):
        return bias + x.T @ x + jnp.sin(x).T @ x

    x, bias = RANDOM.standard_normal((64, 4), "f"), RANDOM.standard_normal((4, 4), "f")
    moved = bytes_moved(total, [x, bias], (on_mesh("x"), on_mesh()), on_mesh(), tmp_path)
    assert moved == ALL_REDUCE * bias.nbytes


def test_a_mask_is_made_again_for_a_user_that_shards_it_otherwise(tmp_path):
    def masked(x, y):
        mask = jnp.tri(6, dtype=bool)
        return [jnp.where(mask, x, 0), jnp.where(mask, y, 0)]

    shardings = on_mesh("x"), on_mesh(None, "x")
    arguments = list(RANDOM.standard_normal((2, 6, 6), "f"))
    assert bytes_moved(masked, arguments, shardings, list(shardings), tmp_path) == 0

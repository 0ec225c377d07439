"""Convolutions, pooling and cumulative reductions, against JAX on one device."""

import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from commands import needs_cuda, run
from jax_programs import on_mesh, write_model
from jax_suites import equals_jax

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.standard_normal((2, 12, 7, 4), np.float32)
KERNEL = RANDOM.standard_normal((3, 2, 4, 4), np.float32)


def convolve(x, w, strides=(1, 1), padding="SAME", layouts=("NHWC", "HWIO", "NHWC"), **options):
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=layouts, **options)


def with_gradients(function):
    """The result, and the gradients of a loss that treats no two elements alike."""

    def both(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(jnp.sin(result))

    return both


CONVOLUTIONS = {
    "strided": with_gradients(partial(convolve, strides=(2, 1))),
    "dilated": partial(
        convolve,
        strides=(3, 1),
        padding=[(4, -1), (-1, 2)],
        lhs_dilation=(2, 3),
        rhs_dilation=(1, 3),
    ),
    "feature_groups": with_gradients(lambda x, w: convolve(x, w[:, :, :2], feature_group_count=2)),
    "other_layouts": lambda x, w: convolve(
        x, w.reshape(2, 4, 2, 6)[:, :, :, :2], layouts=("CHNW", "WOHI", "HCWN")
    ),
    "pointwise": lambda x, w: convolve(x, w[:1, :1]),
    "no_spatial_dims": lambda x, w: convolve(x[0, 0], w[0, 0], (), (), ("NC", "IO", "NC")),
    "integers": lambda x, w: convolve(
        (9 * x).astype(jnp.int8), (9 * w).astype(jnp.int8), preferred_element_type=jnp.int32
    ),
    "empty": lambda x, w: (
        convolve(x[:, :2], w, padding="VALID"),
        convolve(x[..., :0], w[:, :, :0]),
    ),
}
test_convolutions = equals_jax(
    CONVOLUTIONS, (IMAGE, KERNEL), [(None, "y", None, "x"), ()], "cpu", 1e-4
)

X = RANDOM.standard_normal((6, 11), np.float32).round(1) - 3


def max_pool(x, window, strides, padding="SAME"):
    return lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)


def compose(first, second):
    """Affine maps, whose order matters."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def running_maps(x, padding):
    ints = (x * 10).astype(jnp.int32)
    return lax.reduce_window((ints | 1, ints), (1, 0), compose, (1, 11), (1, 1), [(0, 0), padding])


POOLING = {
    "maximum": with_gradients(partial(max_pool, window=(3, 2), strides=(2, 3))),
    "maximum_apart": with_gradients(
        partial(max_pool, window=(2, 2), strides=(2, 2), padding="VALID")
    ),
    "tangent_of_a_maximum": lambda x: jax.jvp(
        partial(max_pool, window=(1, 3), strides=(1, 2)), (x,), (jnp.cumsum(x, 0),)
    ),
    "sum": with_gradients(lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 3), (1, 2), "SAME")),
    "dilated": lambda x: lax.reduce_window(
        x, 1.5, lax.add, (2, 2), (1, 3), [(1, -1), (2, 1)], (3, 1), (1, 2)
    ),
    "computed_initial_value": lambda x: lax.reduce_window(
        x, x[0, 0] * 0, lambda a, b: jnp.where(a < b, a, b), (2, 1), (1, 1), "SAME"
    ),
    "cumulative": lambda x: (lax.cummax(x, 0), lax.cumlogsumexp(x, 0, reverse=True)),
    "cumulative_in_order": lambda x: (running_maps(x, (10, 0)), running_maps(x, (0, 10))),
}
test_pooling = equals_jax(POOLING, (X,), ["xy"])

LONG = {"cummax": lambda x: lax.cummax(x, 0)}
test_a_long_scan = equals_jax(LONG, (RANDOM.standard_normal(1 << 20, np.float32),))

ON_CUDA = {"maximum": POOLING["maximum"]}
test_on_cuda = needs_cuda(equals_jax(ON_CUDA, (X,), backend="cuda"))


def report_of(function, layouts, result_layout, folder):
    options = {"in_shardings": tuple(on_mesh(*axes) for axes in layouts)}
    write_model(function, (IMAGE, KERNEL), folder, out_shardings=on_mesh(*result_layout), **options)
    run("dist-run", folder / "model.mlir", "--report", folder / "report", "--check")
    return json.loads((folder / "report").read_text())


CHANNELS = (None, None, None, "x")
ROWS = (None, "y")
# The bytes of a row, over the two borders between three shards, for both replicas.
HALO = IMAGE[:, 0].nbytes * 2 * 2


@pytest.mark.parametrize(
    ("function", "layouts", "moved"),
    [
        (lambda x, w: convolve(x, w[:, :, :1], feature_group_count=4), [CHANNELS, CHANNELS], 0),
        (convolve, [ROWS, ()], 2 * HALO),
        (partial(convolve, padding=[(2, 1), (0, 1)], lhs_dilation=(2, 1)), [ROWS, ()], HALO),
    ],
    ids=["groups", "rows", "dilated_rows"],
)
def test_a_convolution_moves_only_halos(function, layouts, moved, tmp_path):
    assert report_of(function, layouts, layouts[0], tmp_path)["comm_bytes"] == moved

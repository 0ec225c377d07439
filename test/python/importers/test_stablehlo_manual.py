"""`shard_map` with its collectives, and explicit axes, against JAX on as many devices."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from commands import ToolError, needs_cuda, run
from jax_programs import assert_close, run_distributed, together, write_model

X = np.random.default_rng(0).standard_normal((16, 32), np.float32)
BLOCKS = P("x", "y")
RING = [(i, (i + 1) % 4) for i in range(4)]


def make_mesh(shape=(2, 4), kind=AxisType.Auto):
    return jax.make_mesh(shape, ("x", "y"), axis_types=(kind, kind))


def on_blocks(function, out_specs=BLOCKS):
    return lambda x: jax.shard_map(function, in_specs=BLOCKS, out_specs=out_specs, check_vma=False)(
        x
    )


def assert_equals_jax(functions, folder, backend="cpu", **options):
    mesh, function = make_mesh(**options), together(functions)
    with jax.set_mesh(mesh):
        x = jax.device_put(X, NamedSharding(mesh, BLOCKS))
        actual = run_distributed(function, [x], folder, backend)
        assert_close(actual, jax.jit(function)(x), rtol=1e-5, atol=1e-5)


def ring_product(a):
    def step(carried, _):
        block, total = carried
        return (lax.ppermute(block, "y", RING), total * 0.5 + a @ block), None

    return lax.scan(step, (a, jnp.zeros_like(a)), length=4)[0][1]


COLLECTIVES = {
    "psum": on_blocks(lambda a: a / lax.psum(a * a, "y")),
    "psum_as_result": on_blocks(lambda a: lax.psum(a, ("y", "x")), P()),
    "psum_of_copies": on_blocks(lambda a: lax.psum(lax.psum(a, "x"), "x")),
    "extremes": on_blocks(lambda a: lax.pmax(a, "x") + lax.pmin(a, "y")),
    "unsigned": on_blocks(lambda a: lax.pmax(lax.bitcast_convert_type(a, np.uint32), "y")),
    "half_axes": on_blocks(
        lambda a: (
            lax.psum(a, "y", axis_index_groups=[[1, 0], [2, 3]])
            + lax.all_gather(a, "y", axis_index_groups=[[0, 2], [1, 3]])[1]
        )
    ),
    "all_gather": on_blocks(lambda a: lax.all_gather(a, ("y", "x"), axis=1, tiled=True)),
    "reduce_scatter": on_blocks(lambda a: lax.psum_scatter(a, ("y", "x"), tiled=True)),
    "all_to_all": on_blocks(lambda a: lax.all_to_all(a, "y", 0, 1, tiled=True)),
    "all_to_all_in_one_dim": on_blocks(lambda a: lax.all_to_all(a, "y", 1, 1, tiled=True)),
    "ring": on_blocks(lambda a: lax.ppermute(a, "y", RING)),
    "ring_backward": on_blocks(lambda a: lax.ppermute(a, "y", [pair[::-1] for pair in RING])),
    "some_pairs": on_blocks(
        lambda a: lax.ppermute(a, ("x", "y"), [(0, 5), (1, 6), (7, 0), (3, 3)])
    ),
    "axis_index": on_blocks(lambda a: a * lax.axis_index("x") + lax.axis_index("y")),
}


def along_x(function):
    return lambda x: jax.shard_map(function, in_specs=P("x"), out_specs=P("x"), axis_names={"x"})(x)


def sum_along_y(a):
    inner = jax.shard_map(
        lambda b: lax.psum(b, ("x", "y")) + lax.psum(b, "y"),
        in_specs=P(None, "y"),
        out_specs=P(),
        axis_names={"y"},
    )
    return inner(a)


def column_then_row(x):
    layer = jax.shard_map(
        lambda h, up, down: lax.psum(jnp.tanh(h @ up.T) @ down, "y"),
        in_specs=(P("x"), P("y"), P("y")),
        out_specs=P("x"),
    )
    return layer(x, x / 8, x / 4).mean()


REGIONS = {
    "partly_manual": along_x(lambda a: a @ lax.psum(a, "x").T + lax.axis_index("x")),
    "free_constraint": along_x(lambda a: lax.with_sharding_constraint(a * a, P("y")).sum(0)),
    "nested": along_x(sum_along_y),
    "gradient": jax.grad(column_then_row),
    "collective_in_a_loop": on_blocks(ring_product),
    "own_branch": on_blocks(lambda a: lax.cond(a[0, 0] > 0, jnp.sin, jnp.cos, a)),
    "own_count": on_blocks(lambda a: lax.fori_loop(0, lax.axis_index("y"), lambda i, b: b + i, a)),
    "in_a_loop": lambda x: lax.fori_loop(0, 3, lambda _, y: COLLECTIVES["ring"](y) + x, x),
}


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_collectives(backend, tmp_path):
    assert_equals_jax(COLLECTIVES, tmp_path, backend)


@pytest.mark.parametrize("shape", [(1, 4), (1, 1)])
def test_axes_of_one_rank(shape, tmp_path):
    names = ["psum", "extremes", "all_gather", "reduce_scatter", "all_to_all", "axis_index"]
    functions = {name: COLLECTIVES[name] for name in names} | {"nested": REGIONS["nested"]}
    functions["to_itself"] = on_blocks(lambda a: lax.ppermute(a, "x", [(0, 0)]))
    assert_equals_jax(functions, tmp_path, shape=shape)


def test_regions(tmp_path):
    assert_equals_jax(REGIONS, tmp_path)


def test_ranks_that_agree_on_a_condition_may_communicate_under_it(tmp_path):
    def uneven(a):
        return lax.fori_loop(0, lax.axis_index("x") + 1, lambda _, b: lax.psum(b, "y") / 2, a)

    assert_equals_jax({"uneven": on_blocks(uneven)}, tmp_path)


def test_explicit_axes(tmp_path):
    def unreduced(x):
        unreduced = P("x", None, unreduced={"y"})
        product = jnp.dot(x, jax.reshard(x, P(None, "y")).T, out_sharding=unreduced)
        return jax.reshard(product + product, P())

    functions = {
        "unreduced": unreduced,
        "softmax": jax.nn.softmax,
        "loop": lambda x: lax.fori_loop(0, 3, lambda i, y: y * i + x.max(), x),
        "shard_map": COLLECTIVES["psum"],
    }
    assert_equals_jax(functions, tmp_path, kind=AxisType.Explicit)


# The traffic is counted in the shards that each of the 8 ranks receives.
TRAFFIC = {"psum": 1.5, "all_gather": 7, "reduce_scatter": 7 / 8, "all_to_all": 3 / 4}
TRAFFIC |= {"ring": 1, "ring_backward": 1}


@pytest.mark.parametrize("name", TRAFFIC)
def test_a_collective_moves_what_it_would_by_hand(name, tmp_path):
    with jax.set_mesh(make_mesh()):
        write_model(COLLECTIVES[name], [X], tmp_path)
    run("dist-run", tmp_path / "model.mlir", "--report", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["measured_comm_bytes"] == TRAFFIC[name] * X.nbytes


def test_groups_that_no_axis_has_are_refused(tmp_path):
    function = on_blocks(lambda a: lax.psum(a, "y", axis_index_groups=[[0, 3], [1, 2]]))
    with pytest.raises(ToolError, match="groups that run along axes of the mesh"):
        assert_equals_jax({"crossed": function}, tmp_path)

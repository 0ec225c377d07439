"""`distopt.jax.compile` gives what JAX does."""

import jax
import numpy as np
import pytest
from jax import numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

import distopt
from distopt.runtime.client import Bundle
from jax_programs import assert_close, together

MESH = jax.make_mesh((2, 2), ("x", "y"), (jax.sharding.AxisType.Auto,) * 2)


def on(*axes):
    return NamedSharding(MESH, PartitionSpec(*axes))


def array(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f")


def train(weights, x, rate):
    def loss_of(weights):
        return jnp.mean((jnp.tanh(x @ weights["up"]) @ weights["down"] - x) ** 2)

    loss, gradients = jax.value_and_grad(loss_of)(weights)
    return jax.tree.map(lambda w, g: w - rate * g, weights, gradients), loss


def test_training_under_the_functions_own_shardings():
    shardings = ({"up": on(None, "y"), "down": on("y")}, on("x"), None)
    jitted = jax.jit(train, in_shardings=shardings, donate_argnums=0)
    own = expected = {"up": array(6, 8), "down": array(8, 6)}
    x = jnp.asarray(array(4, 6))
    with distopt.jax.compile(jitted.lower(own, x, 0.1)) as step:
        for rate in (0.1, 0.2, 0.05):
            (own, loss), (expected, expected_loss) = step(own, x, rate), train(expected, x, rate)
            assert_close((own, loss), (expected, expected_loss), rtol=1e-5, atol=1e-6)
        assert step.report["ranks"] == 4
        assert step.report["measured_comm_bytes"] > 0
    with pytest.raises(distopt.Error, match="the function is closed"):
        step(own, x, 0.1)


def test_arguments_and_results_of_every_kind():
    def function(unused, key, *, x, flags):
        key, other = jax.random.split(key)
        noise = jax.random.bits(other, x.shape, jnp.uint8)
        return {"key": key, "noise": noise, "x": (x, x * 2, None), "any": flags.any(), "no": x[:0]}

    arguments = (array(3), jax.random.key(5))
    keywords = {"x": jnp.asarray(array(4, 2).T, jnp.bfloat16), "flags": np.array([False, True])}
    compiled = distopt.jax.compile(jax.jit(function).lower(*arguments, **keywords))
    actual, expected = (each(*arguments, **keywords) for each in (compiled, function))
    assert actual.pop("key") == expected.pop("key")
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    assert_close(actual, expected)


def test_a_plan_shards_a_function_without_shardings():
    x, table = array(6, 3), array(3, 3)
    compiled = distopt.jax.compile(jax.jit(lambda x: (x @ table).sum(0)).lower(x), mesh={"dp": 3})
    for _ in range(2):
        assert_close(compiled(x), (x @ table).sum(0), rtol=1e-5, atol=1e-6)
        x += 1
    assert compiled.report["collectives"]["all_reduce"] == 1


def test_arrays_cross_to_and_from_a_mesh_of_jaxs():
    x = jax.device_put(array(4, 6), on("x", "y"))
    result = distopt.jax.compile(jax.jit(jnp.negative).lower(array(4, 6)))(x)
    assert_close(jax.jit(jnp.negative, in_shardings=on("y"))(result), x)


def test_wrong_arguments_are_refused():
    x = array(2, 3)
    with pytest.raises(distopt.Error, match=r"what jax.jit\(f\).lower"):
        distopt.jax.compile(jax.jit(jnp.sin))
    compiled = distopt.jax.compile(jax.jit(lambda p: -p["x"]).lower({"x": x}))
    for argument, message in [
        ({"y": x}, "have the structure"),
        ({"x": x.T}, r"args\[0\]\['x'\] is float32\[3, 2\], but .* float32\[2, 3\]"),
        ({"x": x.astype(np.int32)}, "is int32"),
        ({"x": "text"}, "must be an array, not a str"),
    ]:
        with pytest.raises(distopt.Error, match=message):
            compiled(argument)
    with pytest.raises(distopt.Error, match="is being traced"):
        jax.jit(compiled)({"x": x})


def exported(function, *shapes, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    types = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), "f") for shape in shapes
    ]
    return jax.export.export(jax.jit(function))(*types)


def test_symbolic_shapes_are_compiled_once(monkeypatch):
    def function(x, y):
        joined = jnp.concatenate([x[:, 1:], y], 1).cumsum(1)
        return joined.mean(0) / x.shape[1], jax.grad(lambda y: (jnp.tanh(y) ** 2).mean())(y)

    with distopt.jax.compile(exported(function, "b, s", "b, t"), mesh={"dp": 2}) as compiled:
        monkeypatch.delattr(Bundle, "compile")
        for rows, first, second in [(4, 5, 3), (1, 2, 7), (7, 9, 1), (4, 5, 3), (1, 2, 7)]:
            x, y = array(rows, first), array(rows, second)
            assert_close(compiled(x, y), function(x, y), rtol=1e-5, atol=1e-6)


def test_arguments_that_break_a_symbolic_shape_are_refused():
    function = exported(lambda x: x[2:] * 2, "2 * n", constraints=["n >= 2"])
    with distopt.jax.compile(function) as compiled:
        for size in (5, 2):
            with pytest.raises(distopt.Error, match="not for these arguments"):
                compiled(array(size))
        assert_close(compiled(array(6)), array(6)[2:] * 2)


def picked(x):
    return jnp.take_along_axis(x, (x[:, :1] > 0).astype(int), 1)


ALONG_A_SYMBOL = {
    "argmax": lambda x: x.argmax(1),
    "reversed": lambda x: x[:, ::-2],
    "padded": lambda x: jnp.pad(x, ((0, 0), (1, x.shape[0]))),
    "shifted": jax.grad(lambda x: (x[:, 1:] * x[:, :-1]).sum() + (x[:, -1] ** 2).sum()),
    "picked": jax.grad(lambda x: (picked(x) ** 2).sum()),
    "assigned": lambda x: x.at[:, 0].set(1),
    "scanned": lambda x: jax.lax.scan(lambda c, y: (c + y, c * y), x[0], x)[1],
    "dropout": lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape),
    "pooled": lambda x: jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 2), (1, 1), "SAME"),
    "convolved": lambda x: jax.lax.conv(x[:, None], jnp.ones((2, 1, 3)), (1,), "SAME"),
}


def test_ops_along_a_symbolic_dim(monkeypatch):
    function = together(ALONG_A_SYMBOL)
    symbolic = exported(function, "b, s", constraints=["s >= 2"])
    with distopt.jax.compile(symbolic, mesh={"dp": 2}) as compiled:
        monkeypatch.delattr(Bundle, "compile")
        for x in (array(4, 5), array(2, 8), array(7, 2)):
            assert_close(compiled(x), function(jnp.asarray(x)), rtol=1e-5, atol=1e-6)


def test_an_op_that_needs_a_size_as_a_number_is_compiled_for_each():
    with pytest.warns(UserWarning, match="compiles once for each shape"):
        compiled = distopt.jax.compile(exported(lambda x: x.prod(1), "b, s"))
    with compiled:
        for x in (array(4, 5), array(3, 2)):
            assert_close(compiled(x), x.prod(1), rtol=1e-5)

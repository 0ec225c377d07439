"""StableHLO's and CHLO's elementwise ops on a mesh, on every pair of edge values, against JAX."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from safetensors.numpy import load_file, save_file

from commands import needs_cuda, run
from jax_programs import assert_close, on_mesh, run_distributed, together, write_model


@pytest.fixture(autouse=True)
def with_64_bits():
    with jax.enable_x64():
        yield


def unary(*functions):
    return {each.__name__: lambda x, _, each=each: each(x) for each in functions}


def binary(*functions):
    return {each.__name__: each for each in functions}


def pairs_of(values):
    return [np.ascontiguousarray(each) for each in np.meshgrid(values, values, indexing="ij")]


def run_on_mesh(functions, arguments, folder, backend="cpu"):
    layouts = [on_mesh("x", "y")] * len(arguments)
    return run_distributed(together(functions), arguments, folder, backend, in_shardings=layouts)


def compare_each(actual, expected, check):
    """Reports every function that differs, not only the first."""
    failures = []
    for name in actual:
        try:
            check(actual[name], expected[name])
        except AssertionError as error:
            failures.append(f"{name}: {error}")
    assert not failures, "\n".join(failures)


def signs_of_zeros(array):
    wide = np.asarray(array).astype(np.float64)
    return np.signbit(wide) & (wide == 0)


def assert_same(actual, expected, **tolerances):
    assert_close(actual, expected, **tolerances)
    assert_close(jax.tree.map(signs_of_zeros, actual), jax.tree.map(signs_of_zeros, expected))


def floats(dtype):
    """Edge values in both signs, with NaN and a few more to fill the mesh.

    XLA flushes denormals.
    """
    sizes = [0, 2e-4, 0.1, 0.49999997, 0.5, 0.75, 0.999, 1, 1.001, 1.5, 2, 2.5, 3, 5.3, 9.2]
    sizes += [10.9, 21.7, 80, 8388609, 3e9, 1e19, 1e30, np.inf]
    tiny = 1e-3 if dtype == np.float16 else 1e-20
    with np.errstate(over="ignore"):
        return np.array([*sizes, *(-np.array(sizes)), tiny, np.nan]).astype(dtype)


def integers(dtype):
    width, most = jnp.iinfo(dtype).bits, jnp.iinfo(dtype).max
    edges = [0, 1, 2, 3, 7, 100, width - 1, width, width + 1, most // 3, most // 2, most]
    edges = np.array(edges, dtype)
    return np.concatenate([edges, ~edges])


EXACT = unary(lax.ceil, lax.floor, lax.round, jnp.rint, lax.sign, lax.is_finite, jnp.signbit)
EXACT |= binary(lax.max, lax.min, lax.rem, jnp.copysign, lax.lt, lax.ne) | {
    "next_after": lambda x, y: lax.nextafter(jnp.where(x == 0, 1, x), y),
    "total_order": lambda x, y: (lax.lt_to_p.bind(x, y), lax.eq_to_p.bind(x, y)),
    "reduce_precision": lambda x, _: [lax.reduce_precision(x, *to) for to in [(4, 3), (11, 0)]],
    "to_integers": lambda x, _: [x.astype(to) for to in ("i1", "u1", "i4", "u4", "i8", "u8")],
    "bytes": lambda x, _: lax.bitcast_convert_type(jnp.where(x == x, x, 0), np.uint8),
    "barrier": lambda x, y: lax.optimization_barrier((y, x)),
}
ELEMENTARY = unary(lax.log1p, lax.expm1, lax.cbrt, lax.tan, lax.asin, lax.acos, lax.atan)
ELEMENTARY |= unary(lax.sinh, lax.cosh, lax.asinh, lax.acosh, lax.atanh, lax.erfc, lax.erf_inv)
ELEMENTARY |= binary(lax.atan2)
SPECIAL = unary(lax.lgamma, lax.digamma, lax.bessel_i1e) | {
    "zeta": lambda x, y: lax.zeta(jnp.clip(x, 0.5, 8), jnp.clip(y, -3.5, 80)),
    "polygamma": lambda x, y: lax.polygamma(jnp.clip(x, -1, 3), jnp.clip(y, -3.25, 80)),
}

FLOAT_RUNS = [(dtype, "cpu") for dtype in (np.float16, jnp.bfloat16, np.float32, np.float64)]
FLOAT_RUNS += [pytest.param(t, "cuda", marks=needs_cuda) for t in (jnp.bfloat16, np.float32)]


@pytest.mark.parametrize(("dtype", "backend"), FLOAT_RUNS)
def test_exact_functions_of_floats(dtype, backend, tmp_path):
    arguments = pairs_of(floats(dtype))
    actual = run_on_mesh(EXACT, arguments, tmp_path, backend)
    compare_each(actual, jax.jit(together(EXACT))(*arguments), assert_same)


def rounded_from_f64(functions, arguments):
    """JAX's own forms for the narrow types are less exact than is asked here."""
    wide = jax.jit(together(functions))(*(each.astype(np.float64) for each in arguments))
    with np.errstate(over="ignore"):
        return {name: np.asarray(each).astype(arguments[0].dtype) for name, each in wide.items()}


@pytest.mark.parametrize(("dtype", "backend"), FLOAT_RUNS)
def test_elementary_functions(dtype, backend, tmp_path):
    arguments, limits = pairs_of(floats(dtype)), jnp.finfo(dtype)
    rtol = float(limits.eps) * {16: 1, 32: 8, 64: 512}[limits.bits]
    compare_each(
        run_on_mesh(ELEMENTARY, arguments, tmp_path, backend),
        rounded_from_f64(ELEMENTARY, arguments),
        lambda own, other: assert_same(own, other, rtol=rtol, atol=float(limits.tiny)),
    )


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-7), (np.float64, 1e-12)])
def test_special_functions(dtype, rtol, tmp_path):
    arguments = pairs_of(floats(dtype))
    compare_each(
        run_on_mesh(SPECIAL, arguments, tmp_path),
        rounded_from_f64(SPECIAL, arguments),
        lambda own, other: assert_close(own, other, rtol=rtol, atol=1e-14),
    )


def test_next_after_zero_is_the_least_denormal(tmp_path):
    arguments = pairs_of(np.array([0, -0.0, 1e-45, -1e-45, 1, -1], np.float32))
    actual = run_on_mesh(binary(lax.nextafter), arguments, tmp_path)
    assert_same(actual, [np.nextafter(*arguments)])


def max_and_sum(left, right):
    return lax.max(left[0], right[0]), left[1] + right[1]


TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
INTEGER = unary(lax.population_count, lax.clz, lax.sign, lax.neg, jnp.abs)
INTEGER |= binary(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, lax.mulhi)
INTEGER |= binary(lax.div, lax.rem, lax.mul, lax.max, lax.min, lax.lt, lax.ge, lax.eq) | {
    "clamp": lambda x, y: lax.clamp(y // 2, x, y),
    "convert": lambda x, _: [x.astype(to) for to in [*TYPES, "?", "f2", "f4", "f8"]],
    "bitcast": lambda x, _: (
        lax.bitcast_convert_type(x.reshape(-1, 16 // x.itemsize), "u2")
        if x.itemsize > 1
        else lax.bitcast_convert_type(x.reshape(-1, 8), "u8")
    ),
    "reductions": lambda x, y: [(x ^ y).max(0), (x + y).min(1), x.sum(0), (x - y).argmax(1)],
    "orderings": lambda x, y: [jnp.argsort(x ^ y), lax.top_k(x + y, 3), x.at[2].max(y[0])],
    "mixed_body": lambda x, y: lax.reduce((x, y), (x.min(), y.min() * 0), max_and_sum, [1]),
    "as_index": lambda x, y: lax.dynamic_slice(x, (y[0, 11], y[0, 1]), (2, 3)),
    "widening_dot": lambda x, y: jnp.dot(x, y, preferred_element_type=f"{x.dtype.kind}8"),
}


@pytest.mark.parametrize(
    ("dtype", "backend"),
    [(dtype, "cpu") for dtype in ("i1", "u2", "i4", "u4", "u8")]
    + [pytest.param(dtype, "cuda", marks=needs_cuda) for dtype in ("u1", "i8")],
)
def test_functions_of_integers(dtype, backend, tmp_path):
    arguments = pairs_of(integers(np.dtype(dtype)))
    actual = run_on_mesh(INTEGER, arguments, tmp_path, backend)
    compare_each(actual, jax.jit(together(INTEGER))(*arguments), assert_close)


def test_empty_tensors(tmp_path):
    functions = binary(lax.atan2, lax.nextafter) | unary(lax.erf_inv)
    functions["bytes"] = lambda x, _: lax.bitcast_convert_type(x, np.uint8)
    arguments = [np.zeros((6, 0), np.float32)] * 2
    assert_close(run_on_mesh(functions, arguments, tmp_path), together(functions)(*arguments))


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_powers_of_integers(dtype, tmp_path):
    """JAX never emits this op, so the test edits a product into it."""
    x, y = arguments = pairs_of(integers(np.dtype(dtype)))
    write_model(lax.mul, arguments, tmp_path)
    model = tmp_path / "model.mlir"
    model.write_text(model.read_text().replace("stablehlo.multiply", "stablehlo.power"))
    save_file({"arg0": x, "arg1": y}, tmp_path / "in")
    run("dist-run", model, "--inputs", tmp_path / "in", "--outputs", tmp_path / "out")
    expected = np.where((y < 0) & (abs(x) != 1), 0, x ** np.where(y < 0, y % 2, y))
    assert_close(load_file(tmp_path / "out"), [expected])


def test_random_numbers_are_those_of_jax(tmp_path):
    def draw(seed, x):
        key, other = random.split(random.fold_in(random.wrap_key_data(seed), 7))
        exact = [random.bits(key, x.shape, each) for each in ("u1", "u4", "u8")]
        exact += [random.uniform(key, x.shape, each) for each in (jnp.bfloat16, "f4", "f8")]
        exact += [random.bernoulli(other, 0.3, x.shape), random.randint(other, x.shape, -5, 900)]
        return exact, x + random.normal(other, x.shape, np.float32)

    arguments = [np.array([3, 0xFEDCBA98], np.uint32), np.zeros((6, 12), np.float32)]
    layouts = [on_mesh(), on_mesh("x", "y")]
    exact, normal = run_distributed(draw, arguments, tmp_path, in_shardings=layouts)
    expected = jax.jit(draw)(*arguments)
    assert_close(exact, expected[0])
    assert_close(normal, expected[1], rtol=1e-6)


def test_a_plan_differentiates_the_formulas(tmp_path):
    functions = [*ELEMENTARY.values(), *SPECIAL.values()][:-2]
    functions.append(lambda x, _: lax.reduce_precision(x, 5, 2))
    # The gradient of an odd function at 0 is where a formula with `abs` would go wrong.
    w = np.tile([-0.7, 0.0, 0.3, 0.9], (len(functions), 1))
    for row, name in enumerate([*ELEMENTARY, *SPECIAL][:-2]):
        w[row] += {"acosh": 2, "cbrt": 2, "lgamma": -1.1, "digamma": -1.1}.get(name, 0)

    def loss(w):
        return sum(each(row, row[::-1]).sum() for each, row in zip(functions, w, strict=True))

    write_model(loss, [w], tmp_path)
    model = tmp_path / "model.mlir"
    model.write_text(model.read_text().replace("[{}]", '[{dist.role = "parameter"}]', 1))
    (tmp_path / "plan.json").write_text(
        json.dumps({"mesh": {}, "optimizer": {"type": "sgd", "lr": 1}})
    )
    save_file({"arg0": w}, tmp_path / "in")
    files = ["--inputs", tmp_path / "in", "--outputs", tmp_path / "out"]
    run("dist-run", model, "--plan", tmp_path / "plan.json", *files)
    assert_close(w - load_file(tmp_path / "out")["arg0"], jax.jit(jax.grad(loss))(w), rtol=1e-9)

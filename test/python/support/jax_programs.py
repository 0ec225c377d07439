"""Runs JAX functions through dist-run, many in one program, since each run compiles."""

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from safetensors.numpy import load_file, save_file

from commands import run

MESH = AbstractMesh((2, 3), ("x", "y"))


def on_mesh(*axes):
    return NamedSharding(MESH, PartitionSpec(*axes))


def together(functions):
    """One function that returns a dict of all their results."""
    return lambda *arguments: {name: each(*arguments) for name, each in functions.items()}


def write_model(function, arguments, folder, **options):
    """Returns the structure of the function's results."""
    traced = jax.jit(function, keep_unused=True, **options).trace(*arguments)
    lowered = traced.lower(lowering_platforms=("cpu",))
    text = lowered.compiler_ir().operation.get_asm(print_generic_op_form=True)
    (folder / "model.mlir").write_text(text)
    return lowered.out_tree


def run_distributed(function, arguments, folder, backend="cpu", **options):
    """The function's results from dist-run. The options are those of `jax.jit`."""
    tree = write_model(function, arguments, folder, **options)
    save_file({f"arg{i}": np.asarray(each) for i, each in enumerate(arguments)}, folder / "in")
    flags = ["--inputs", folder / "in", "--outputs", folder / "out", "--backend", backend]
    run("dist-run", folder / "model.mlir", *flags, mocks=backend == "cuda")
    outputs = load_file(folder / "out")
    return tree.unflatten([outputs[f"result{i}"] for i in range(tree.num_leaves)])


def assert_close(actual, expected, rtol=0.0, atol=0.0):
    """Compares trees of arrays. Types, shapes and integers must be equal."""
    for own, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (own.dtype, own.shape) == (other.dtype, other.shape)
        if own.dtype.kind in "biu":
            np.testing.assert_array_equal(own, other)
        else:
            wide = [np.asarray(each).astype(np.float64) for each in (own, other)]
            np.testing.assert_allclose(*wide, rtol=rtol, atol=atol)

"""Named JAX functions of the same arguments, which are run as one program."""

import tempfile
from functools import cache
from pathlib import Path

import jax
import pytest

from jax_programs import assert_close, on_mesh, run_distributed, together


def equals_jax(functions, arguments, layouts=None, backend="cpu", tolerance=1e-5):
    """A test of each function against JAX on one device. A layout lists an argument's axes."""
    program = together(functions)

    def constrained(*arguments):
        """Unlike an argument's own sharding, a constraint may make uneven shards."""
        shardings = tuple(on_mesh(*axes) for axes in layouts)
        return program(*jax.lax.with_sharding_constraint(arguments, shardings))

    @cache
    def results():
        with tempfile.TemporaryDirectory() as folder:
            actual = run_distributed(
                constrained if layouts else program, arguments, Path(folder), backend
            )
        return actual, jax.jit(program)(*arguments)

    @pytest.mark.parametrize("name", functions)
    def test(name):
        actual, expected = results()
        assert_close(actual[name], expected[name], tolerance, tolerance)

    return test

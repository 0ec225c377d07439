"""Triangular systems, which the gated delta rule of linear attention solves."""

import functools

import pytest
import torch

from expressions import assert_matches_pytorch, normal


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize(("left", "unitriangular"), [(True, True), (True, False), (False, False)])
def test_a_triangular_solve(upper, left, unitriangular):
    solve = functools.partial(
        torch.linalg.solve_triangular, upper=upper, left=left, unitriangular=unitriangular
    )
    right_side = normal(1, 3, 4) if left else normal(1, 4, 3)
    assert_matches_pytorch(solve, normal(2, 3, 3) / 4 + 2 * torch.eye(3), right_side)

"""Sorting, and picking the largest or the smallest elements."""

import math

import pytest
import torch

from expressions import assert_matches_pytorch, cases, integers, ir_of, normal

X, LONG = normal(3, 4, 5), normal(2, 37)
TIES = integers(-2, 3, 3, 12)
EDGES = torch.tensor([[1, -math.inf, math.nan, 3, math.inf, -2], [0, 2, -1, 5, 4, -math.inf]])


def edges(ones):
    return ones * EDGES


@cases(
    sort=(lambda x: (*x.sort(), *x.sort(0, descending=True), x.msort(), *x[0, 0, 0].sort()), X),
    stable=(lambda i: [*i.sort(stable=True), *i.sort(dim=1, descending=True, stable=True)], TIES),
    argsort=(
        lambda x, i: (x.argsort(1), x.argsort(descending=True), (i > 0).argsort(stable=True)),
        X,
        TIES,
    ),
    few=(lambda x: (*x.topk(1), *x.topk(2, 0), *x.topk(4, 1), *x[0, 0, 0].topk(1)), X),
    many=(lambda x: (*x.topk(20), *x.topk(37)), LONG),
    smallest=(lambda x: x.topk(3, largest=False), LONG),
    none=(lambda x: (*x.topk(0), x), X),
    integers=(lambda i: (i.topk(5).values, i.topk(9, largest=False).values), TIES),
    half=(lambda x: x.topk(2), normal(3, 4, dtype=torch.bfloat16)),
    not_finite=(
        lambda i: [
            *(edges(i).sort(descending=way).indices for way in (False, True)),
            *(edges(i).topk(6, largest=way).indices for way in (False, True)),
        ],
        torch.ones(2, 6, dtype=torch.int64),
    ),
)
def test_sorting(case):
    assert_matches_pytorch(*case)


def test_no_position_is_picked_twice_among_masked_scores():
    def picked(x, i):
        return x.masked_fill(i > -2, -math.inf).topk(4).indices.sort().values.diff() > 0

    assert_matches_pytorch(picked, normal(3, 12), TIES)


@pytest.mark.parametrize(("count", "sorts"), [(8, False), (9, True)])
def test_a_few_largest_need_no_sort(count, sorts, tmp_path):
    assert ("nn.argsort" in ir_of(lambda x: x.topk(count), LONG, folder=tmp_path)) == sorts

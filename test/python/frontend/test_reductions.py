"""Sums, extrema, moments and norms."""

import math

import pytest
import torch
from torch.nn import functional as fn

from expressions import assert_matches_pytorch, cases, integers, normal

pytestmark = pytest.mark.quick

X = normal(3, 4, 5)
TIES = torch.tensor([[-2.0, -1, -1, -3], [-3, -3, -1, -2], [0, 0, 0, 0]])
INTEGERS = integers(-3, 4, 3, 6)


@cases(
    sum=(lambda x: (x.sum(), x.sum(1), x.sum((0, -1), keepdim=True), x[0, 0, 0].sum(0)), X),
    mean=(lambda x: (x.mean(), x.mean(-1, keepdim=True), x.mean((0, 1), dtype=torch.float64)), X),
    counts=(lambda i: ((i > 0).sum(1), i.int().sum(), i.sum(0, dtype=torch.float32)), INTEGERS),
    long_half_sum=(lambda i: i.bfloat16().sum(), torch.ones(1000, dtype=torch.int64)),
    cumsum=(lambda x, i: (x.cumsum(0), x.cumsum(-1), (i > 0).cumsum(1)), X, INTEGERS),
    long_cumsum=(lambda i: (i.cumsum(1), i[0, :1024].cumsum(0)), integers(-3, 4, 2, 1500)),
    bincount=(
        lambda i, x: (
            i.abs().bincount(minlength=4),
            torch.bincount(i.abs(), x.detach(), minlength=5),
        ),
        INTEGERS[0],
        normal(6),
    ),
    searchsorted=(
        lambda x, i: [
            torch.searchsorted(TIES[0].sort().values, x.detach().where(x != 0, math.nan)),
            torch.searchsorted(i[0].sort().values, i, right=True, out_int32=True),
            torch.searchsorted(i.sort().values, i[:, :4].contiguous()),
        ],
        TIES,
        INTEGERS,
    ),
    running_extrema=(lambda x, i: (*x.cummax(1), *x.cummin(0), *i.cummax(-1)), TIES, INTEGERS),
    large_eye=(lambda x: (x.sum() * torch.eye(300), torch.eye(2, 260, dtype=torch.bool)), X),
    ties_share=(lambda x: (x.amax(1), x.amin((0, 1), keepdim=True), x.max(), x.min()), TIES),
    first_tie_wins=(lambda x: (*x.max(1), *x.min(0, keepdim=True)), TIES),
    positions=(lambda x: (x.argmax(), x.argmax(1), x.argmin(-1, keepdim=True)), TIES),
    integer_extrema=(lambda i: (i.argmin(1), i.amax(0), *i.min(1), *(i > 0).max(1)), INTEGERS),
    any_and_all=(
        lambda i: (i.any(), i.all(1), (i > 2).any(0, True), (i < 4).all((0, 1))),
        INTEGERS,
    ),
    any_and_all_of_several_dims=(lambda i: (i.all(), (i > 2).any((0, 1))), INTEGERS),
    logsumexp=(lambda x: (x.logsumexp(1), (x * 10).logsumexp((0, 2), keepdim=True) / 10), X),
    variance=(lambda x: (x.var(), x.var(1, correction=0), *torch.var_mean(x, (0, 2), True)), X),
    deviation=(lambda x: (x.std(1), x.std(0, keepdim=True), *torch.std_mean(x, 0)), TIES),
    norms=(lambda x: [x.norm(order, 1) for order in (0, 0.5, 1, 2, 3, math.inf)], TIES),
    norm_of_all_dims=(
        lambda x: (x.norm(), torch.linalg.vector_norm(x, -math.inf, keepdim=True)),
        X,
    ),
    directions=(lambda x: (fn.normalize(x, dim=-1), fn.cosine_similarity(x, x.flip(0))), X),
)
def test_reduction(case):
    assert_matches_pytorch(*case)

"""Python may read a tensor that depends on no input, and a tensor without dims is an index."""

import copy

import pytest
import torch
from torch import nn

import distopt
from expressions import assert_matches_pytorch, cases, integers, ir_of, normal
from models import Regression, regression_batches
from reference import assert_trains_like_pytorch

X = normal(4, 20)


def written():
    sizes = torch.zeros(20, dtype=torch.int64)
    sizes.view(4, 5)[1] = 3
    return sizes.add_(1)


def written_with_data(x):
    sizes = torch.ones(20)
    sizes.view_as(x[0]).copy_(x[0])
    return x if sizes.sum() > 0 else -x


def assigned(x, i):
    y = x * 2
    y[i[0]] = x[0]
    y[1:, i[1] - 9] = 3
    y[i[2], ..., i[0]] = x.sum()
    return y


@cases(
    branch=(lambda x: x if torch.arange(x.shape[1]).max() > 18 else -x, X),
    numbers=(lambda x: x.split([*written()[3:8].tolist(), 6], 1), X),
    sizes=(lambda x: x.view(written()[5], -1)[:, : written().sum() - 30], X),
    copied=(lambda x: x * copy.deepcopy([written()])[0].mul_(2), X),
    mask=(lambda x: x[:, written() > 1], X),
    ragged=(lambda x: x[:, torch.arange(20).repeat_interleave(written()).unique_consecutive()], X),
    index=(
        lambda x, i: (x[i[0]], x[:, i[1] - 4], x[i[2], 1:], x[x.sum(1).argmax()]),
        X,
        integers(0, 4, 3),
    ),
    assigned=(assigned, X, integers(0, 4, 3)),
)
def test_what_python_reads(case):
    assert_matches_pytorch(*case)


@pytest.mark.parametrize(
    "function", [written_with_data, lambda x: x if torch.rand(20).sum() > 9 else -x]
)
def test_data_and_random_numbers_stay_unknown(function, tmp_path):
    with pytest.raises(distopt.Error, match="depends on data"):
        ir_of(function, X, folder=tmp_path)


class ByRows(nn.Linear):
    def forward(self, x):
        return super().forward(x if torch.arange(x.shape[0]).max() > 5 else -x)


def test_a_value_that_follows_from_the_batchs_size():
    batches = [regression_batches(rows, 1)[0] for rows in (6, 9, 4, 6)]
    assert_trains_like_pytorch(Regression(ByRows(6, 3)), batches, mesh={"dp": 2})


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        counts = torch.ones(20).mul_(self.calls)
        return super().forward(x if counts.sum() > 30 else -x)


def test_a_value_that_follows_from_a_changing_number():
    assert_trains_like_pytorch(Regression(Counting(6, 3)), regression_batches())

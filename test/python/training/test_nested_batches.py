"""Batches with containers, flags, numbers and absent entries."""

import collections
import dataclasses

import pytest
import torch
import transformers
from torch import nn

import distopt
from models import Regression, regression_batches
from reference import assert_trains_like_pytorch, sgd

PLAN = {"mesh": {"dp": 2}, "micro_batches": 2}

Pair = collections.namedtuple("Pair", ["x", "y"])


@dataclasses.dataclass(frozen=True)
class Record:
    x: torch.Tensor
    y: torch.Tensor
    reduction: str = "mean"


class Unpacking(Regression):
    def __init__(self, unpack):
        super().__init__()
        self.unpack = unpack

    def forward(self, data):
        return super().forward(*self.unpack(data))


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x, y: {"in": [x, {"y": y}]}, lambda data: (data["in"][0], data["in"][1]["y"])),
        (Pair, lambda data: (data.x, data.y)),
        (Record, lambda data: (data.x, data.y) if data.reduction == "mean" else None),
        (lambda **both: transformers.BatchEncoding(both), lambda data: (data.x, data["y"])),
    ],
    ids=["dicts_and_lists", "named_tuple", "dataclass", "batch_encoding"],
)
def test_the_tensors_in_containers_are_sharded(pack, unpack):
    batches = [{"data": pack(**batch)} for batch in regression_batches(rows=8, steps=2)]
    report = assert_trains_like_pytorch(Unpacking(unpack), batches, **PLAN)
    whole = distopt.estimate(model := Unpacking(unpack), sgd(model), batches[0], mesh={})
    assert report["matmul_flops"] == whole["matmul_flops"] / 2


class Optional(Regression):
    def forward(self, x, y, weights=None, squares=True, scale=1.0, options=None, tag=b""):
        errors = (self.layers(x) - y) * scale * (options or {"gain": 1})["gain"] * (len(tag) + 1)
        errors = errors.square() if squares else errors.abs()
        return (errors if weights is None else errors * weights).mean()


@pytest.mark.quick
def test_flags_and_entries_may_change_from_batch_to_batch():
    extras = [
        {"weights": None, "squares": True},
        {"weights": torch.rand(6, 1), "squares": True},
        {"weights": None, "squares": False},
        {"options": {"gain": 0.5}, "tag": b"ab"},
        {"options": {"gain": 0.25}, "tag": b"ab"},
        {"weights": None, "squares": True},
    ]
    batches = [x | more for x, more in zip(regression_batches(steps=6), extras, strict=True)]
    assert_trains_like_pytorch(Optional(), batches, mesh={"dp": 2})


def test_a_number_that_changes_is_not_traced_for_each_value():
    """A trace for each step would end in a warning, which fails a test."""
    batches = [x | {"scale": 1 / (n + 1)} for n, x in enumerate(regression_batches(steps=10))]
    assert_trains_like_pytorch(Optional(), batches, **PLAN)


def test_a_nested_batch_is_exported(tmp_path):
    model = Unpacking(lambda data: (data.x, data.y))
    distopt.export(model, {"data": Record(**regression_batches()[0])}, tmp_path / "model.mlir")
    assert 'dist.name = "data.x"' in (tmp_path / "model.mlir").read_text()


def test_two_entries_with_one_name():
    batch = {"a.b": torch.ones(2), "a": {"b": torch.ones(2)}}
    with pytest.raises(distopt.Error, match=r'two entries of the batch have the name "a\.b"'):
        distopt.parallelize(nn.Identity(), None, batch, mesh={})

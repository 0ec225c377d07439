"""Details of distributed training that are easy to get wrong in silence, with their right values.

`sharding/test_sharded_ops.py` has the cases that need no optimizer.
"""

import copy
import json

import pytest
import torch
from torch import nn

import distopt
from commands import run
from estimates import styled, zero
from models import llama, token_batches
from reference import adamw, assert_trains_like_pytorch


def gradients(model, batch, **plan):
    """One step of SGD with a rate of 1 subtracts each gradient from its parameter."""
    trained = copy.deepcopy(model)
    optimizer = torch.optim.SGD(trained.parameters(), lr=1)
    with distopt.parallelize(trained, optimizer, batch, **plan) as trainer:
        loss = trainer.step(**batch)
        state = trainer.state_dict()
        found = {name: weight.detach() - state[name] for name, weight in model.named_parameters()}
        return loss, found, trainer.gradient_norm


class Scale(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape))

    def forward(self, x):
        return x * self.weight


class MaskedMean(Scale):
    def forward(self, losses, counts):
        return (super().forward(losses) * counts).sum() / counts.sum()


@pytest.mark.parametrize(
    "plan",
    [
        {"mesh": {"dp": 3}, "dp_config": zero(3)},
        {"mesh": {}, "micro_batches": 3},
        {"mesh": {"sep": 2, "ep": 3}},
    ],
)
def test_a_mean_is_over_the_labels_of_all_ranks(plan):
    counts = (torch.arange(9) < torch.tensor([1, 9, 0])[:, None]).float()
    losses = torch.tensor([2.0, 10, 7])[:, None].repeat(1, 9)
    loss, found, _ = gradients(MaskedMean(9), {"losses": losses, "counts": counts}, **plan)
    assert loss == pytest.approx(9.2)
    assert found["weight"].tolist() == pytest.approx([1.2] + [1] * 8)


class TwoExperts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = Scale(2, 1)

    def forward(self, slots):
        return self.experts(slots.t()).mean()


def test_an_experts_gradient_is_not_multiplied_by_the_ranks():
    batch = {"slots": torch.tensor([[1.0, 10], [3, 30]])}
    _, found, _ = gradients(TwoExperts(), batch, mesh={"ep": 2}, ep_config={"experts": "experts"})
    assert found["experts.weight"].tolist() == [[1], [10]]


class Gained(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = Scale(2)

    def forward(self, x):
        return self.norm(x).sum()


def test_a_gain_on_a_split_sequence_gets_the_gradient_of_all_of_it():
    config = styled({"norm": "sequence_parallel_enable"})
    _, found, _ = gradients(Gained(), {"x": torch.ones(1, 4, 2)}, mesh={"mp": 2}, mp_config=config)
    assert found["norm.weight"].tolist() == [4, 4]


class Terms(nn.Module):
    """Each layer's gradient is its input."""

    def __init__(self, *widths):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, 1, bias=False) for width in widths)

    def forward(self, first, second):
        return self.layers[0](first).sum() + self.layers[1](second).sum()


def test_the_norm_spans_the_stages():
    batch = {"first": torch.tensor([[3.0]]), "second": torch.tensor([[4.0]])}
    plan = {"mesh": {"pp": 2}, "pp_config": {"split_spec": "layers"}, "clip_grad_norm": 1}
    _, found, norm = gradients(Terms(1, 1), batch, **plan)
    assert norm == 5
    assert [each.item() for each in found.values()] == pytest.approx([0.6, 0.8], abs=1e-6)


@pytest.mark.parametrize(
    "plan",
    [
        {"mesh": {"mp": 2}, "mp_config": styled({"layers.1": "rowwise"})},
        {"mesh": {"dp": 2}, "dp_config": zero(2)},
        {"mesh": {"dp": 2, "sharding": 2}, "dp_config": zero(1)},
    ],
)
def test_the_norm_counts_replicas_once(plan):
    batch = {"first": torch.tensor([[1.0], [2]]), "second": torch.tensor([[1.0, 0], [3, 0]])}
    assert gradients(Terms(1, 2), batch, **plan, clip_grad_norm=100)[2] == 5


@pytest.mark.parametrize("level", [1, 2, 3])
def test_a_weight_that_is_tied_across_stages_under_zero(level, tmp_path):
    model, batches = llama(tie_word_embeddings=True), token_batches()
    plan = {
        "mesh": {"dp": 2, "pp": 2},
        "micro_batches": 2,
        "dp_config": zero(level),
        "pp_config": {"split_spec": "model.layers"},
        "clip_grad_norm": 0.1,
    }
    report = assert_trains_like_pytorch(model, batches, adamw, **plan)
    # The check also holds the two stages' copies against each other, bit for bit.
    distopt.export(model, batches[0], tmp_path / "model.mlir")
    (tmp_path / "plan.json").write_text(json.dumps(report["plan"]))
    output = run("dist-run", tmp_path / "model.mlir", "--plan", tmp_path / "plan.json", "--check")
    assert "4 ranks equal one device" in output


class Sparse(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.unused = nn.Embedding(4, 2), nn.Linear(2, 2)

    def forward(self, ids):
        return self.table(ids).sum()


@pytest.mark.parametrize("level", [0, 3])
def test_parameters_that_some_ranks_or_all_never_use(level):
    model, batch = Sparse(), {"ids": torch.tensor([0, 1])}
    plan = {
        "mesh": {"dp": 3, "mp": 2},
        "dp_config": zero(level),
        "mp_config": styled({"table": "rowwise"}),
    }
    _, found, _ = gradients(model, batch, **plan)
    assert found["table.weight"][:, 0].tolist() == pytest.approx([1, 1, 0, 0], abs=1e-6)
    unused = model.unused.weight.clone()
    with distopt.parallelize(model, adamw(model), batch, **plan) as trainer:
        trainer.step(**batch)
    assert torch.equal(model.unused.weight, unused)


class Dropped(nn.Module):
    """The gradient of `inside` is the mask of the backward pass, and of `outside` the output."""

    def __init__(self):
        super().__init__()
        self.inside = nn.Sequential(Scale(16, 64), nn.Dropout(0.5))
        self.outside = Scale(16, 64)

    def forward(self, ones):
        return self.outside(self.inside(ones)).sum()


def test_a_recomputed_dropout_draws_the_same_mask():
    batch = {"ones": torch.ones(16, 64)}
    _, found, _ = gradients(Dropped(), batch, mesh={}, recompute="inside")
    assert found["outside.weight"].unique().tolist() == [0, 2]
    assert torch.equal(found["inside.0.weight"], found["outside.weight"])


def test_masks_are_equal_across_mp_and_differ_across_dp():
    batch = {"ones": torch.ones(16, 64)}
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": styled({"outside": "replicate"}), "seed": 0}
    masks = gradients(Dropped(), batch, **plan)[1]["outside.weight"]
    assert torch.equal(masks, gradients(Dropped(), batch, mesh={}, seed=0)[1]["outside.weight"])
    assert not torch.equal(masks[:8], masks[8:])

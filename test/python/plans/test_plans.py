"""Any plan gives PyTorch's result on one device."""

import copy
import math

import pytest
import torch
from torch import nn

import distopt
from expressions import cases
from models import (
    GPT2_STYLES,
    LLAMA_STYLES,
    Regression,
    gpt2,
    llama,
    regression_batches,
    token_batches,
)
from reference import adamw, assert_same_training, assert_trains_like_pytorch, sgd


def plans(styles, layers, embedding):
    def tensor_parallel(more=()):
        return {"mp_config": {"parallelize_plan": styles | dict(more)}}

    by_vocabulary = tensor_parallel({embedding: "rowwise", "lm_head": "colwise"})
    by_width = tensor_parallel({embedding: "colwise", "lm_head": "rowwise"})
    stages = {"pp_config": {"split_spec": layers}}
    return {
        "one_rank": {"mesh": {}},
        "dp": {"mesh": {"dp": 4}},
        "accumulation": {"mesh": {"dp": 2}, "micro_batches": 2},
        "mp": {"mesh": {"mp": 2}, **tensor_parallel()},
        "mp_by_vocabulary": {"mesh": {"mp": 2}, **by_vocabulary},
        "mp_by_width": {"mesh": {"mp": 2}, **by_width},
        "pp": {"mesh": {"pp": 2}, "micro_batches": 4, **stages},
        "all": {"mesh": {"dp": 2, "pp": 2, "mp": 2}, "micro_batches": 2, **by_vocabulary, **stages},
    }


LLAMA_PLANS = plans(LLAMA_STYLES, "model.layers", "model.embed_tokens")
GPT2_PLANS = plans(GPT2_STYLES, "transformer.h", "transformer.wte")


def assert_language_model_trains(model, plan, rows=8, make_optimizer=sgd):
    report = assert_trains_like_pytorch(model, token_batches(rows), make_optimizer, **plan)
    ranks = math.prod(plan["mesh"].values())
    assert report["ranks"] == ranks
    assert report["measured_comm_bytes"] == report["comm_bytes"]
    assert (report["comm_bytes"] > 0) == (ranks > 1)


@cases(**LLAMA_PLANS)
def test_llama(case):
    assert_language_model_trains(llama(), case)


@cases(**GPT2_PLANS)
def test_gpt2(case):
    assert_language_model_trains(gpt2(), case)


def test_a_tied_llama_with_adamw():
    model = llama(tie_word_embeddings=True)
    assert_language_model_trains(model, LLAMA_PLANS["all"], make_optimizer=adamw)


def test_a_batch_that_no_axis_divides():
    assert_language_model_trains(llama(), LLAMA_PLANS["all"], rows=7)


def test_padded_rows():
    batches = token_batches()
    for batch in batches:
        batch["attention_mask"] = (torch.arange(8) < 8 - torch.arange(8)[:, None] % 3).long()
    assert_trains_like_pytorch(llama(), batches, **LLAMA_PLANS["all"])


@pytest.mark.parametrize(
    ("rows", "plan"),
    [
        (7, {"mesh": {"dp": 3}}),
        (5, {"mesh": {"dp": 4}}),
        (9, {"mesh": {}, "micro_batches": 4}),
        (11, {"mesh": {"dp": 2}, "micro_batches": 3}),
        (8, {"mesh": {"pp": 3}, "micro_batches": 3, "pp_config": {"split_spec": "layers"}}),
    ],
    ids=["ranks", "an_empty_rank", "micro_batches", "both", "stages"],
)
def test_uneven_batches(rows, plan):
    model = Regression(nn.Linear(6, 10), nn.Linear(10, 7), nn.Linear(7, 3))
    assert_trains_like_pytorch(model, regression_batches(rows), **plan)


def trained(model, batches, plan):
    model = copy.deepcopy(model)
    with distopt.parallelize(model, sgd(model), batches[0], plan=plan, seed=7) as trainer:
        return [trainer.step(**batch) for batch in batches], trainer.state_dict()


@pytest.fixture(scope="module")
def with_dropout():
    torch.manual_seed(0)
    model, batches = gpt2(dropout=0.2), token_batches()
    return model, batches, trained(model, batches, GPT2_PLANS["one_rank"])


@cases(**{name: GPT2_PLANS[name] for name in ("accumulation", "mp", "all")})
def test_dropout_is_the_same_under_every_plan(case, with_dropout):
    model, batches, (expected_losses, expected) = with_dropout
    losses, state = trained(model, batches, case)
    assert losses == pytest.approx(expected_losses, rel=1e-5)
    assert_same_training(state, expected, model.state_dict())


class Noise(nn.Module):
    """Its gradient is what `noise` makes of ones."""

    def __init__(self, noise):
        super().__init__()
        self.noise = noise
        self.weights = nn.Parameter(torch.zeros(2, 64, 64))

    def forward(self, ones):
        return sum((self.noise(ones) * weight).sum() for weight in self.weights)


def draws(noise, steps=1, seed=0):
    """For each step, what the two calls of `noise` give."""
    model, batch = Noise(noise), {"ones": torch.ones(64, 64)}
    optimizer = torch.optim.SGD(model.parameters(), lr=1, maximize=True)
    sums = [model.weights.detach().clone()]
    with distopt.parallelize(model, optimizer, batch, mesh={"dp": 2}, seed=seed) as trainer:
        for _ in range(steps):
            trainer.step(**batch)
            sums.append(trainer.state_dict()["weights"])
    return torch.stack(sums).diff(dim=0)


def test_dropout_differs_by_op_rank_step_and_seed():
    masks = torch.cat([draws(nn.Dropout(0.75), steps=2), draws(nn.Dropout(0.75), seed=1)])
    assert masks.unique().tolist() == [0, 4]
    halves = masks.view(-1, 32 * 64)
    assert (halves.mean(1) - 1).abs().max() < 0.2
    assert (halves.corrcoef() - torch.eye(len(halves))).abs().max() < 0.1


@pytest.mark.parametrize(
    ("noise", "mean", "variance"),
    [
        (torch.rand_like, 0.5, 1 / 12),
        (lambda ones: torch.rand(ones.shape), 0.5, 1 / 12),
        (lambda ones: torch.bernoulli(ones / 4), 0.25, 3 / 16),
        (lambda ones: nn.functional.dropout(ones * 1, 0.2, inplace=True), 1, 0.25),
    ],
    ids=["rand_like", "rand", "bernoulli", "dropout_in_place"],
)
def test_random_numbers(noise, mean, variance):
    first, second = draws(noise, steps=2)
    assert first.mean() == pytest.approx(mean, abs=0.02)
    assert first.var() == pytest.approx(variance, abs=0.02)
    assert not torch.allclose(first, second, atol=0.1)

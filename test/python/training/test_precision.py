"""Mixed precision and loss scaling, against PyTorch and against values worked out by hand."""

import copy
import math

import pytest
import torch
from torch import nn

import distopt
from estimates import styled, zero
from models import BY_VOCABULARY, LLAMA_STYLES, llama, token_batches
from reference import loss_of, sgd

HYBRID = {
    "mesh": {"dp": 2, "pp": 2, "mp": 2},
    "micro_batches": 2,
    "dp_config": zero(2),
    "mp_config": styled(LLAMA_STYLES, BY_VOCABULARY, sequence_parallel=True),
    "pp_config": {"split_spec": "model.layers"},
}


def flat(state):
    return torch.cat([state[name].double().flatten() for name in sorted(state)])


def after_a_step(model, batch, dtype):
    model = copy.deepcopy(model)
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        loss = loss_of(model, batch)
    (loss * 256).backward()
    for weight in model.parameters():
        weight.grad /= 256
    sgd(model).step()
    return flat(model.state_dict())


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("f16", torch.float16)])
def test_the_error_is_that_of_autocast(precision, dtype):
    model, batch = llama(), token_batches()[0]
    exact = after_a_step(model, batch, torch.float32)
    theirs = (after_a_step(model, batch, dtype) - exact).norm()
    with distopt.parallelize(model, sgd(model), batch, precision=precision, **HYBRID) as trainer:
        trainer.step(**batch)
        ours = (flat(trainer.state_dict()) - exact).norm()
    assert 0.25 * theirs < ours < 1.25 * theirs


class Dot(nn.Module):
    """The gradient of each weight is the sum of a column of `x`."""

    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.layer = nn.Linear(2, 1, bias=False, dtype=dtype)
        nn.init.ones_(self.layer.weight)

    def forward(self, x):
        return self.layer(x).float().sum()


def rows(*values, dtype=torch.float32):
    return {"x": torch.tensor(values, dtype=dtype)[:, None].repeat(1, 2)}


def weight_of(trainer):
    return trainer.state_dict()["layer.weight"][0, 0].item()


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize(("reduce_dtype", "total"), [(None, 257), ("bf16", 256)])
def test_the_type_of_the_reduction_is_a_choice(level, reduce_dtype, total):
    model, batch = Dot(), rows(256, 1)
    plan = {"mesh": {"dp": 2}, "dp_config": zero(level, reduce_dtype=reduce_dtype)}
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    with distopt.parallelize(model, optimizer, batch, precision="bf16", **plan) as trainer:
        trainer.step(**batch)
        assert weight_of(trainer) == 1 - total


@pytest.mark.parametrize("level", [0, 2])
def test_micro_batches_add_up_in_f32(level):
    model, batch = Dot(), rows(256, 1, 1, 0, 0, 0)
    plan = {"mesh": {"dp": 2}, "micro_batches": 3, "dp_config": zero(level, reduce_dtype="bf16")}
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    with distopt.parallelize(model, optimizer, batch, precision="bf16", **plan) as trainer:
        trainer.step(**batch)
        assert weight_of(trainer) == 1 - 258


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("level", [0, 3])
def test_master_weights_keep_updates_that_16_bits_would_lose(dtype, level):
    """Below 1, bf16 has steps of 2^-8. The loss shows the weights that the model reads."""
    model, batch = Dot(dtype), rows(0.5, 0.5, dtype=dtype)
    optimizer = torch.optim.SGD(model.parameters(), lr=2**-11)
    plan = {"mesh": {"dp": 2}, "dp_config": zero(level), "precision": "bf16"}
    with distopt.parallelize(model, optimizer, batch, **plan) as trainer:
        losses = [trainer.step(**batch) for _ in range(8)]
        assert losses == [2] * 5 + [2 - 2**-7] * 3
        assert weight_of(trainer) == 1 - 2**-8


class TwoStages(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 2))

    def forward(self, x, gain):
        return (self.layers(x) * gain).sum()


def test_an_overflow_on_one_rank_skips_the_step_on_all():
    model = TwoStages()
    twin = copy.deepcopy(model)
    good = {"x": torch.randn(4, 2), "gain": torch.ones(4, 2)}
    bad = good | {"gain": torch.tensor([1, 1, 1, 1e4])[:, None].repeat(1, 2)}
    optimizer, twin_optimizer = (torch.optim.Adam(m.parameters(), lr=0.1) for m in (model, twin))
    scaler = torch.amp.GradScaler("cpu", init_scale=64)
    plan = {
        "mesh": {"dp": 2, "pp": 2},
        "dp_config": zero(1),
        "pp_config": {"split_spec": "layers"},
        "precision": "f16",
        "loss_scale": 64,
    }
    with distopt.parallelize(model, optimizer, good, **plan) as trainer:
        for batch, skipped in [(bad, 1), (good, 1), (bad, 2), (good, 2)]:
            before = trainer.state_dict()
            trainer.step(**batch)
            twin_optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = twin(**batch)
            scaler.scale(loss).backward()
            scaler.step(twin_optimizer)
            scaler.update()

            assert (trainer.loss_scale, trainer.skipped_steps) == (scaler.get_scale(), skipped)
            assert math.isfinite(trainer.gradient_norm) == (batch is good)
            assert torch.equal(flat(trainer.state_dict()), flat(before)) == (batch is bad)
            # With a skipped step in Adam's count, the first update would be a quarter off.
            expected = dict(twin.state_dict())
            torch.testing.assert_close(trainer.state_dict(), expected, rtol=0, atol=1e-3)


def test_the_scale_mocks_after_2000_steps_without_an_overflow():
    model, batch = Dot(), rows(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    with distopt.parallelize(
        model, optimizer, batch, mesh={}, precision="f16", loss_scale=8
    ) as trainer:
        scales = []
        for _ in range(2001):
            trainer.step(**batch)
            scales.append(trainer.loss_scale)
    assert scales == [8] * 1999 + [16] * 2


def test_scaling_keeps_a_gradient_that_f16_cannot_hold():
    model = TwoStages()
    batch = {"x": torch.randn(4, 2), "gain": torch.full((4, 2), 2.0**-30)}
    model(**batch).backward()
    expected = nn.utils.get_total_norm([weight.grad for weight in model.parameters()]).item()
    plan = {"mesh": {"dp": 2}, "precision": "f16", "loss_scale": 2**30}
    with distopt.parallelize(model, sgd(model), batch, **plan) as trainer:
        trainer.step(**batch)
        assert trainer.gradient_norm == pytest.approx(expected, rel=2e-3, abs=0)

"""A run that is resumed from Python equals an uninterrupted run, and no save loses a run."""

import argparse
import copy
import fractions

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import distopt
from models import Regression, regression_batches
from reference import adamw, assert_same_training, sgd, snapshot, step_in_pytorch

ZERO3 = {"mesh": {"dp": 2}, "dp_config": {"sharding_level": 3}}


class Warming(nn.Module):
    """Keeps state in each of the places that a `state_dict` lacks, and in its extra state."""

    def __init__(self):
        super().__init__()
        self.calls, self.mean, self.gain = 0, None, 1.0
        self.register_buffer("total", torch.zeros(()), persistent=False)

    def forward(self, h):
        if self.training:
            if not self.calls:
                self.spread = h.detach().std()
            h = h / self.spread
            self.calls += 1
            self.total += 0.1
            seen = h.detach().mean(0)
            self.mean = seen if self.mean is None else 0.9 * self.mean + 0.1 * seen
        return (
            h * min(1, self.calls / 9) * self.gain
            + self.total
            + (0 if self.mean is None else self.mean)
        )

    def get_extra_state(self):
        return {"gain": self.gain}

    def set_extra_state(self, state):
        self.gain = state["gain"]


def test_all_that_python_holds_comes_back(tmp_path):
    batches = regression_batches(steps=7)

    def start(seed):
        torch.manual_seed(seed)
        model = Regression(nn.Linear(6, 8), Warming(), nn.Dropout(0.2), nn.Linear(8, 3)).eval()
        optimizer = adamw(model)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
        return model, scheduler, distopt.parallelize(model, optimizer, batches[0], **ZERO3)

    def train(model, scheduler, trainer, until):
        model.train()
        while trainer.steps < until:
            model.layers[1].gain *= 0.9
            trainer.step(**batches[trainer.rows_done // 6])
            scheduler.step()

    _, scheduler, trainer = unbroken = start(0)
    train(*unbroken, 4)
    trainer.save(tmp_path, extra=scheduler.state_dict())
    train(*unbroken, 7)
    _, scheduler, trainer = resumed = start(1)
    scheduler.load_state_dict(trainer.load(tmp_path))
    assert (trainer.steps, trainer.rows_done) == (4, 24)
    train(*resumed, 7)
    torch.testing.assert_close(resumed[0].state_dict(), unbroken[0].state_dict(), rtol=0, atol=0)


def test_a_layer_keeps_its_moments_through_runs_in_which_it_is_frozen(tmp_path):
    twin, batches = Regression(), regression_batches(steps=4)
    first, twin_optimizer = snapshot(twin), adamw(twin)
    for step, trains in enumerate([(0,), (0, 2), (2,), (0, 2)]):
        model = Regression() if step else copy.deepcopy(twin)
        for each in (model, twin):
            for index in (0, 2):
                each.layers[index].requires_grad_(index in trains)
        optimizer = adamw(model)
        with distopt.parallelize(model, optimizer, batches[0], **ZERO3) as trainer:
            if step:
                trainer.load(tmp_path)
            trainer.step(**batches[step])
            trainer.save(tmp_path)
        step_in_pytorch(twin, twin_optimizer, batches[step])
    assert_same_training(model.state_dict(), twin.state_dict(), first)
    actual, expected = (each.state_dict()["state"] for each in (optimizer, twin_optimizer))
    torch.testing.assert_close(actual, expected)


def test_a_parameter_that_the_optimizer_lacks_has_no_moments(tmp_path):
    """Its moments start anew when it is added later, as with a new optimizer in PyTorch."""

    def stage(model, is_resumed, steps):
        optimizer = adamw(model.layers[2])
        with distopt.parallelize(model, optimizer, batches[0], **ZERO3) as trainer:
            trainer.load(tmp_path / ("run" if is_resumed else "first"))
            for step in steps:
                if step == 2:
                    optimizer.add_param_group({"params": model.layers[0].parameters()})
                trainer.step(**batches[step])
            trainer.save(tmp_path / ("run" if is_resumed else "unbroken"))
        return model.state_dict()

    twin, batches = Regression(), regression_batches(steps=4)
    first, model, twin_optimizer = snapshot(twin), copy.deepcopy(twin), adamw(twin)
    with distopt.parallelize(model, adamw(model), batches[0], **ZERO3) as trainer:
        trainer.step(**batches[0])
        trainer.save(tmp_path / "first")
        trainer.save(tmp_path / "run")
    unbroken = stage(Regression(), False, [1, 2, 3])
    stage(Regression(), True, [1])
    assert b"state.layers.0" not in (tmp_path / "run/index.json").read_bytes()
    torch.testing.assert_close(stage(Regression(), True, [2, 3]), unbroken, rtol=0, atol=0)

    for step, batch in enumerate(batches):
        twin.layers[0].requires_grad_(step != 1)
        step_in_pytorch(twin, twin_optimizer, batch)
        for parameter in twin.layers[0].parameters() if step == 0 else ():
            del twin_optimizer.state[parameter]
    assert_same_training(unbroken, twin.state_dict(), first)


def test_a_group_gets_the_settings_of_its_own_parameters(tmp_path):
    def loaded(*rates):
        groups = [
            {"params": model.layers[i].parameters(), "lr": lr}
            for i, lr in zip((0, 2), rates, strict=True)
        ]
        optimizer = torch.optim.AdamW(groups)
        with distopt.parallelize(model, optimizer, batch, mesh={}) as trainer:
            trainer.load(tmp_path)
        return [group["lr"] for group in optimizer.param_groups]

    def save():
        with distopt.parallelize(model, adamw(model), batch, mesh={}) as trainer:
            trainer.save(tmp_path, overwrite=True)

    model, batch = Regression(), regression_batches()[0]
    save()
    assert loaded(0.5, 0.5) == [0.01, 0.01]
    with pytest.raises(distopt.Error, match="group 0 were grouped otherwise"):
        loaded(1e-5, 0.5)
    model.layers[0].requires_grad_(False)
    save()
    model.requires_grad_(True)
    assert loaded(1e-5, 0.5) == [1e-5, 0.01]


def test_a_save_needs_permission_to_lose_a_run(tmp_path):
    model, other, batch = Regression(), Regression(), regression_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, **ZERO3) as trainer:
        trainer.step(**batch)
        trainer.save(tmp_path)
        saved = trainer.state_dict()
        trainer.step(**batch | {"x": batch["x"] * torch.nan})
        with pytest.raises(distopt.Error, match="holds NaN"):
            trainer.save(tmp_path)
    with distopt.parallelize(other, sgd(other), batch, **ZERO3) as trainer:
        with pytest.raises(distopt.Error, match="overwrite"):
            trainer.save(tmp_path)
        trainer.load(tmp_path, weights_only=True)
        torch.testing.assert_close(other.state_dict(), saved, rtol=0, atol=0)
        nn.init.ones_(other.layers[0].bias)
        trainer.save(tmp_path, overwrite=True)
        nn.init.zeros_(other.layers[0].bias)
        trainer.load(tmp_path)
    assert other.layers[0].bias.tolist() == [1] * 10


def test_an_earlier_checkpoint_takes_back_what_was_assigned_since(tmp_path):
    model, batch = Regression(nn.Linear(6, 3), Warming()), regression_batches()[0]
    with distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer:
        trainer.save(tmp_path)
        losses = [trainer.step(**batch) for _ in range(2)]
        trainer.load(tmp_path)
        assert not hasattr(model.layers[1], "spread")
        assert [trainer.step(**batch) for _ in range(2)] == losses


def test_a_buffer_that_starts_as_none_is_loaded(tmp_path):
    def start():
        model = Regression(nn.Linear(6, 3), Warming())
        del model.layers[1].mean
        model.layers[1].register_buffer("mean", None)
        return distopt.parallelize(model, sgd(model), batch, mesh={})

    batch = regression_batches()[0]
    with start() as unbroken, start() as resumed:
        unbroken.step(**batch)
        unbroken.save(tmp_path)
        resumed.load(tmp_path)
        assert resumed.step(**batch) == unbroken.step(**batch)


def test_hooks_that_the_first_pass_installs_are_installed_again(tmp_path):
    class Hooking(Regression):
        is_hooked = False

        def forward(self, x, y):
            if not self.is_hooked:
                self.layers[0].register_forward_hook(lambda layer, inputs, output: 2 * output)
                self.is_hooked = True
            return super().forward(x, y)

    batch = regression_batches()[0]
    unbroken, resumed = (distopt.parallelize(Hooking(), None, batch, mesh={}) for _ in "ab")
    unbroken.step(**batch)
    unbroken.save(tmp_path)
    resumed.load(tmp_path)
    assert resumed.step(**batch) == unbroken.step(**batch)


def test_a_save_refuses_what_a_load_would(tmp_path):
    model, batch = Regression(), regression_batches()[0]
    extra = {"arguments": argparse.Namespace(data=tmp_path), "state": np.random.get_state()[1][:2]}
    with distopt.parallelize(model, None, batch, mesh={}) as trainer:
        trainer.save(tmp_path, extra=extra)
        with pytest.raises(distopt.Error, match=r"extra holds fractions\.Fraction"):
            trainer.save(tmp_path, extra=fractions.Fraction(1, 3))
        assert repr(trainer.load(tmp_path)) == repr(extra)


def test_wrappers_change_no_name(tmp_path):
    model, plain, batch = Regression(), Regression(), regression_batches()[0]
    model.layers[0] = checkpoint_wrapper(model.layers[0])
    styles = {"parallelize_plan": {"layers.0": "colwise", "layers.2": "rowwise"}}
    with distopt.parallelize(model, sgd(model), batch, mesh={"mp": 2}, mp_config=styles) as trainer:
        trainer.step(**batch)
        trainer.save(tmp_path)
        assert trainer.state_dict().keys() == plain.state_dict().keys()
    with distopt.parallelize(plain, sgd(plain), batch, mesh={}) as trainer:
        trainer.load(tmp_path)
    torch.testing.assert_close(plain.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_meta_model_with_unknown_initial_values_waits_for_a_checkpoint(tmp_path):
    model, batch = Regression(), regression_batches()[0]
    with distopt.parallelize(model, None, batch, mesh={}) as trainer:
        trainer.save(tmp_path)
    empty = copy.deepcopy(model).to("meta")
    with distopt.parallelize(empty, sgd(empty), batch, **ZERO3) as trainer:
        with pytest.raises(distopt.Error, match=r'"layers\.0\.weight"'):
            trainer.step(**batch)
        trainer.load(tmp_path, weights_only=True)
        assert trainer.step(**batch) == pytest.approx(model(**batch).item(), rel=1e-5)

"""Evaluation and batches of new shapes, which are further programs on one set of weights."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn

import distopt
from commands import ROOT, needs_cuda, python_path
from distopt.torch.trainer import programs
from mocks import preload
from models import Regression, regression_batches
from reference import adamw, assert_same_training, loss_of, snapshot, step_in_pytorch

STAGES = {"split_spec": {"layers.2": "beginning"}}
PLANS = {
    "dp": {"mesh": {"dp": 2}, "micro_batch_size": 2, "clip_grad_norm": 0.5},
    "zero": {"mesh": {"dp": 2, "mp": 2}, "dp_config": {"sharding_level": 3, "offload": True}},
    "stages": {
        "mesh": {"pp": 2},
        "micro_batches": 4,
        "pp_config": STAGES | {"schedule": "zbh1"},
        "recompute": ["layers.0"],
    },
    "interleaved": {
        "mesh": {"pp": 2},
        "micro_batches": 4,
        "pp_config": {"split_spec": "layers", "schedule": "interleaved", "chunks_per_stage": 2},
    },
    "auto": {"auto": {"devices": 2}},
}


def deep(*between):
    return Regression(nn.Linear(6, 8), *between, nn.Tanh(), nn.Linear(8, 8), nn.Linear(8, 3))


def batch_of(rows):
    return regression_batches(rows, steps=1)[0]


@pytest.mark.parametrize("name", PLANS)
def test_steps_of_many_shapes_are_one_training(name, tmp_path):
    model, plan = deep(), PLANS[name]
    twin, start = copy.deepcopy(model), snapshot(model)
    optimizers = adamw(model), adamw(twin)
    with distopt.parallelize(model, optimizers[0], batch_of(8), **plan) as trainer:
        for rows in (3, 8, 12, 3):
            batch, other = batch_of(rows), batch_of(5)
            expected = step_in_pytorch(twin, optimizers[1], batch, plan.get("clip_grad_norm"))
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
            assert trainer.evaluate(**other) == pytest.approx(twin(**other).item(), rel=1e-5)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] *= 2
        assert trainer.steps == 4
        assert_same_training(trainer.state_dict(), twin.state_dict(), start)

        trainer.save(tmp_path / "saved")
        losses = [trainer.step(**batch), trainer.evaluate(**other)]
        trainer.load(tmp_path / "saved")
        assert [trainer.step(**batch), trainer.evaluate(**other)] == losses


def test_evaluation_is_in_eval_mode():
    model, batch = deep(nn.BatchNorm1d(8), nn.Dropout(0.5)), batch_of(6)
    with distopt.parallelize(model, adamw(model), batch, mesh={"dp": 2}) as trainer:
        trainer.step(**batch)
        loss = trainer.evaluate(**batch)
        assert all(module.training for module in model.modules())
    assert loss == pytest.approx(loss_of(model.eval(), batch).item(), rel=1e-5)


@pytest.mark.parametrize("precision", ["f32", "bf16", "f16"])
def test_evaluation_leaves_no_trace(precision):
    model, batches = deep(nn.Dropout(0.5)), [batch_of(rows) for rows in (6, 4, 6)]
    plan = {"mesh": {"dp": 2}, "precision": precision, "dp_config": {"sharding_level": 1}}
    plain, evaluated = (
        distopt.parallelize(each, adamw(each), batches[0], seed=0, **plan)
        for each in (model, copy.deepcopy(model))
    )
    for batch in batches:
        assert evaluated.step(**batch) == plain.step(**batch)
        twin = copy.deepcopy(model).eval()
        assert evaluated.evaluate(**batch) == pytest.approx(twin(**batch).item(), rel=0.02)
    torch.testing.assert_close(evaluated.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_a_shape_is_compiled_once(monkeypatch):
    started, session = [], programs.Session
    monkeypatch.setattr(programs, "Session", lambda *all: started.append(1) or session(*all))
    model = deep()
    with distopt.parallelize(model, adamw(model), batch_of(6), mesh={"dp": 2}) as trainer:
        trainer.prepare(batch_of(4))
        assert len(started) == 2
        for rows in (4, 6, 2, 4, 2):
            trainer.step(**batch_of(rows))
    assert len(started) == 3


def test_a_larger_batch_gets_the_micro_batches_that_were_asked_for():
    with distopt.parallelize(deep(), None, batch_of(2), mesh={"dp": 2}, micro_batches=2) as trainer:
        assert trainer.report["plan"]["micro_batches"] == 1
        trainer.step(**batch_of(8))
        assert trainer.report["plan"]["micro_batches"] == 2


@needs_cuda
def test_on_gpus(monkeypatch, tmp_path):
    preload(monkeypatch)
    monkeypatch.setenv("PYTHONPATH", python_path())
    script = ROOT / "test/python/cluster/processes.py"
    subprocess.run([sys.executable, script, "changes_shapes_on_gpus", tmp_path], check=True)

"""Python resumes from checkpoints that lack its attachment: from 0.1.0 and from `dist-run`."""

import copy
import json
import warnings

import pytest
import torch
from safetensors.torch import save_file
from torch.optim import lr_scheduler

import distopt
from commands import ToolError, run
from models import Regression, regression_batches
from reference import adamw, assert_same_training, snapshot, step_in_pytorch

SCHEDULES = {
    "cosine": lambda x: lr_scheduler.CosineAnnealingLR(x, 6),
    "steps": lambda x: lr_scheduler.StepLR(x, 2, 0.1),
    "warm_up": lambda x: lr_scheduler.LambdaLR(x, lambda step: step / 6),
    "one_cycle": lambda x: lr_scheduler.OneCycleLR(x, 0.05, total_steps=10),
    "sequence": lambda x: lr_scheduler.SequentialLR(
        x, [lr_scheduler.LinearLR(x, 0.1, total_iters=2), lr_scheduler.ExponentialLR(x, 0.5)], [2]
    ),
    "chain": lambda x: lr_scheduler.ChainedScheduler(
        [lr_scheduler.ExponentialLR(x, 0.8), lr_scheduler.StepLR(x, 1, 0.5)]
    ),
}


def rewrite_in_format_1(folder):
    index = json.loads((folder / "index.json").read_text())
    tensors = {
        name: {key: entry[key] for key in ("role", "dtype", "shape", "blocks")}
        for name, entry in index["tensors"].items()
    }
    head = {"format": index["format"], "format_version": 1, "step": index["step"]}
    (folder / "index.json").write_text(json.dumps(head | {"tensors": tensors}))


class Job:
    def __init__(self, batch, schedule=None):
        self.batch, self.model = batch, Regression()
        self.optimizer = adamw(self.model)
        self.scheduler = schedule and schedule(self.optimizer)
        self.trainer = distopt.parallelize(self.model, self.optimizer, batch, mesh={})

    def train(self, steps):
        for _ in range(steps):
            self.trainer.step(**self.batch)
            self.scheduler.step()
        return self.trainer.state_dict()

    @property
    def rate(self):
        return self.optimizer.param_groups[0]["lr"]


class TestFormat1:
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.folder, self.batch = tmp_path / "run", regression_batches()[0]

    def interrupt(self, schedule):
        """Saves as 0.1.0 did after three steps, and returns a new job."""
        unbroken = Job(self.batch, schedule)
        unbroken.train(3)
        unbroken.trainer.save(self.folder)
        rewrite_in_format_1(self.folder)
        self.beside = copy.deepcopy(unbroken.scheduler.state_dict())
        self.expected = unbroken.train(2)
        return Job(self.batch, schedule)

    def assert_goes_on(self, job):
        torch.testing.assert_close(job.train(2), self.expected, rtol=0, atol=0)

    @pytest.mark.parametrize("name", SCHEDULES)
    def test_a_scheduler_that_was_saved_beside_it_gives_the_settings(self, name):
        job = self.interrupt(SCHEDULES[name])
        job.trainer.load(self.folder)
        job.scheduler.load_state_dict(self.beside)
        assert job.rate == self.beside["_last_lr"][0]
        self.assert_goes_on(job)

    def test_the_scheduler_may_be_loaded_first(self):
        job = self.interrupt(SCHEDULES["cosine"])
        job.scheduler.load_state_dict(self.beside)
        job.trainer.load(self.folder)
        self.assert_goes_on(job)

    def test_the_scheduler_may_be_built_afterwards(self):
        self.interrupt(SCHEDULES["warm_up"])
        job = Job(self.batch)
        job.trainer.load(self.folder)
        job.scheduler = SCHEDULES["warm_up"](job.optimizer)
        job.scheduler.load_state_dict(self.beside)
        self.assert_goes_on(job)

    def test_the_scheduler_may_be_wound_forward(self):
        job = self.interrupt(SCHEDULES["cosine"])
        job.trainer.load(self.folder)
        with warnings.catch_warnings(action="ignore"):
            for _ in range(3):
                job.scheduler.step()
        self.assert_goes_on(job)

    def test_a_copy_in_the_new_format_still_takes_its_schedulers_rate(self):
        job, converter = self.interrupt(SCHEDULES["cosine"]), Job(self.batch)
        converter.trainer.load(self.folder)
        converter.trainer.save(self.folder)
        job.trainer.load(self.folder)
        job.scheduler.load_state_dict(self.beside)
        self.assert_goes_on(job)

    def test_a_rate_that_the_script_sets_stays(self):
        job = self.interrupt(SCHEDULES["cosine"])
        job.trainer.load(self.folder)
        job.optimizer.param_groups[0]["lr"] = 0.5
        job.scheduler.load_state_dict(self.beside)
        assert job.rate == 0.5

    def test_schedulers_that_disagree_are_refused(self):
        job = self.interrupt(SCHEDULES["cosine"])
        other = lr_scheduler.ExponentialLR(job.optimizer, 0.5)
        job.trainer.load(self.folder)
        job.scheduler.load_state_dict(self.beside)
        other.load_state_dict(other.state_dict() | {"last_epoch": 3, "_last_lr": [1e-4]})
        with pytest.raises(distopt.Error, match="CosineAnnealingLR and ExponentialLR"):
            job.train(1)
        job.optimizer.param_groups[0]["lr"] = job.scheduler.get_last_lr()[0]
        self.assert_goes_on(job)


class TestDistRun:
    @pytest.fixture(autouse=True)
    def _files(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        self.model, self.batch = Regression(), regression_batches()[0]
        distopt.export(self.model, self.batch, "model")
        save_file(self.model.state_dict() | self.batch, "inputs")
        groups = [{"params": "layers.0", "lr": 0.002, "betas": [0.5, 0.9]}, {"lr": 0.03}]
        plan = {"mesh": {}, "optimizer": {"type": "adamw", "eps": 1e-3, "groups": groups}}
        (tmp_path / "plan").write_text(json.dumps(plan))

    def dist_run(self, options):
        run("dist-run", "model", "--plan", "plan", "--inputs", "inputs", *options.split())

    def optimizer_of(self, model, first=(), last=()):
        groups = [
            dict(last, params=model.layers[2].parameters()),
            dict(first, params=model.layers[0].parameters()),
        ]
        return torch.optim.AdamW(groups, eps=1e-3)

    def test_the_optimizer_gets_its_settings(self):
        self.dist_run("--steps 2 --save run")
        model, twin, start = Regression(), self.model, snapshot(self.model)
        with distopt.parallelize(model, self.optimizer_of(model), self.batch, mesh={}) as trainer:
            trainer.load("run")
            trainer.step(**self.batch)
        optimizer = self.optimizer_of(twin, {"lr": 0.002, "betas": (0.5, 0.9)}, {"lr": 0.03})
        for _ in range(3):
            step_in_pytorch(twin, optimizer, self.batch)
        assert_same_training(model.state_dict(), twin.state_dict(), start)
        with pytest.raises(distopt.Error, match="were grouped otherwise"):
            Job(self.batch).trainer.load("run")

    def test_it_keeps_a_checkpoint_that_python_wrote(self):
        trainer = Job(self.batch).trainer
        trainer.step(**self.batch)
        trainer.save("run", extra="mine")
        with pytest.raises(ToolError, match="has an attachment"):
            self.dist_run(f"--steps {10**12} --resume run --save run")
        self.dist_run("--steps 2 --resume run --save other")
        assert trainer.load("run") == "mine"
        self.dist_run("--steps 2 --resume run --save run --overwrite")

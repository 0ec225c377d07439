"""A save with `wait=False` holds the state at its call, and its failure is never lost."""

import os
import subprocess
import sys
import time

import pytest
import torch
from torch import nn

import distopt
from commands import python_path
from disks import full_disk
from models import Regression, regression_batches
from reference import adamw

BATCH = regression_batches()[0]


def start(width=1000):
    layers = (nn.Linear(6, width), nn.Linear(width, width), nn.Linear(width, 3))
    model = Regression(*layers)
    plan = {"mesh": {"dp": 2}, "dp_config": {"sharding_level": 1}}
    trainer = distopt.parallelize(model, adamw(model), BATCH, **plan)
    trainer.step(**BATCH)
    return model, trainer


def step_in(folder):
    return distopt.runtime.native.describe_checkpoint(folder)[0]["step"]


def test_later_steps_and_edits_do_not_reach_the_save(tmp_path):
    model, trainer = start()
    with trainer:
        saved, extra = trainer.state_dict(), {"epoch": 1}
        trainer.save(tmp_path, extra=extra, wait=False)
        extra["epoch"] = 2
        losses = [trainer.step(**BATCH) for _ in range(3)]
        # A new tensor moves the run to another session.
        model.register_buffer("new", torch.ones(1))
        trainer.step(**BATCH)
        del model.new
        assert trainer.load(tmp_path) == {"epoch": 1}
        torch.testing.assert_close(trainer.state_dict(), saved, rtol=0, atol=0)
        assert (trainer.steps, trainer.rows_done) == (1, 6)
        assert [trainer.step(**BATCH) for _ in range(3)] == losses


def test_saves_that_take_turns_with_their_memory_each_hold_their_own_step(tmp_path):
    (_, trainer), (_, unsaved), states = start(), start(), []
    with trainer, unsaved:
        trainer.save(tmp_path / "start")
        unsaved.load(tmp_path / "start")
        for number in range(4):
            states.append(unsaved.state_dict())
            trainer.save(tmp_path / str(number), wait=False)
            assert trainer.step(**BATCH) == unsaved.step(**BATCH)
        for number, state in enumerate(states):
            trainer.load(tmp_path / str(number))
            torch.testing.assert_close(trainer.state_dict(), state, rtol=0, atol=0)


def test_it_commits_by_itself_and_the_next_save_and_close_wait(tmp_path):
    _, trainer = start()
    with trainer:
        trainer.save(tmp_path, wait=False)
        deadline = time.monotonic() + 180
        while not (tmp_path / "index.json").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        for _ in range(3):
            trainer.step(**BATCH)
            trainer.save(tmp_path, wait=False)
    assert step_in(tmp_path) == 4
    assert len(list(tmp_path.iterdir())) == 4


def test_each_call_that_waits_raises_a_failure_once(tmp_path):
    model, trainer = start()
    trainer.save(tmp_path)
    files = set(tmp_path.iterdir())
    trainer.step(**BATCH)
    calls = (lambda: trainer.save(tmp_path / "other"), lambda: trainer.load(tmp_path))
    for call in (trainer.wait_for_save, *calls, trainer.close):
        with full_disk(100_000):
            trainer.save(tmp_path, wait=False)
            with pytest.raises(distopt.Error, match=r"too large\nnote: .* in the background"):
                call()
        assert (set(tmp_path.iterdir()), step_in(tmp_path)) == (files, 1)
    assert model(**BATCH).isfinite()


def test_it_keeps_what_a_plain_save_keeps(tmp_path):
    (model, trainer), (_, other) = start(8), start(8)
    with trainer, other:
        trainer.save(tmp_path, wait=False)
        with pytest.raises(distopt.Error, match="another run's checkpoint"):
            other.save(tmp_path, wait=False)
        model.layers[0].bias.data.fill_(torch.nan)
        trainer.save(tmp_path, wait=False)
        with pytest.raises(distopt.Error, match="the run has diverged"):
            trainer.wait_for_save()


def test_the_exit_waits_and_reports_a_failure(tmp_path):
    done = subprocess.run(
        [sys.executable, __file__, tmp_path],
        env=os.environ | {"PYTHONPATH": python_path()},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "the run has diverged" in done.stderr
    assert done.returncode == 1
    assert step_in(tmp_path) == 1


if __name__ == "__main__":
    last_model, dropped = start()
    dropped.save(sys.argv[1], wait=False)
    last_model.layers[0].bias.data.fill_(torch.nan)
    dropped.save(sys.argv[1], wait=False)
    del dropped, last_model

"""`dist-run` with data files and checkpoints, killed and started again."""

import json
import random
import signal
import subprocess
import time

import pytest
import torch
from safetensors.torch import load_file, save_file

import distopt
from commands import ROOT, ToolError, run
from launching import DIST_RUN, dist_run, needs_mpi, wait_until
from models import Regression, regression_batches
from reference import step_in_pytorch


def step_of(folder):
    index = folder / "index.json"
    return json.loads(index.read_text())["step"] if index.exists() else 0


def was_cut_short(folder):
    """Whether there are files of a save that was not committed."""
    index = (folder / "index.json").read_text()
    return any(path.name not in index + "index.json.lock" for path in folder.iterdir())


def wait_for_a_moment_in_a_save(folder, chance):
    """Lets one more save end, and then waits for a random time into the next."""
    step = step_of(folder)
    wait_until(lambda: step_of(folder) > step)
    started = time.monotonic()
    wait_until(lambda: was_cut_short(folder))
    time.sleep(chance.random() ** 3 * max(time.monotonic() - started, 0.005))


def test_saves_that_are_killed_at_random_lose_nothing(example, tmp_path):
    folder, chance = tmp_path / "saved", random.Random(0)
    job = [example.bundle(dp=2, mp=2), "--data", example.data]
    saving = ["--save", folder, "--resume", folder, "--save-every", 1]
    kills_in_a_save = 0
    while kills_in_a_save < 15:
        command = [DIST_RUN, *job, *saving, "--steps", 10**9]
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
            try:
                wait_for_a_moment_in_a_save(folder, chance)
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL
        kills_in_a_save += was_cut_short(folder)

    ending = ["--steps", step_of(folder) + 2, "--outputs"]
    assert "resumed after step" in run("dist-run", *job, *saving, *ending, tmp_path / "resumed")
    run("dist-run", *job, *ending, tmp_path / "straight")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "straight").read_bytes()
    assert not was_cut_short(folder)
    assert "no step is left" in run("dist-run", *job, *saving, *ending[:2])


@needs_mpi
def test_a_job_that_loses_ranks_while_it_saves_resumes_bit_for_bit(example, tmp_path):
    folder, chance = tmp_path / "saved", random.Random(1)
    job = [example.bundle(pp=2, mp=2), "--data", example.data]
    saving = ["--save", folder, "--resume", folder, "--save-every", 1]
    for victim in (0, 3, 1):
        with dist_run(tmp_path, 4, *job, *saving, "--steps", 10**9) as running:
            wait_for_a_moment_in_a_save(folder, chance)
            running.send(victim, signal.SIGKILL)
            running.fail()

    ending = ["--steps", step_of(folder) + 2, "--outputs"]
    for options in ([*saving, *ending, tmp_path / "resumed"], [*ending, tmp_path / "straight"]):
        with dist_run(tmp_path, 4, *job, *options) as running:
            running.succeed()
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "straight").read_bytes()


@needs_mpi
def test_processes_share_out_the_moments_of_frozen_layers(tmp_path):
    def program(**optimizer):
        plan = {"mesh": {"dp": 2}, "dp_config": {"sharding_level": 3}}
        (tmp_path / "plan").write_text(
            json.dumps(plan | {"optimizer": {"type": "adam"} | optimizer})
        )
        return [ROOT / "test/compatibility/model.mlir", "--plan", tmp_path / "plan"]

    def moments(folder):
        tensors = json.loads((folder / "index.json").read_text())["tensors"]
        name = "optimizer.state.up.weight.exp_avg"
        return [load_file(folder / shard["file"])[name] for shard in tensors[name]["blocks"]]

    folder = tmp_path / "saved"
    run("dist-run", *program(), "--save", folder)
    before = [shard.clone() for shard in moments(folder)]
    frozen = program(groups=[{"params": "down.weight"}])
    with dist_run(tmp_path, 2, *frozen, "--resume", folder, "--save", folder, "--steps", 2) as job:
        job.succeed()
    assert len(before) == 2
    torch.testing.assert_close(moments(folder), before, rtol=0, atol=0)


class TestData:
    @pytest.fixture
    def job(self, tmp_path):
        self.model = Regression()
        self.rows = regression_batches(rows=14)[0]
        distopt.export(self.model, regression_batches(rows=6)[0], tmp_path / "model.mlir")
        save_file(self.model.state_dict(), tmp_path / "weights")
        save_file(self.rows, tmp_path / "data")
        plan = {"mesh": {"dp": 4}, "optimizer": {"type": "sgd", "lr": 0.1}}
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        files = ["--inputs", tmp_path / "weights", "--data", tmp_path / "data"]
        return ["dist-run", tmp_path / "model.mlir", "--plan", tmp_path / "plan.json", *files]

    def test_steps_take_successive_rows_round_the_file(self, job, tmp_path):
        optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        for step in range(5):
            rows = torch.arange(6 * step, 6 * step + 6) % 14
            step_in_pytorch(self.model, optimizer, {k: v[rows] for k, v in self.rows.items()})
        expected = self.model.state_dict()
        save_file(expected, tmp_path / "expected")
        checked = [*job, "--expect", tmp_path / "expected", "--save", tmp_path / "saved"]
        assert "all 4 tensors are right" in run(*checked, "--steps", 5)
        run("dist-export", tmp_path / "saved", "-o", tmp_path / "model.safetensors")
        torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), dict(expected))
        with pytest.raises(ToolError, match=r"differs from that of .*expected at \["):
            run(*checked, "--steps", 4, "--overwrite")

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"y": None}, 'it has no tensor "y"'),
            ({"y": torch.zeros(13, 3)}, '"x" and "y" have different numbers of batches'),
            ({"y": torch.zeros(14, 4)}, r"needs F32\[6, 3\], or that with more rows"),
            ({"y": torch.zeros(5, 3)}, "or that with more rows"),
            ({"layers.0.bias": torch.zeros(10)}, "is not an input"),
            ({"z": torch.zeros(14)}, 'the program has no tensor "z"'),
        ],
    )
    def test_a_file_that_does_not_fit_is_refused(self, job, change, message, tmp_path):
        tensors = {name: value for name, value in (self.rows | change).items() if value is not None}
        save_file(tensors, tmp_path / "data")
        with pytest.raises(ToolError, match=message):
            run(*job)

    def test_a_missing_checkpoint_is_no_fresh_start(self, job, tmp_path):
        with pytest.raises(ToolError, match="there is no such checkpoint folder"):
            run(*job, "--resume", tmp_path / "mistyped", "--save", tmp_path / "saved")

"""Two jobs save to one folder at once, on a file system whose locks do not keep them apart."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from commands import BUILD, ROOT, run

KEPT = ROOT / "test/compatibility"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Returns the mock, a bundle, its checkpoint of step 1, and its weights after steps 2 and 3."""
    folder = tmp_path_factory.mktemp("without_locks")
    source = Path(__file__).with_name("mock_file_system.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "mock", "-ldl"], check=True)
    (folder / "plan").write_text(json.dumps({"mesh": {"dp": 2}, "optimizer": {"type": "adam"}}))
    run("dist-compile", KEPT / "model.mlir", "--plan", folder / "plan", "-o", folder / "bundle")
    for steps in (1, 2, 3):
        run("dist-run", folder / "bundle", "--steps", steps, "--save", folder / f"step{steps}")
        run("dist-export", folder / f"step{steps}", "-o", folder / f"weights{steps}")
    return folder


class Folder:
    def __init__(self, files, path, locks):
        self.files, self.path, self.locks = files, path, locks
        shutil.copytree(files / "step1", path)

    @contextlib.contextmanager
    def job(self, steps, stop="never"):
        """Yields a job that has stopped or ended."""
        options = ["--resume", self.path, "--save", self.path, "--steps", str(steps)]
        mock = {"LD_PRELOAD": self.files / "mock", "MOCK_LOCKS": self.locks, "MOCK_STOP": str(stop)}
        with subprocess.Popen(
            [BUILD / "bin/dist-run", self.files / "bundle", *options],
            env=os.environ | mock | {"MOCK_FOLDER": self.path},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                yield process
            finally:
                process.kill()

    @property
    def step(self):
        return json.loads((self.path / "index.json").read_text())["step"]

    def assert_holds_only(self, step):
        exported = self.path.with_suffix(".safetensors")
        run("dist-export", self.path, "-o", exported)
        assert exported.read_bytes() == (self.files / f"weights{step}").read_bytes()
        assert len([*self.path.iterdir()]) == len([*(self.files / f"step{step}").iterdir()])


def finish(process):
    """Returns the job's error, if it has one."""
    process.send_signal(signal.SIGCONT)
    error = process.communicate(timeout=60)[1]
    assert process.returncode == bool(error), error
    return error


@pytest.mark.parametrize(("locks", "second_stop"), [("none", "never"), ("local", "commit")])
def test_one_of_two_saves_commits_wherever_they_meet(files, tmp_path, locks, second_stop):
    for moment in itertools.count(1):
        folder = Folder(files, tmp_path / str(moment), locks)
        with folder.job(2, stop=moment) as first:
            if first.poll() is not None:
                break
            has_committed = folder.step == 2
            with folder.job(3, stop=second_stop) as second:
                errors = {2: finish(first), 3: finish(second)}
        saved = [step for step, error in errors.items() if not error]
        assert len(saved) == (2 if has_committed else 1)
        assert re.search("^$|another job has begun|would lose that work", "".join(errors.values()))
        folder.assert_holds_only(saved[-1])
    assert moment > 8


def test_a_job_that_is_killed_in_its_save_blocks_nothing(files, tmp_path):
    folder = Folder(files, tmp_path / "run", "none")
    with folder.job(2, stop="commit") as killed:
        assert killed.poll() is None
    with folder.job(3) as job:
        assert not finish(job)
    folder.assert_holds_only(3)

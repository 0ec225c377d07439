"""Starts jobs of several processes under mpirun."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from commands import BUILD, ROOT, python_path

DIST_RUN = BUILD / "bin" / "dist-run"
LAUNCH = ROOT / "test" / "mpi" / "launch.sh"
PATIENCE = 180

needs_mpi = pytest.mark.skipif(
    not (BUILD / "lib" / "libdistopt-mpi.so").exists() or not shutil.which("mpirun"),
    reason="built without MPI",
)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Job:
    """Each rank notes its process id, and has a file of its own for its errors."""

    def __init__(self, folder, ranks, *command, transport="vader"):
        self.ranks = ranks
        self.folder = folder / f"job{len(list(folder.glob('job*')))}"
        self.folder.mkdir()
        wrapper = 'own=$0/$OMPI_COMM_WORLD_RANK; echo $$ > "$own.pid"; exec "$@" 2> "$own.errors"'
        with (self.folder / "output").open("w") as output:
            self.launcher = subprocess.Popen(
                [
                    LAUNCH,
                    transport,
                    str(ranks),
                    "sh",
                    "-c",
                    wrapper,
                    self.folder,
                    *map(str, command),
                ],
                env=os.environ | {"PYTHONPATH": python_path()},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.launcher.kill()
        self.launcher.wait()
        for rank in range(self.ranks):
            with contextlib.suppress(OSError):
                if str(self.folder.parent) in Path(f"/proc/{self.pid(rank)}/cmdline").read_text():
                    self.send(rank, signal.SIGKILL)

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def pid(self, rank):
        return int((self.folder / f"{rank}.pid").read_text())

    def errors(self, rank):
        return (self.folder / f"{rank}.errors").read_text()

    def send(self, rank, number):
        os.kill(self.pid(rank), number)

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.launcher.poll() is not None)
        assert text in self.output, self.errors(0)

    def end(self):
        """Waits until no process is left, and returns the launcher's exit status."""
        status = self.launcher.wait(PATIENCE)
        wait_until(lambda: not any(is_alive(self.pid(rank)) for rank in range(self.ranks)))
        return status

    def succeed(self):
        assert self.end() == 0, self.output + "".join(map(self.errors, range(self.ranks)))
        return self.output

    def fail(self):
        assert self.end() != 0
        return [self.errors(rank) for rank in range(self.ranks)]


def dist_run(folder, ranks, *arguments, transport="vader"):
    return Job(folder, ranks, DIST_RUN, *arguments, "--backend", "mpi", transport=transport)


def python(folder, ranks, function):
    """Calls a function of `processes.py` with the folder, in each process."""
    script = Path(__file__).with_name("processes.py")
    return Job(folder, ranks, sys.executable, script, function, folder)


def torchrun(folder, ranks, function):
    return torchrun_script(ranks, Path(__file__).with_name("processes.py"), function, folder)


def torchrun_script(ranks, *script):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    return subprocess.run(
        [*launcher, "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", *script],
        env=os.environ | {"PYTHONPATH": python_path(), "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )

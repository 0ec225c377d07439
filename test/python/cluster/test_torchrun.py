"""Jobs that torchrun starts, whose ranks talk through gloo."""

import os
import subprocess
import sys
from pathlib import Path

from commands import python_path
from launching import PATIENCE


def torchrun(folder, ranks, function):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    script = Path(__file__).with_name("processes.py")
    return subprocess.run(
        [
            *launcher,
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={ranks}",
            script,
            function,
            folder,
        ],
        env=os.environ | {"PYTHONPATH": python_path(), "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def test_training_beside_the_hosts_process_group(tmp_path):
    done = torchrun(tmp_path, 4, "joins_the_hosts_job")
    assert done.returncode == 0, done.stderr


def test_a_stalled_rank_is_named(tmp_path):
    done = torchrun(tmp_path, 2, "stalls_on_one_rank")
    assert done.returncode != 0
    assert "rank 0 stops: error: no answer from rank 1" in done.stderr

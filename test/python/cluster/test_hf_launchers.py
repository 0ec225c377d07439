"""`distopt.hf.Trainer` in two processes, against the original in one."""

import json
import socket
import sys

import pytest
import transformers

import hf_script
from hugging_face import assert_same_logs, logs_of
from launching import Job, needs_mpi, torchrun_script
from reference import assert_same_training


def with_torchrun(folder, monkeypatch):
    done = torchrun_script(2, hf_script.__file__, folder)
    assert done.returncode == 0, done.stderr


def with_mpirun(folder, monkeypatch):
    """Accelerate starts a process group of its own, by default on a fixed port."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("MASTER_PORT", str(server.getsockname()[1]))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with Job(folder, 2, sys.executable, hf_script.__file__, folder) as job:
        job.succeed()


# The loader forks its worker, in a process in which another test may have started JAX.
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("launch", [with_torchrun, pytest.param(with_mpirun, marks=needs_mpi)])
def test_the_logs_and_the_saved_weights_are_the_originals(launch, tmp_path, monkeypatch):
    launch(tmp_path, monkeypatch)
    original = hf_script.train(transformers.Trainer, tmp_path / "original", 4)
    for rank in range(2):
        logs = json.loads((tmp_path / f"logs{rank}.json").read_text())
        assert_same_logs(logs, logs_of(original))
    folders = (tmp_path, tmp_path / "original", tmp_path / "checkpoint-2")
    states = (transformers.LlamaForCausalLM.from_pretrained(x).state_dict() for x in folders)
    assert_same_training(*states)

"""Hugging Face's folders and background saves, with a process for each rank."""

import json

import pytest

from launching import needs_mpi, python, torchrun
from mixtures import mixture


def under_mpirun(folder):
    with python(folder, 2, "uses_files") as job:
        job.succeed()


def under_torchrun(folder):
    done = torchrun(folder, 2, "uses_files_by_gloo")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("launch", [pytest.param(under_mpirun, marks=needs_mpi), under_torchrun])
def test_files(launch, tmp_path):
    model = mixture(num_hidden_layers=1, pad_token_id=40)
    model.save_pretrained(tmp_path / "published", max_shard_size="8KB")
    launch(tmp_path)
    assert json.loads((tmp_path / "run" / "index.json").read_text())["step"] == 3
    assert len(list((tmp_path / "run").iterdir())) == 4

"""Jobs that torchrun starts, whose ranks talk through gloo."""

from launching import torchrun


def test_training_beside_the_hosts_process_group(tmp_path):
    done = torchrun(tmp_path, 4, "joins_the_hosts_job")
    assert done.returncode == 0, done.stderr


def test_a_stalled_rank_is_named(tmp_path):
    done = torchrun(tmp_path, 2, "stalls_on_one_rank")
    assert done.returncode != 0
    assert "rank 0 stops: error: no answer from rank 1" in done.stderr

"""`distopt.Topology`, through the C API."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import distopt


@pytest.fixture
def topology():
    return distopt.Topology(mesh={"dp": 2, "pp": 2, "mp": 2}, seed=7)


def test_it_needs_neither_pytorch_nor_the_keys_of_compiling():
    script = """
import sys, distopt
print(distopt.Topology(mesh={"pp": 2, "mp": 2}).groups("pp"), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"[[0, 2], [1, 3]] False\n"


def test_keywords_replace_a_files_keys(tmp_path):
    path = tmp_path / "plan.json"
    path.write_text(json.dumps({"mesh": {"dp": 2, "pp": 3}, "order": ["dp", "pp"]}))
    assert list(distopt.Topology(path).axes.items())[:2] == [("dp", 2), ("pp", 3)]
    assert (
        repr(distopt.Topology(path, order=None))
        == "<Topology pp=3 dp=2 sharding=1 ep=1 sep=1 mp=1>"
    )


def test_coordinates_groups_and_nodes(topology):
    assert topology.world_size == 8
    at = topology.coordinates(5)
    assert at == {"dp": 1, "pp": 0, "sharding": 0, "ep": 0, "sep": 0, "mp": 1}
    assert topology.rank_at(**at) == topology.rank_at(mp=1, dp=1) == 5
    assert topology.group(5, "pp") == [5, 7]
    assert topology.group(np.int64(5), "mp", "dp") == [0, 4, 1, 5]
    assert topology.groups("dp", "mp") == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert topology.groups("ep") == topology.groups() == [[rank] for rank in range(8)]
    assert (topology.node(5, ranks_per_node=3), topology.local_rank(5, 3)) == (1, 2)


def test_rows_are_sharded_by_dp_and_then_by_sharding():
    topology = distopt.Topology(mesh={"dp": 2, "sharding": 2}, order=["sharding", "dp"])
    assert topology.data_world_size == 4
    assert [topology.data_rank(rank) for rank in range(4)] == [0, 2, 1, 3]
    assert [list(topology.rows(rank, 6)) for rank in range(4)] == [[0, 1], [3, 4], [2], [5]]
    assert [list(topology.rows(rank, 1)) for rank in range(4)] == [[0], [], [], []]


def test_seeds_are_shared_by_the_right_ranks(topology):
    def first_with_the_same(seed_of):
        seeds = [seed_of(rank) for rank in range(8)]
        for seed in seeds:
            np.random.seed(seed)
            assert torch.manual_seed(seed).initial_seed() == seed
        return [seeds.index(seed) for seed in seeds]

    assert first_with_the_same(topology.global_seed) == [0, 0, 2, 2, 4, 4, 6, 6]
    assert first_with_the_same(topology.local_seed) == [0, 1, 2, 3, 4, 5, 6, 7]
    assert first_with_the_same(topology.data_seed) == [0, 0, 0, 0, 4, 4, 4, 4]


def test_a_large_cluster_is_numbered_as_an_array_is():
    topology = distopt.Topology(mesh={"dp": 128, "pp": 16, "mp": 8})
    ranks = np.arange(16384).reshape(128, 16, 8)
    assert topology.groups("dp") == ranks.transpose(1, 2, 0).reshape(-1, 128).tolist()
    assert len({topology.local_seed(rank) for rank in range(16384)}) == 16384


def test_it_can_be_sent_to_a_worker(topology):
    assert pickle.loads(pickle.dumps(topology)).data_seed(5) == topology.data_seed(5)


def test_a_pickle_of_version_0_1_0_loads():
    pickled = (
        b"\x80\x02cdistopt.topology\nTopology\nq\x00)\x81q\x01X&\x00\x00\x00"
        b'{"mesh": {"dp": 2}, "optimizer": null}q\x02X\x04\x00\x00\x00planq\x03\x86q\x04b.'
    )
    assert pickle.loads(pickled).axes["dp"] == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.coordinates(8), "no rank 8: the ranks are 0 to 7"),
        (lambda t: t.data_rank(-1), "no rank -1"),
        (lambda t: t.local_seed(2**64), "a rank is 18446744073709551616, which is out of range"),
        (lambda t: t.group("3", "dp"), "a rank must be an integer, not '3'"),
        (lambda t: t.groups("tp"), 'no axis "tp"\nnote: did you mean "mp"'),
        (lambda t: t.groups(["dp", "mp"]), "an axis must be a name"),
        (lambda t: t.rank_at(shard=0), 'did you mean "sharding"'),
        (lambda t: t.rank_at(dp=2), '"dp" has no coordinate 2'),
        (lambda t: t.rows(0, 2.5), "batch_size must be an integer"),
        (lambda t: t.node(0, 0), "a node needs at least 1 rank"),
        (lambda _: distopt.Topology(), 'needs a "mesh"'),
        (lambda _: distopt.Topology(mesh={"dp": 0}), "mesh.dp must be a whole number"),
    ],
)
def test_refusals(topology, call, message):
    with pytest.raises(distopt.Error, match=message):
        call(topology)

"""Buffers cross to PyTorch, NumPy and JAX, and back, through DLPack."""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pytest
import torch

import distopt
from commands import BUILD, python_path
from distopt.runtime.buffer import Buffer
from distopt.runtime.client import Client, Executable, Launch, Sources
from distopt.runtime.job import Job

pytestmark = pytest.mark.quick

MOCKS = BUILD / "test" / "mocks" / "libdistopt-mocks.so"

# The loss is the sum of `x @ w`, so a step takes the sum of the rows of `x` from `w`.
TRAINING = """
func.func @main(%w: tensor<2xf32> {dist.name = "w", dist.role = "parameter"},
                %x: tensor<4x2xf32> {dist.name = "x", dist.role = "input"})
    -> (tensor<f32> {dist.name = "loss"}) {
  %0 = nn.matmul "mk,k->m" %x, %w : (tensor<4x2xf32>, tensor<2xf32>) -> tensor<4xf32>
  %1 = nn.reduce sum %0 over [0] : tensor<4xf32> -> tensor<f32>
  return %1 : tensor<f32>
}"""
ROWS = np.arange(8, dtype="f").reshape(4, 2)


def load(program: str, backend: str = "cpu", **plan: object) -> Executable:
    client = Client(2, Launch(backend, "sm_90", 600, False), Job.of_backend(backend))
    return client.compile(Sources(program, "m", json.dumps({"mesh": {"dp": 2}, **plan}), "plan"))


def identity(element: str) -> Executable:
    tensor = f"tensor<4x2x{element}>"
    return load(f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}")


@pytest.fixture(scope="module")
def training() -> Executable:
    return load(TRAINING, optimizer={"type": "sgd", "lr": 1})


def train(executable: Executable, weight: Buffer) -> Buffer:
    others = [k for k, x in executable.tensors.items() if x["role"] in ("state", "setting")]
    arguments = {"w": weight, "x": executable.buffer("x", ROWS)}
    arguments |= {name: executable.buffer(name) for name in others}
    return executable.run(arguments, donate=["w"])["w"]


class OldProducer:
    """Speaks the protocol as it was before it had versions."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def __dlpack__(self, stream: object = None) -> object:
        return self.source.__dlpack__()

    def __dlpack_device__(self) -> object:
        return self.source.__dlpack_device__()


def test_any_producer_and_any_strides(training: Executable) -> None:
    for values in (
        ROWS,
        ROWS[::-1, ::-1],
        np.asfortranarray(ROWS),
        np.broadcast_to(ROWS[0], (4, 2)),
        np.arange(40.0).reshape(8, 5)[::2, 1:3],
        torch.arange(8.0).reshape(2, 4).T,
        jax.numpy.asarray(ROWS),
    ):
        assert np.array_equal(np.from_dlpack(training.buffer("x", values)), np.asarray(values))
    assert np.array_equal(np.from_dlpack(training.buffer("x", OldProducer(ROWS))), ROWS)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("i1", torch.bool), ("i8", torch.int8), ("i64", torch.int64), ("bf16", torch.bfloat16)],
)
def test_element_types_come_back(element: str, dtype: torch.dtype) -> None:
    executable, values = identity(element), torch.from_numpy(ROWS).to(dtype)
    result = executable.run({"arg0": executable.buffer("arg0", values)})["result0"]
    torch.testing.assert_close(torch.from_dlpack(result), values, rtol=0, atol=0)


def test_every_consumer_views_the_same_memory(training: Executable) -> None:
    shard = training.buffer("x", ROWS).shards()[1]
    assert (shard.rank, shard.ranges) == (1, [[range(2, 4)], [range(2)]])
    views: list[Any] = [
        torch.from_dlpack(shard),
        np.from_dlpack(shard),
        jax.dlpack.from_dlpack(shard),
    ]
    assert views[0].data_ptr() == views[1].ctypes.data == views[2].unsafe_buffer_pointer()
    assert np.from_dlpack(shard, copy=True).ctypes.data != views[1].ctypes.data
    del shard
    gc.collect()
    assert all(np.array_equal(view, ROWS[2:]) for view in views)


def test_a_view_keeps_its_values_through_a_step_in_place(training: Executable) -> None:
    weight = training.buffer("w", torch.tensor([20.0, 20.0]))
    view = torch.from_dlpack(weight.shards()[0])
    assert np.from_dlpack(train(training, weight)).tolist() == [8, 4]
    assert view.tolist() == [20, 20]
    with pytest.raises(distopt.Error, match="has been donated"):
        np.from_dlpack(weight)


def test_a_write_to_a_view_is_found(training: Executable) -> None:
    weight = training.buffer("w")
    torch.from_dlpack(weight.shards()[1]).add_(1)
    with pytest.raises(distopt.Error, match='shard of "w" was changed through a lent view'):
        train(training, weight)


def test_what_cannot_cross_is_refused(training: Executable) -> None:
    with pytest.raises(distopt.Error, match="a list has no __dlpack__"):
        training.buffer("w", [1.0, 2.0])
    with pytest.raises(distopt.Error, match=r"is F32\[2\], so it cannot take values of I64\[2\]"):
        training.buffer("w", np.arange(2))
    with pytest.raises(distopt.Error, match="cannot hold its element"):
        training.buffer("w", np.array([1e300, 0]))
    with pytest.raises(BufferError, match="export a shard instead"):
        np.from_dlpack(training.buffer("w"), copy=False)
    # The capsule is destroyed while NumPy's own error is pending.
    with pytest.raises((RuntimeError, BufferError), match="Unsupported dtype"):
        np.from_dlpack(identity("bf16").buffer("arg0"))


def lends_from_gpus() -> None:
    training = load(TRAINING, "cuda", optimizer={"type": "sgd", "lr": 1})
    weight = training.buffer("w", np.array([20.0, 20.0]))
    shard = weight.shards()[1]
    assert shard.__dlpack_device__() == (2, 1)
    capsule = shard.__dlpack__()
    assert np.from_dlpack(shard, device="cpu").tolist() == [20, 20]
    assert np.from_dlpack(train(training, training.buffer("w", shard))).tolist() == [8, 4]
    # This producer cannot copy to the host, so the runtime fetches from the GPU.
    assert np.from_dlpack(training.buffer("w", OldProducer(shard))).tolist() == [20, 20]
    assert np.from_dlpack(train(training, weight)).tolist() == [8, 4]
    del capsule


@pytest.mark.skipif(not MOCKS.exists(), reason="built without CUDA")
def test_shards_on_the_mocks_gpus() -> None:
    environment = os.environ | {"LD_PRELOAD": str(MOCKS), "PYTHONPATH": python_path()}
    subprocess.run([sys.executable, Path(__file__)], env=environment, check=True)


if __name__ == "__main__":
    lends_from_gpus()

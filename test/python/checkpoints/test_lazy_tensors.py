"""A box of a lazy tensor equals that box of PyTorch's result, and costs little more to read."""

import math
import random
from contextlib import ExitStack

import pytest
import torch
from safetensors.torch import load_file, save_file

from distopt.torch.pretrained import files
from distopt.torch.pretrained.lazy import LazyTensor, as_lazy
from distopt.torch.ranks import boxes

OPS = {
    "fused experts": lambda x: torch.cat([torch.stack([x[0], x[3]]), torch.stack([x[1], x[2]])], 1),
    "split experts": lambda x: x.chunk(2, 1)[1].contiguous().chunk(4)[2].squeeze(0),
    "rope": lambda x: x[1].view(1, 3, 2, 10).transpose(1, 2).reshape(6, 10),
    "interleaved": lambda x: x.reshape(4, 6, 5, 2).transpose(-1, -2).reshape(x.shape),
    "regrouped": lambda x: x.reshape(6, 1, 4, -1, 2),
    "flattened": lambda x: x.permute(2, 0, 1).flatten().unflatten(0, (-1, 15)),
    "uneven": lambda x: torch.cat(x.split([1, 0, 9], -1)[::-1], -1).double(),
    "strided": lambda x: x[:, 1::2, -7:].unsqueeze(-1).unbind(1)[1],
    "scalar": lambda x: x[-1, 2, 3],
    "with a real one": lambda x: torch.cat([x, x.new_zeros(2, 6, 10)]),
    "computed": lambda x: x[:, [0, 3]] * 2,
}


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_any_box(op):
    values, chooser = torch.randn(4, 6, 10), random.Random(0)
    lazy, expected = as_lazy(op(as_lazy(values))), op(values)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    for _ in range(40):
        box = tuple(range(*sorted(chooser.sample(range(size + 1), 2))) for size in lazy.shape)
        assert torch.equal(lazy.read(box), expected[boxes.index_of(box)])


def test_a_shard_of_fused_experts_reads_only_its_own_elements():
    counts = []

    def read(box):
        counts.append(math.prod(boxes.shape_of(box)))
        return torch.zeros(boxes.shape_of(box))

    fused = OPS["fused experts"](LazyTensor([4, 6, 10], torch.float32, read))
    assert not counts
    fused.read((range(1, 2), range(4, 9), range(5)))
    assert counts == [2 * 5, 3 * 5]


def test_files_equal_the_librarys_in_small_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(boxes, "_CHUNK_ELEMENTS", 7)
    monkeypatch.setattr(files, "_WINDOW_BYTES", 64)
    tensors = {
        "flags": torch.rand(3) > 0.5,
        "cube": torch.randn(5, 3, 9).bfloat16(),
        "rows": torch.randn(2, 11).double().T,
        "count": torch.tensor(7),
        "none": torch.zeros(0, 3),
    }
    files.write_safetensors(tensors, tmp_path / "ours", {"format": "pt"})
    torch.testing.assert_close(load_file(tmp_path / "ours"), tensors, rtol=0, atol=0)
    save_file({key: x.contiguous() for key, x in tensors.items()}, tmp_path / "theirs")
    with ExitStack() as closing:
        opened = files.open_tensors(tmp_path / "theirs", closing)
        assert all(torch.equal(opened[key], x) for key, x in tensors.items())
        part = opened["cube"].read((range(1, 5), range(2, 3), range(3, 8)))
    assert torch.equal(part, tensors["cube"][1:, 2:, 3:8])

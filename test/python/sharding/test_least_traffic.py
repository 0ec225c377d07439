"""Ops that only move elements, and changes of mesh: the values, at the fewest possible bytes.

Every element is its own number. So a rank must receive just the numbers that its shards of the
results have and its shards of the arguments lack.
"""

import itertools
import math
import random
from dataclasses import dataclass

import numpy as np
import pytest

from commands import needs_cuda
from evaluation import execute

FILL = -1


def tensor(shape):
    return f"tensor<{'x'.join([*map(str, shape), 'f32'])}>"


@dataclass
class Mesh:
    axes: dict
    ranks: list

    @classmethod
    def draw(cls, rng, sizes, ranks=None):
        ranks = ranks or range(math.prod(sizes))
        return cls(dict(zip(rng.sample("abcxyz", len(sizes)), sizes, strict=True)), list(ranks))

    def sharding(self, rng, rank):
        dims = [[] for _ in range(rank)]
        for axis in rng.sample(list(self.axes), len(self.axes)):
            if dims and rng.random() < 0.85:
                rng.choice(dims).append(axis)
        return Sharding(self, dims)

    def __str__(self):
        axes = [f"{name} = {size}" for name, size in self.axes.items()]
        return f"#dist.mesh<{', '.join([*axes, f'ranks {self.ranks}'])}>"


@dataclass
class Sharding:
    mesh: Mesh
    dims: list

    def held(self, array):
        """Returns, for each rank, the numbers in its shard."""
        positions = itertools.product(*map(range, self.mesh.axes.values()))
        held = {}
        for rank, position in zip(self.mesh.ranks, positions, strict=True):
            at, shard = dict(zip(self.mesh.axes, position, strict=True)), array
            for dim, axes in enumerate(self.dims):
                for axis in axes:
                    shard_size = -(-shard.shape[dim] // self.mesh.axes[axis])
                    indices = range(shard.shape[dim])[at[axis] * shard_size :][:shard_size]
                    shard = shard.take(indices, dim)
            held[rank] = set(shard.flat) - {FILL}
        return held

    def __str__(self):
        dims = ", ".join(f"{{{', '.join(axes)}}}" for axes in self.dims)
        return f"{{dist.sharding = #dist.sharding<{self.mesh}, [{dims}]>}}"


def slice_(rng, x):
    steps = [rng.choice([1, 1, 2, 3, -1, -2]) for _ in x.shape]
    starts = [rng.randrange(size) if rng.random() < 0.5 else 0 for size in x.shape]
    starts = [
        n - 1 - at if by < 0 else at for n, at, by in zip(x.shape, starts, steps, strict=True)
    ]
    result = x[tuple(slice(at, None, by) for at, by in zip(starts, steps, strict=True))]
    return [x], f"nn.slice %0 from {starts} by {steps} : {{0}} -> {{result}}", result


def pad(rng, x):
    steps = [rng.choice([1, 1, 2, -1, -2]) for _ in x.shape]
    lows = [rng.randrange(4) for _ in x.shape]
    spans = [(size - 1) * abs(by) + 1 for size, by in zip(x.shape, steps, strict=True)]
    result = np.full([a + b + rng.randrange(4) for a, b in zip(lows, spans, strict=True)], FILL)
    starts = [a + b - 1 if by < 0 else a for a, b, by in zip(lows, spans, steps, strict=True)]
    places = [at + by * np.arange(n) for at, by, n in zip(starts, steps, x.shape, strict=True)]
    result[np.ix_(*places)] = x
    text = f"nn.pad %0 from {starts} by {steps} with ({FILL}.0 : f32) : {{0}} -> {{result}}"
    return [x], text, result


def concat(rng, x):
    dim = rng.randrange(x.ndim)
    parts = np.split(x, sorted(rng.choices(range(x.shape[dim] + 1), k=2)), dim)
    return parts, f"nn.concat %0, %1, %2 along {dim} : ({{0}}, {{1}}, {{2}}) -> {{result}}", x


def reshape(rng, x):
    first = rng.choice([size for size in range(1, x.size + 1) if x.size % size == 0])
    return [x], "nn.reshape %0 : {0} -> {result}", x.reshape(first, -1)


def windows(rng, x):
    """The windows have no gaps, since a rank fetches all that they span."""
    dim, length = rng.randrange(x.ndim), rng.randint(2, 4)
    step, low = rng.randint(1, length), rng.randrange(3)
    padding = [(low, length - 1) if each == dim else (0, 0) for each in range(x.ndim)]
    padded = np.pad(x, padding, constant_values=FILL)
    result = np.lib.stride_tricks.sliding_window_view(padded, length, dim)
    text = f"nn.windows %0 along [{dim}] from [{-low}] by [{step}] spaced [1] with ({FILL}.0 : f32)"
    return [x], text + " : {0} -> {result}", result.take(range(0, result.shape[dim], step), dim)


def unchanged(_, x):
    return [x], "nn.reshape %0 : {0} -> {result}", x


def check(rng, folder, moves, meshes, *, mocks=False):
    """Puts several moves into one program, each from the first mesh to the second."""
    arguments, results, lines, least = [], [], [], 0
    for move in moves:
        shape = rng.choices([1, 2, 3, 5, 6, 8, 12], k=rng.randint(1, 2))
        inputs, text, result = move(rng, np.arange(math.prod(shape)).reshape(shape))
        for number in reversed(range(len(inputs))):
            text = text.replace(f"%{number}", f"%arg{len(arguments) + number}")
        types = [tensor(each.shape) for each in inputs]
        lines.append(f"%r{len(results)} = {text.format(*types, result=tensor(result.shape))}")
        given = [(each, meshes[0].sharding(rng, each.ndim)) for each in inputs]
        arguments += given
        results.append((result, meshes[1].sharding(rng, result.ndim)))
        if move is windows:
            results[-1][1].dims[-1].clear()
        for rank, wanted in results[-1][1].held(result).items():
            least += 4 * len(
                wanted.difference(*(sharding.held(x).get(rank, ()) for x, sharding in given))
            )

    declared = [
        f"%arg{i}: {tensor(x.shape)} {sharding}" for i, (x, sharding) in enumerate(arguments)
    ]
    text = f"""func.func @main({", ".join(declared)})
        -> ({", ".join(f"{tensor(x.shape)} {sharding}" for x, sharding in results)}) {{
      {chr(10).join(lines)}
      return {", ".join(f"%r{i}" for i in range(len(results)))}
          : {", ".join(tensor(x.shape) for x, _ in results)}
    }}"""
    outcome = execute(text, [x.astype("f") for x, _ in arguments], folder, mocks=mocks)
    for actual, (expected, _) in zip(outcome.results, results, strict=True):
        np.testing.assert_array_equal(actual, expected.astype("f"), strict=True)
    assert outcome.bytes_moved == least


@pytest.mark.parametrize("sizes", [[4], [3], [2, 3], [2, 2, 2]], ids=str)
@pytest.mark.parametrize("move", [slice_, pad, concat, reshape, windows])
def test_only_elements_that_change_rank_move(move, sizes, tmp_path):
    rng = random.Random(str(sizes))
    check(rng, tmp_path, [move] * 12, [Mesh.draw(rng, sizes)] * 2)


MESH_PAIRS = {
    "finer": (([4], None), ([2, 2], None)),
    "transposed": (([2, 3], None), ([3, 2], [0, 3, 1, 4, 2, 5])),
    "no_common_factors": (([2, 3], None), ([3, 2], None)),
    "shuffled": (([2, 2], None), ([2, 2], [2, 0, 3, 1])),
    "disjoint": (([2], [0, 1]), ([2], [2, 3])),
    "disjoint_and_unequal": (([2, 2], [0, 1, 2, 3]), ([3], [6, 4, 5])),
    "overlapping": (([3], [0, 1, 2]), ([2], [3, 1])),
    "sub_mesh": (([2, 3], None), ([2], [4, 1])),
    "one_rank": (([4], None), ([], [2])),
}


@pytest.mark.parametrize("direction", [1, -1], ids=["there", "back"])
@pytest.mark.parametrize("pair", MESH_PAIRS)
def test_between_meshes(pair, direction, tmp_path):
    rng = random.Random(pair)
    meshes = [Mesh.draw(rng, *mesh) for mesh in MESH_PAIRS[pair][::direction]]
    check(rng, tmp_path, [unchanged] * 12, meshes)


@needs_cuda
def test_cuda_over_the_mocks(tmp_path):
    rng = random.Random(0)
    mesh = Mesh.draw(rng, [2, 2])
    check(rng, tmp_path, [slice_, pad, concat, windows] * 2, [mesh] * 2, mocks=True)
    check(rng, tmp_path, [unchanged] * 4, [mesh, Mesh.draw(rng, [2], [3, 1])], mocks=True)


@pytest.mark.parametrize("reduction", ["sum", "max"])
def test_partial_values_between_meshes(reduction, tmp_path):
    def partial(mesh):
        return f"<#dist.mesh<{mesh}>, [{{}}], {reduction}{{p}}>"

    text = f"""!rows = tensor<5x3xf32>
    func.func @main(%x: !rows {{dist.sharding = #dist.sharding<#dist.mesh<p = 4>, [{{p}}, {{}}]>}})
        -> (tensor<3xf32> {{dist.sharding = #dist.sharding{partial("p = 2, ranks [3, 1]")}}}) {{
      %0 = nn.reduce {reduction} %x over [0] : !rows -> tensor<3xf32>
      %1 = dist.reshard %0 to {partial("p = 3, ranks [2, 0, 1]")} : tensor<3xf32>
      return %1 : tensor<3xf32>
    }}"""
    x = -np.arange(1, 16, dtype="f").reshape(5, 3)
    assert execute(text, [x], tmp_path, "--check").results[0].tolist() == [
        *getattr(x, reduction)(0)
    ]

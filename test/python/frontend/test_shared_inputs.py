"""The model's use of an input decides whether it has batch rows. Here all sizes are equal."""

import re
import subprocess

import torch
from torch import nn
from torch.nn import functional as fn

import distopt
from distopt.runtime.native import find_built
from expressions import cases, normal
from reference import assert_trains_like_pytorch

N = 4
IDS = torch.arange(N * N).view(N, N) % 3
LABELS, POSITIONS = IDS[0], torch.arange(N)
X, WEIGHTS = normal(N, N), normal(N).abs()


class Model(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.embed, self.place = nn.Embedding(N, N), nn.Embedding(N, N)
        self.left, self.right = nn.Linear(N, N), nn.Linear(N, N)
        self.loss = loss

    def forward(self, **batch):
        return self.loss(self, **batch)


def with_class_weights(m, weights, x, labels):
    return fn.cross_entropy(m.left(x), labels, weights)


def with_positions(m, positions, ids, labels):
    hidden = m.embed(ids) + m.place(positions)
    hidden = fn.scaled_dot_product_attention(hidden, hidden, hidden)
    return fn.cross_entropy(m.left(hidden).flatten(0, 1), labels.flatten())


def with_scales(m, scales, x):
    return (m.left(x) * scales).square().mean()


def with_mask(m, mask, ids):
    hidden = m.embed(ids)
    return fn.scaled_dot_product_attention(hidden, hidden, hidden, mask).square().mean()


def with_prototypes(m, prototypes, x):
    return (m.left(x) @ prototypes.T).logsumexp(1).mean()


def with_states(m, states, x):
    return (m.left(x + states[0]) + states[1]).square().mean()


def with_sequence_first(m, ids, labels):
    return fn.cross_entropy(m.left(m.embed(ids).mean(0)), labels)


def contrastive(m, queries, keys):
    return fn.cross_entropy(m.left(queries) @ keys.T, torch.arange(N))


def towers(m, queries, keys):
    return (m.left(queries) @ m.right(keys).T).logsumexp(1).mean()


def apart(m, x, ids, counts):
    return (m.left(x).square().sum() + m.embed(ids).sum()) / counts.sum()


SHARING = {
    "class_weights": (with_class_weights, {"weights": WEIGHTS}, {"x": X, "labels": LABELS}),
    "positions": (with_positions, {"positions": POSITIONS}, {"ids": IDS, "labels": IDS}),
    "scales": (with_scales, {"scales": WEIGHTS}, {"x": X}),
    "mask": (with_mask, {"mask": X}, {"ids": IDS}),
    "prototypes": (with_prototypes, {"prototypes": X.T}, {"x": X}),
    "states": (with_states, {"states": normal(N, N, N)}, {"x": X}),
    "sequence_first": (with_sequence_first, {"ids": IDS}, {"labels": LABELS}),
}


@cases(
    **SHARING,
    contrastive=(contrastive, {}, {"queries": X, "keys": X}),
    towers=(towers, {}, {"queries": X}, {"keys": X}),
    unequal_towers=(towers, {}, {"queries": X}, {"keys": normal(6, N)}),
    apart=(apart, {}, {"x": X}, {"ids": IDS, "counts": LABELS}),
    one_row=(with_positions, {"positions": POSITIONS}, {"ids": IDS[:1], "labels": IDS[:1]}),
    one_row_and_weights=(
        with_class_weights,
        {"weights": WEIGHTS},
        {"x": X[:1], "labels": LABELS[:1]},
    ),
    one_row_and_prototypes=(with_prototypes, {"prototypes": X}, {"x": X[:1]}),
    one_row_of_positions=(
        with_positions,
        {"positions": POSITIONS[None]},
        {"ids": IDS, "labels": IDS},
    ),
    two_of_one_row=(
        lambda m, at, scale, ids: (m.place(at) + m.embed(ids)).sum() * scale[0],
        {"at": POSITIONS[None], "scale": WEIGHTS[:1]},
        {"ids": IDS},
    ),
    one_state=(lambda m, x, state: m.left(x + state[0]).sum(), {}, {"x": X}, {"state": X[None]}),
)
def test_the_inputs_with_rows(case, tmp_path):
    loss, shared, with_rows, *later = case
    batch = shared | with_rows | dict(*later)
    distopt.export(Model(loss), batch, tmp_path / "model.mlir")
    command = [find_built("bin/dist-opt"), tmp_path / "model.mlir", "--dist-apply-plan"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = re.findall(r'dist.name = "(\w+)", dist.role = "input"(?!, dist.shared)', text)
    assert found == list(with_rows)


@cases(**{name: SHARING[name] for name in ("class_weights", "positions", "prototypes")})
def test_micro_batches_share_them(case):
    loss, shared, with_rows = case
    plan = {"mesh": {"dp": 2}, "micro_batches": 2}
    assert_trains_like_pytorch(Model(loss), [shared | with_rows], **plan)

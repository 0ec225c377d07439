"""Long sequences, whose attention runs in blocks: its results, its memory and its work."""

import json
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as sdpa

import distopt
from commands import needs_cuda, run
from estimates import Estimator, styled, zero
from evaluation import execute
from models import LLAMA_STYLES, llama, token_batches
from reference import assert_trains_like_pytorch

HEADS, SIZE = 2, 8
LEAST = torch.finfo(torch.float32).min


def distances(q, k):
    return torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])


def written_out(q, k, v, change):
    return change(q @ k.mT / math.sqrt(SIZE)).softmax(-1) @ v


def adding(seen, huge=LEAST):
    return lambda scores: scores + torch.where(seen, 0.0, huge)


def padding_rows(q, k, kept):
    by_row = torch.where(kept.mT, 0.0, -1e30)
    return lambda scores: scores + torch.where(distances(q, k) >= 0, 0.0, -1e30).minimum(by_row)


# `kept` says which keys of a row are not padding. The first 70 of the first row are.
ATTENTIONS = {
    "plain": lambda q, k, v, kept: sdpa(q, k, v),
    "causal": lambda q, k, v, kept: sdpa(q, k, v, is_causal=True),
    "window": lambda q, k, v, kept: sdpa(q, k, v, distances(q, k).abs() < 20),
    "padded": lambda q, k, v, kept: sdpa(q, k, v, kept & (distances(q, k) >= 0)),
    "fewer_keys": lambda q, k, v, kept: sdpa(q, k[..., 9:, :], v[..., 9:, :]),
    "one_key_head": lambda q, k, v, kept: sdpa(q, k[:, :1], v[:, :1], enable_gqa=True),
    "huge_number": lambda q, k, v, kept: written_out(q, k, v, adding(distances(q, k) >= 0)),
    # Under these two masks, a query that sees nothing weighs all keys alike.
    "huge_and_padded": lambda q, k, v, kept: written_out(
        q, k, v, adding(kept & (distances(q, k) >= 0))
    ),
    "huge_and_blind": lambda q, k, v, kept: written_out(q, k, v, adding(distances(q, k) >= 70)),
    "huge_for_whole_rows": lambda q, k, v, kept: written_out(q, k, v, padding_rows(q, k, kept)),
    "small_number": lambda q, k, v, kept: written_out(q, k, v, adding(distances(q, k) >= 0, -3.0)),
    "capped": lambda q, k, v, kept: written_out(
        q, k, v, lambda scores: scores.tanh().masked_fill(distances(q, k) < 0, -math.inf)
    ),
    "keys_first": lambda q, k, v, kept: (k @ q.mT).softmax(-2).mT @ v,
    "learnt_bias": lambda q, k, v, kept: sdpa(q, k, v, k.mean(-1)[..., None, :]),
    "learnt_scale": lambda q, k, v, kept: written_out(q, k, v, lambda s: s * v.mean().exp()),
}


class Attending(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.attend = attend
        self.qkv = nn.Linear(HEADS * SIZE, 3 * HEADS * SIZE)
        self.out = nn.Linear(HEADS * SIZE, HEADS * SIZE)

    def forward(self, x, kept):
        q, k, v = (
            part.unflatten(-1, (HEADS, SIZE)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1)
        )
        mixed = self.attend(q, k, v, kept[:, None, None])
        return (self.out(mixed.transpose(1, 2).flatten(2)) - x).square().mean()


def batch_of(length, rows=2):
    kept = torch.ones(rows, length, dtype=torch.bool)
    kept[0, :70] = False
    return {"x": 2 * torch.randn(rows, length, HEADS * SIZE), "kept": kept}


def score_bytes(length, rows=2):
    return 4 * rows * HEADS * length**2


@pytest.mark.parametrize("name", ATTENTIONS)
def test_equals_pytorch_and_never_stores_its_scores(name):
    report = assert_trains_like_pytorch(Attending(ATTENTIONS[name]), [batch_of(1000)])
    assert report["temp_bytes"] < score_bytes(1000)


@pytest.mark.parametrize("name", ["causal", "window", "padded"])
def test_blocks_that_run_in_loops(name):
    """There are 10 blocks of 256 rows, two to a loop, and then 40 rows."""
    assert_trains_like_pytorch(Attending(ATTENTIONS[name]), [batch_of(2600, rows=1)])


def test_masked_blocks_are_skipped(tmp_path):
    """Of 8 by 8 blocks, a causal mask leaves 36, and a narrow window 22."""
    projections = 2 * 2 * 1024 * (2 * 3 + 3) * (HEADS * SIZE) ** 2
    # Two products in the forward pass, and five in the backward pass.
    block = 7 * 2 * 2 * HEADS * 128 * 128 * SIZE
    counts = {"plain": 64, "causal": 36, "padded": 36, "huge_number": 36, "capped": 36}
    for name, blocks in (counts | {"window": 22, "huge_and_padded": 64}).items():
        report = Estimator(Attending(ATTENTIONS[name]), batch_of(1024), tmp_path)()
        assert report["matmul_flops"] == projections + blocks * block, name


PLANS = {
    "tensor": {"mesh": {"mp": 2}, "mp_config": styled(LLAMA_STYLES, sequence_parallel=True)},
    "context": {"mesh": {"sep": 2}},
    "uneven_rows": {"mesh": {"dp": 2}, "dp_config": zero(3), "recompute": "model.layers.*"},
    "pipeline": {
        "mesh": {"pp": 2},
        "micro_batches": 2,
        "pp_config": {"split_spec": "model.layers", "schedule": "zbh1"},
    },
}


@pytest.mark.parametrize("name", PLANS)
def test_a_llama_under_a_plan(name):
    assert_trains_like_pytorch(llama(), token_batches(3, sequence=512)[:1], **PLANS[name])


@pytest.mark.parametrize("key_heads", [1, 4], ids=["gathered_keys", "all_to_all"])
def test_memory_is_linear_in_the_sequence(key_heads, tmp_path_factory):
    short, long = (
        Estimator(
            llama(num_key_value_heads=key_heads),
            token_batches(3, sequence=length)[0],
            tmp_path_factory.mktemp("model"),
        )
        for length in (8192, 16384)
    )
    for name, plan in PLANS.items():
        assert long(**plan)["temp_bytes"] <= 2.1 * short(**plan)["temp_bytes"], name


def test_the_backward_pass_drops_what_the_forward_pass_did():
    """The loss is linear in `v`, so its gradient times `v` is the loss under the same masks."""

    class Dropping(nn.Module):
        def __init__(self):
            super().__init__()
            self.v = nn.Parameter(torch.randn(1, HEADS, 300, SIZE))

        def forward(self, q, k):
            return (sdpa(q, k, self.v, dropout_p=0.5, is_causal=True) * q).sum()

    model, batch = Dropping(), {name: torch.randn(1, HEADS, 300, SIZE) for name in "qk"}
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    before = model.v.detach().clone()
    with distopt.parallelize(model, optimizer, batch, mesh={}) as trainer:
        loss = trainer.step(**batch)
    assert ((before - model.v) * before).sum().item() == pytest.approx(loss, rel=1e-4)


@needs_cuda
@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_over_the_cuda_mocks(precision, tmp_path):
    model, batch = Attending(ATTENTIONS["causal"]), batch_of(260, rows=1)
    distopt.export(model, batch, tmp_path / "model.mlir")
    save_file(model.state_dict() | batch, tmp_path / "in")
    model(**batch).backward()
    gradients = {
        f"optimizer.state.{name}.momentum_buffer": weight.grad
        for name, weight in model.named_parameters()
    }
    save_file(gradients, tmp_path / "expected")
    optimizer = '"optimizer": {"type": "sgd", "momentum": 0.9}'
    (tmp_path / "plan.json").write_text(
        f'{{"mesh": {{}}, "precision": "{precision}", {optimizer}}}'
    )
    options = ["--plan", tmp_path / "plan.json", "--backend", "cuda"]
    options += ["--inputs", tmp_path / "in", "--expect", tmp_path / "expected"]
    assert "all 4 tensors are right" in run(
        "dist-run", tmp_path / "model.mlir", *options, mocks=True
    )


@needs_cuda
@pytest.mark.parametrize("where", ["plan", "model"])
def test_16_bits_reach_every_gemm(where, tmp_path):
    model, batch = Attending(ATTENTIONS["causal"]), batch_of(256)
    plan = {"mesh": {}, "optimizer": {"type": "sgd"}}
    if where == "plan":
        plan["precision"] = "bf16"
    else:
        model, batch["x"] = model.bfloat16(), batch["x"].bfloat16()
    distopt.export(model, batch, tmp_path / "model.mlir")
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    options = ["--plan", tmp_path / "plan.json", "--target", "cuda", "-o", tmp_path / "bundle"]
    run("dist-compile", tmp_path / "model.mlir", *options)
    manifest = (tmp_path / "bundle" / "manifest.json").read_text()
    assert set(re.findall(r'"inputType":"(\w+)"', manifest)) == {"BF16"}


def jax_sections():
    """Row 63 is in section 3 in f32, and with more digits it would be in section 2."""
    return ((jnp.arange(512) + 12) * np.float32(1 / 25)).astype(int)


JAX_MASKS = {
    "literal": lambda s: jnp.where(np.tri(512, dtype=bool), s, -jnp.inf),
    "rounded": lambda s: jnp.where(jax_sections()[:, None] >= jax_sections(), s, -jnp.inf),
    "added": lambda s: s + jnp.where(jnp.arange(512)[:, None] >= jnp.arange(512), 0.0, -1e30),
}


@pytest.mark.parametrize("mask", JAX_MASKS)
def test_a_backward_pass_that_jax_has_written(mask, tmp_path):
    def loss(weights, x):
        for w in weights:
            q, k, v = jnp.einsum("bsw,pwhd->pbshd", x, w[:3])
            scores = JAX_MASKS[mask](jnp.einsum("bshd,bthd->bhst", q, k) / jnp.sqrt(SIZE))
            mixed = jnp.einsum("bhst,bthd->bshd", jax.nn.softmax(scores), v)
            x = x + jnp.einsum("bshd,whd->bsw", mixed, w[3])
        return jnp.square(x).mean()

    random = np.random.default_rng(0)
    weights = 0.3 * random.standard_normal((2, 4, 16, HEADS, SIZE), np.float32)
    x = random.standard_normal((2, 512, 16), np.float32)
    gradient = jax.jit(jax.grad(loss))
    text = gradient.lower(weights, x).compiler_ir().operation.get_asm(print_generic_op_form=True)
    outcome = execute(text, [weights, x], tmp_path)
    expected = gradient(weights, x)
    np.testing.assert_allclose(outcome.result, expected, atol=1e-5 * abs(expected).max())
    assert outcome.report["temp_bytes"] < score_bytes(512)
    # With no block skipped, the products of two layers alone would be more.
    assert outcome.report["matmul_flops"] < 2 * 7 * 2 * 2 * HEADS * 512 * 512 * SIZE


def test_a_mask_costs_the_front_end_nothing_for_each_row(tmp_path):
    """If it were stored in full, this mask would have 2³⁶ elements."""
    ids = torch.zeros(2**12, 2**12, dtype=torch.long, device="meta")
    distopt.export(llama(), {"input_ids": ids, "labels": ids}, tmp_path / "model.mlir")
    assert "causal" in (tmp_path / "model.mlir").read_text()

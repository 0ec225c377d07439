"""Embeddings, norms, attention and losses."""

import math
import re
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from commands import run
from expressions import assert_matches_pytorch, cases, integers, ir_of, normal
from models import Regression
from reference import assert_trains_like_pytorch

X, IDS = normal(3, 4, 6), integers(0, 5, 3, 4)
Q, K, V = normal(2, 4, 5, 8), normal(2, 4, 6, 8), normal(2, 4, 6, 3)
CAUSAL = torch.ones(5, 6, dtype=torch.bool).tril()
LOGITS, LABELS = normal(6, 5), torch.tensor([4, -100, 0, 2, -100, 2])
CLASS_WEIGHTS = torch.tensor([0.5, 1, 2, 1, 3])

attend = fn.scaled_dot_product_attention


@cases(
    embedding=(lambda w, i: (fn.embedding(i, w), fn.embedding(i.int(), w)), normal(5, 6), IDS),
    padding=(lambda w, i: (fn.embedding(i, w, 0), fn.embedding(i, w, -2)), normal(5, 6), IDS),
    layer_norm=(
        lambda x, w: (fn.layer_norm(x, [6]), fn.layer_norm(x, [6], w, -w, 0.1)),
        X,
        normal(6),
    ),
    layer_norm_of_two_dims=(lambda x, w: fn.layer_norm(x, [4, 6], w), X, normal(4, 6)),
    rms_norm=(lambda x, w: (fn.rms_norm(x, [4, 6]), fn.rms_norm(x, [6], w, 0.1)), X, normal(6)),
    group_norm=(lambda x, w: fn.group_norm(x, 2, w, w * 2), X, normal(4)),
    batch_norm=(
        lambda x, w: fn.batch_norm(x, torch.arange(4.0), torch.arange(1.0, 5), w, -w),
        X,
        normal(4),
    ),
    certain_layer_drop=(
        lambda x: [
            *(x if torch.rand([]) < rate else -x for rate in (0.0, 1)),
            *(x if torch.rand(1) >= rate else -x for rate in (0.0, 1)),
        ],
        X,
    ),
    no_dropout=(lambda x: (fn.dropout(x, 0.0), fn.dropout(x, 0.5, False), fn.dropout(x, 1.0)), X),
)
def test_layer(case):
    assert_matches_pytorch(*case)


@cases(
    plain=(attend, Q, K, V),
    causal=(partial(attend, is_causal=True, scale=0.7), Q, K, V),
    no_heads=(attend, Q[0, 0], K[0, 0], V[0, 0]),
    shared_keys=(attend, Q, K[:, :1], V[:, :1]),
    grouped=(partial(attend, enable_gqa=True), Q, K[:, :2], V[:, :2]),
    padding=(
        lambda q, k, v, n: attend(q, k, v, torch.arange(6) < n),
        Q,
        K,
        V,
        integers(1, 7, 2, 1, 1, 1),
    ),
    bias=(attend, Q, K, V, normal(4, 5, 6)),
    window=(lambda q, k, v: attend(q, k, v, CAUSAL.triu(-1)), Q, K, V),
    blind_row=(lambda q, k, v: attend(q, k, v, CAUSAL.tril(-1)), Q, K, V),
    lowest=(lambda q, k, v: attend(q, k, v, ~CAUSAL * torch.finfo().min), Q, K, V),
)
def test_attention(case):
    assert_matches_pytorch(*case)


@pytest.mark.parametrize(
    ("mask", "syntax"),
    [
        (CAUSAL.expand(2, 1, 5, 6).clone(), "scale 5.000000e-01 causal :"),
        (torch.where(CAUSAL, 0, -math.inf), "scale 5.000000e-01 causal :"),
        (torch.where(CAUSAL, 0, torch.finfo().min), "scale 5.000000e-01 causal :"),
        (torch.ones_like(CAUSAL), "scale 5.000000e-01 :"),
        (torch.where(CAUSAL, 0, -9.0), "bias % scale 5.000000e-01 :"),
        (torch.ones_like(CAUSAL).tril(1), "scale 5.000000e-01 most 1 :"),
        (torch.stack([CAUSAL, ~CAUSAL])[:, None], "mask % scale 5.000000e-01 :"),
    ],
    ids=["truths", "infinity", "lowest", "all", "finite", "shifted", "first_row_only"],
)
def test_masks_are_recognised_by_value(mask, syntax, tmp_path):
    ir_of(partial(attend, attn_mask=mask, scale=0.5), Q, K, V, folder=tmp_path)
    raised = run("dist-opt", tmp_path / "model.mlir", "--nn-raise-attention")
    assert f"nn.attention %, %, % {syntax}" in re.sub(r"%\w+", "%", raised)


def reduced_each_way(loss, **options):
    return lambda *xs: [loss(*xs, reduction=way, **options) for way in ("none", "mean", "sum")]


@cases(
    labels=(reduced_each_way(fn.cross_entropy), LOGITS, LABELS),
    ignored_class=(reduced_each_way(fn.cross_entropy, ignore_index=2), LOGITS, LABELS.abs() % 5),
    weights=(reduced_each_way(fn.cross_entropy, weight=CLASS_WEIGHTS), LOGITS, LABELS),
    smoothing=(reduced_each_way(fn.cross_entropy, label_smoothing=0.2), LOGITS, LABELS),
    both=(partial(fn.cross_entropy, weight=CLASS_WEIGHTS, label_smoothing=0.2), LOGITS, LABELS),
    classes_in_the_middle=(reduced_each_way(fn.cross_entropy), normal(3, 5, 4), IDS),
    one_token=(fn.cross_entropy, LOGITS[0], LABELS[0]),
    known_labels=(lambda x: fn.cross_entropy(x, torch.arange(4)), LOGITS[:4]),
    probabilities=(
        reduced_each_way(fn.cross_entropy, weight=CLASS_WEIGHTS, label_smoothing=0.1),
        LOGITS,
        LOGITS.flip(0).softmax(1),
    ),
    nll=(reduced_each_way(fn.nll_loss), LOGITS, LABELS),
    weighted_nll=(partial(fn.nll_loss, weight=CLASS_WEIGHTS, ignore_index=1), normal(3, 5, 4), IDS),
    mse=(reduced_each_way(fn.mse_loss), X, X.flip(0)),
    robust=(
        lambda x, y: (fn.l1_loss(x, y), fn.smooth_l1_loss(x, y), fn.huber_loss(x, y)),
        X,
        X.flip(0),
    ),
    binary=(fn.binary_cross_entropy_with_logits, X, X.flip(0).sigmoid()),
    binary_of_chances=(lambda x, i: fn.binary_cross_entropy(x.sigmoid(), i / 4), normal(3, 4), IDS),
    divergence=(partial(fn.kl_div, reduction="batchmean"), LOGITS, LOGITS.flip(0).softmax(1)),
)
def test_loss(case):
    assert_matches_pytorch(*case)


@pytest.mark.parametrize("plan", [{}, {"mesh": {"dp": 2}}], ids=["one_rank", "dp"])
@pytest.mark.parametrize("label", [0, 1, -100])
@cases(
    cross_entropy=partial(fn.cross_entropy, reduction="none"),
    smoothing=partial(fn.cross_entropy, reduction="none", label_smoothing=0.1),
    log_softmax=lambda x, _: x.log_softmax(1),
    logsumexp=lambda x, _: x.logsumexp(1),
)
def test_infinite_logits_give_nan_where_pytorch_does(case, label, plan):
    logits = normal(4, 3)
    logits[0, 0], logits[1], logits[2, 1] = math.inf, -math.inf, -math.inf
    assert_matches_pytorch(case, logits, torch.tensor([label, label, 0, 2]), equal_nan=True, **plan)


def test_pytorchs_own_transformer_layer():
    model = Regression(nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0, batch_first=True))
    batches = [{"x": torch.randn(4, 5, 8), "y": torch.randn(4, 5, 8)} for _ in range(2)]
    assert_trains_like_pytorch(model, batches, mesh={"dp": 2})


class Switch(nn.Module):
    """Routes each token to one of three experts, each taking two tokens of a row at most."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(8, 3)
        self.experts = nn.Parameter(torch.randn(3, 8, 8) / 3)

    def forward(self, x):
        gates = self.router(x).softmax(-1)
        chosen = fn.one_hot(gates.argmax(-1), 3).float()
        slots = ((chosen.cumsum(1) * chosen)[..., None] == torch.arange(1, 3)).float()
        routed = torch.einsum("bsec,bsh,ehf->ebcf", slots, x, self.experts).tanh()
        return x + torch.einsum("bsec,ebch->bsh", slots * gates[..., None], routed)


def test_experts_with_a_capacity():
    batches = [{"x": torch.randn(4, 5, 8), "y": torch.randn(4, 5, 8)} for _ in range(2)]
    assert_trains_like_pytorch(Regression(Switch()), batches, mesh={"dp": 2}, micro_batches=2)

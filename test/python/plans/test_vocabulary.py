"""Vocabulary-parallel cross entropy: the head's vocabulary is sharded."""

import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from reference import assert_trains_like_pytorch

ROWS, SEQUENCE, WIDTH, VOCABULARY = 4, 6, 8, 301


class Classifier(nn.Module):
    def __init__(self, loss, has_weights, smoothing):
        super().__init__()
        self.loss, self.smoothing = loss, smoothing
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.lm_head = nn.Linear(WIDTH, VOCABULARY)
        self.register_buffer("weights", torch.rand(VOCABULARY) + 0.5 if has_weights else None)

    def forward(self, ids, labels):
        return self.loss(self.lm_head(self.embed(ids)), labels, self.weights, self.smoothing)


def flat(logits, labels, weights, smoothing):
    logits, labels = logits.flatten(0, 1), labels.flatten()
    return fn.cross_entropy(logits, labels, weights, label_smoothing=smoothing)


def transposed(logits, labels, weights, smoothing):
    return fn.cross_entropy(logits.mT, labels, weights, label_smoothing=smoothing)


def in_two_steps(logits, labels, weights, smoothing):
    return fn.nll_loss(logits.log_softmax(-1).flatten(0, 1), labels.flatten(), weights)


@pytest.mark.parametrize(
    ("loss", "has_weights", "smoothing"),
    [
        (flat, False, 0.0),
        (flat, True, 0.0),
        (flat, False, 0.1),
        (flat, True, 0.1),
        (transposed, True, 0.1),
        (in_two_steps, True, 0.0),
    ],
)
def test_the_logits_are_never_gathered(loss, has_weights, smoothing):
    ids, labels = torch.randint(VOCABULARY, (2, 2, ROWS, SEQUENCE))
    labels[:, 0, :3] = torch.tensor([0, VOCABULARY // 2, VOCABULARY - 1])
    labels[:, 1:, 4:] = -100
    report = assert_trains_like_pytorch(
        Classifier(loss, has_weights, smoothing),
        [{"ids": i, "labels": each} for i, each in zip(ids, labels, strict=True)],
        mesh={"mp": 2},
        mp_config={"parallelize_plan": {"lm_head": "colwise"}},
    )
    # Two ranks receive 8 bytes for each float that they all-reduce. A token has the gradient of
    # its hidden state; a maximum and a sum for each of two log-sum-exps; its label's logit and
    # weight; the sum for smoothing; and one sum for the gradient. A gather would be 4 * 301.
    assert report["comm_bytes"] <= 8 * (WIDTH + 8) * ROWS * SEQUENCE

"""Each strategy, alone and with others, trains as PyTorch does on one device."""

import pytest
import torch
from torch import nn

import distopt
from estimates import kinds, styled, zero
from expressions import cases
from models import (
    BLOCK_STYLES,
    BY_VOCABULARY,
    EXPERT_STYLES,
    LLAMA_STYLES,
    VOCABULARY,
    Mixture,
    Regression,
    SequenceFirst,
    llama,
    regression_batches,
    token_batches,
)
from reference import adamw, assert_trains_like_pytorch

pytestmark = pytest.mark.quick

STAGES = {"micro_batches": 2, "pp_config": {"split_spec": "model.layers"}}
BY_SEQUENCE = styled(LLAMA_STYLES, BY_VOCABULARY, sequence_parallel=True)
SEQUENCE_STYLES = {
    "model.embed_tokens": ["colwise", "sequence_parallel_begin"],
    "model.layers.*.self_attn": "sequence_parallel_disable",
    "model.layers.*.mlp": "sequence_parallel_disable",
    "lm_head": ["colwise", "sequence_parallel_end"],
}
NORM_STYLES = {"model.layers.*.input_layernorm": "sequence_parallel_enable"}


@cases(
    zero_in_replicas={"mesh": {"dp": 2, "sharding": 3}, "dp_config": zero(2, offload=True)},
    sequence_styles={"mesh": {"mp": 2}, "mp_config": styled(LLAMA_STYLES, SEQUENCE_STYLES)},
    norm_styles={"mesh": {"mp": 3}, "mp_config": styled(LLAMA_STYLES, NORM_STYLES)},
    context={"mesh": {"sep": 4}},
    everything={
        "mesh": {"dp": 2, "pp": 2, "sep": 2, "mp": 2},
        "dp_config": zero(3, exclude_layer="model.norm"),
        "mp_config": BY_SEQUENCE,
        "recompute": "model.layers.*",
        "clip_grad_norm": 0.05,
        **STAGES,
    },
)
def test_llama(case):
    report = assert_trains_like_pytorch(llama(), token_batches(), adamw, **case)
    assert report["measured_comm_bytes"] == report["comm_bytes"]


def test_a_padded_sequence_that_no_axis_divides():
    batches = token_batches(rows=3, sequence=7)
    for batch in batches:
        batch["attention_mask"] = (torch.arange(7) < 7 - torch.arange(3)[:, None]).long()
    assert_trains_like_pytorch(llama(), batches, mesh={"sep": 2, "mp": 2}, mp_config=BY_SEQUENCE)


@pytest.mark.parametrize("sequence_dim", [None, 0])
def test_a_model_with_the_sequence_first(sequence_dim):
    report = assert_trains_like_pytorch(
        SequenceFirst(),
        token_batches(),
        mesh={"dp": 2, "sep": 2, "mp": 2},
        mp_config=styled(BLOCK_STYLES, sequence_parallel=True),
        sequence_dim=sequence_dim,
    )
    assert {"reduce_scatter", "all_to_all"} <= kinds(report).keys()


class Patches(nn.Module):
    """Its sequence is made of an image's dims 2 and 3."""

    def __init__(self):
        super().__init__()
        self.embed, self.up, self.down = nn.Linear(3, 8), nn.Linear(8, 12), nn.Linear(12, 8)

    def forward(self, images):
        x = self.embed(images.flatten(2).transpose(1, 2))
        return (x + self.down(self.up(x).tanh())).square().mean()


def test_a_sequence_that_is_not_dim_1_of_the_inputs():
    batches = [{"images": torch.randn(2, 3, 4, 4)}]
    plan = {
        "mesh": {"sep": 2, "mp": 2},
        "mp_config": styled({"up": "colwise", "down": "rowwise"}, sequence_parallel=True),
    }
    with pytest.raises(distopt.Error, match=r"no colwise or rowwise layer .* sequence_dim"):
        assert_trains_like_pytorch(Patches(), batches, **plan)
    report = assert_trains_like_pytorch(Patches(), batches, **plan, sequence_dim=1)
    single = assert_trains_like_pytorch(Patches(), batches)
    assert report["matmul_flops"] * 4 == single["matmul_flops"]


@cases(
    alone={"mesh": {"ep": 4}},
    uneven={"mesh": {"ep": 3}},
    everything={
        "mesh": {"dp": 2, "pp": 2, "ep": 2, "mp": 2},
        "dp_config": zero(3),
        "mp_config": styled(EXPERT_STYLES),
        "micro_batches": 2,
        "pp_config": {"split_spec": "layers"},
    },
)
def test_experts(case):
    """With a mean loss, an expert's gradient is one device's, and not `ep` times that."""
    experts = {"experts": "layers.*.experts"}
    assert_trains_like_pytorch(Mixture(), token_batches(), ep_config=experts, **case)


@pytest.mark.parametrize("level", range(4))
def test_frozen_and_unused_parameters_under_zero(level):
    model = Regression()
    model.layers[0].weight.requires_grad_(False)
    model.unused = nn.Linear(4, 4)
    plan = {"mesh": {"dp": 3}, "micro_batches": 2, "dp_config": zero(level), "clip_grad_norm": 0.1}
    assert_trains_like_pytorch(model, regression_batches(), adamw, **plan)


def test_zero_3_without_an_optimizer():
    model, batch = llama(), token_batches()[0]
    with distopt.parallelize(model, None, batch, mesh={"dp": 4}, dp_config=zero(3)) as trainer:
        assert trainer.step(**batch) == pytest.approx(model(**batch).loss.item(), rel=1e-5)
        assert trainer.report["state_bytes"] == sum(p.numel() for p in model.parameters())


def test_packed_weights_keep_the_models_own_layout():
    model, batch = SequenceFirst(), token_batches()[0]
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": styled(BLOCK_STYLES), "dp_config": zero(3)}
    with distopt.parallelize(model, adamw(model), batch, **plan) as trainer:
        torch.testing.assert_close(trainer.state_dict(), dict(model.state_dict()), rtol=0, atol=0)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, 4), nn.Linear(4, VOCABULARY)
        self.loss = nn.CrossEntropyLoss(torch.rand(VOCABULARY), label_smoothing=0.1)

    def forward(self, input_ids, labels):
        return self.loss(self.head(self.embed(input_ids)).flatten(0, 1), labels.flatten())


def test_a_weighted_and_smoothed_loss_never_gathers_the_logits():
    batches = token_batches()
    config = styled({"embed": "rowwise", "head": "colwise"})
    report = assert_trains_like_pytorch(Classifier(), batches, mesh={"mp": 2}, mp_config=config)
    logits = 4 * batches[0]["labels"].numel() * VOCABULARY
    assert report["comm_bytes"] < logits / 2


class Halved(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, self.weight * 0.5, self.bias)


class BackToBack(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4, bias=False), Halved(4, 4)

    def forward(self, x):
        hidden = self.first(x)
        return (hidden.tanh() + self.second(hidden)).square().mean()


def test_a_rowwise_layer_that_feeds_a_colwise_one_with_a_scaled_weight():
    config = styled({"first": "rowwise", "second": "colwise"}, sequence_parallel=True)
    batches = [{"x": torch.randn(2, 6, 4)}]
    assert_trains_like_pytorch(BackToBack(), batches, mesh={"mp": 2}, mp_config=config)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, batch_first=True)
        self.shared = nn.Linear(8, 5, bias=False)
        self.head = nn.Linear(8, 5, bias=False)
        self.head.weight = self.shared.weight

    def forward(self, class_weights, x, labels):
        return nn.functional.cross_entropy(self.head(self.layer(x).mean(1)), labels, class_weights)


@cases(
    one_row_a_rank={"mesh": {"dp": 6}},
    sequence_dim={"mesh": {"dp": 2, "sep": 2}, "sequence_dim": 1},
    an_unused_name={
        "mesh": {"mp": 2},
        "mp_config": styled({"shared": "rowwise", "head": "colwise"}),
    },
)
def test_micro_batches_beside_an_input_that_all_rows_share(case):
    batch = {
        "class_weights": torch.rand(5),
        "x": torch.randn(6, 4, 8),
        "labels": torch.arange(6) % 5,
    }
    assert_trains_like_pytorch(Encoder(), [batch], micro_batches=2, **case)

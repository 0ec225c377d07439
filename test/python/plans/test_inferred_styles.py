"""A plan with `mp` and no styles, for a model that has none, gets them from the graph."""

import pytest
import torch
import transformers
from torch import nn

import distopt
from models import (
    BLOCK_STYLES,
    BY_VOCABULARY,
    EXPERT_STYLES,
    GPT2_STYLES,
    LLAMA_STYLES,
    VOCABULARY,
    Mixture,
    Regression,
    SequenceFirst,
    gpt2,
    llama,
    regression_batches,
    token_batches,
)
from reference import assert_trains_like_pytorch

ENDS = {"embed": "rowwise", "head": "colwise"}


def packed(parts):
    return {"style": "packed_colwise", "parts": parts}


@pytest.fixture(autouse=True)
def _without_own_styles(monkeypatch):
    monkeypatch.setattr("distopt.torch.frontend.own_styles", lambda model, function: {})


def styles_of(model, batches, strict=True):
    report = assert_trains_like_pytorch(model, batches, mesh={"mp": 2}, strict=strict)
    return report["plan"]["mp_config"]["parallelize_plan"]


def test_llama_gets_megatrons():
    assert styles_of(llama(), token_batches()) == LLAMA_STYLES | BY_VOCABULARY


def test_a_fused_projection_is_packed_and_a_tied_table_agrees_with_its_head():
    expected = GPT2_STYLES | {"transformer.h.*.attn.c_attn": packed(3)}
    expected |= {"transformer.wte": "rowwise", "lm_head": "colwise"}
    assert styles_of(gpt2(), token_batches()) == expected


def test_an_attention_that_is_written_out():
    expected = BLOCK_STYLES | {"layers.*.gate_up": packed(2)} | ENDS
    assert styles_of(SequenceFirst(), token_batches()) == expected


def test_experts_are_sharded_and_their_router_is_not():
    """No style fits the experts' bias, so its gradient is gathered."""
    assert styles_of(Mixture(), token_batches(), strict=False) == EXPERT_STYLES | ENDS


def test_parts_within_each_head_are_not_packed():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = transformers.GPTNeoXConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **sizes)
    styles = styles_of(transformers.GPTNeoXForCausalLM(config), token_batches())
    assert styles["gpt_neox.layers.*.attention.query_key_value"] == "colwise"


def test_the_widest_of_a_chain_is_sharded():
    layers = [nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 3)]
    styles = styles_of(Regression(*layers), regression_batches())
    assert styles == {"layers.2": "colwise", "layers.4": "rowwise"}


def test_a_model_with_nothing_to_shard():
    batch = {"x": torch.ones(2, 3), "y": torch.ones(2, 3)}
    with pytest.raises(distopt.Error, match="must say which layers to split"):
        distopt.estimate(Regression(nn.LayerNorm(3)), None, batch, mesh={"mp": 2})

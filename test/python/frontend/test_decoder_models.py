"""Llama's relatives in Hugging Face's transformers, as they are."""

import re

import pytest
import torch
import transformers

from expressions import exported, in_custom_syntax
from models import SEQUENCE, VOCABULARY, token_batches
from reference import assert_trains_like_pytorch

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 16,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
WINDOWS = {
    "sliding_window": 3,
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
}
CAPS = {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0}
FAMILIES = {
    "llama": GROUPED | {"attention_bias": True, "mlp_bias": True},
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "mistral": GROUPED | {"sliding_window": 3},
    "mixtral": GROUPED | {"num_local_experts": 4, "experts_implementation": "batched_mm"},
    "gemma": GROUPED,
    "gemma2": GROUPED | WINDOWS | CAPS,
    "gemma3_text": GROUPED | WINDOWS | {"final_logit_softcapping": 2.0},
    "phi3": GROUPED,
    "olmo2": GROUPED,
    "gpt_neox": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "dropout": 0.0},
}
COLUMNS = "q_proj k_proj v_proj qkv_proj query_key_value gate_proj up_proj gate_up_proj"
COLUMNS += " dense_h_to_4h fc1"
ROWS = "o_proj out_proj dense down_proj dense_4h_to_h fc2"
MEGATRON = dict.fromkeys(COLUMNS.split(), "colwise") | dict.fromkeys(ROWS.split(), "rowwise")


def family(name, attention="sdpa"):
    config = transformers.AutoConfig.for_model(name, **SIZES | FAMILIES[name])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    return model.train()


def megatron_styles(model):
    last_parts = {name: name.rpartition(".")[2] for name, _ in model.named_modules()}
    return {name: MEGATRON[part] for name, part in last_parts.items() if part in MEGATRON}


def batches(is_padded):
    """Rows are padded on the left, on the right, not at all, and on both sides."""
    places = torch.arange(SEQUENCE)
    starts, ends = torch.tensor([[2, 0, 0, 1], [8, 5, 8, 7]])[..., None]
    mask = {"attention_mask": ((starts <= places) & (places < ends)).long()} if is_padded else {}
    return [batch | mask for batch in token_batches(rows=4)]


@pytest.mark.parametrize(
    ("name", "attention", "is_padded"),
    [
        ("mistral", "eager", False),
        ("gemma2", "eager", True),
        ("gpt_neox", "sdpa", True),
        ("opt", "eager", False),
    ],
)
def test_on_one_rank(name, attention, is_padded):
    assert_trains_like_pytorch(family(name, attention), batches(is_padded))


@pytest.mark.parametrize(
    ("name", "attention", "is_padded"),
    [
        ("llama", "sdpa", True),
        ("qwen2", "eager", False),
        ("qwen3", "eager", True),
        ("mistral", "sdpa", False),
        ("mixtral", "sdpa", True),
        ("gemma", "sdpa", False),
        ("gemma2", "eager", False),
        ("gemma3_text", "sdpa", True),
        ("phi3", "sdpa", False),
        ("olmo2", "eager", True),
        ("gpt_neox", "eager", False),
        ("opt", "sdpa", True),
    ],
)
def test_under_data_and_tensor_parallelism(name, attention, is_padded):
    model = family(name, attention)
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": {"parallelize_plan": megatron_styles(model)}}
    assert_trains_like_pytorch(model, batches(is_padded), micro_batches=2, **plan)


@pytest.mark.parametrize("name", ["qwen3", "gemma", "phi3", "mixtral"])
def test_under_the_models_own_styles(name):
    report = assert_trains_like_pytorch(family(name), batches(is_padded=True), mesh={"mp": 2})
    assert report["plan"]["mp_config"]["parallelize_plan"]["lm_head"] == "colwise"


def test_a_sliding_window_is_not_stored(tmp_path):
    text = exported(family("mistral"), batches(is_padded=True)[0], tmp_path)
    assert " mask %" in in_custom_syntax(text, tmp_path)
    assert not re.search(r'dense<("|\[\[)', text)

"""Small models, their batches, and plans for them."""

import torch
import transformers
from torch import nn

VOCABULARY, SEQUENCE = 61, 8

LLAMA_STYLES = {
    **{f"model.layers.*.self_attn.{name}_proj": "colwise" for name in "qkv"},
    "model.layers.*.self_attn.o_proj": "rowwise",
    "model.layers.*.mlp.gate_proj": "colwise",
    "model.layers.*.mlp.up_proj": "colwise",
    "model.layers.*.mlp.down_proj": "rowwise",
}
GPT2_STYLES = {
    "transformer.h.*.attn.c_attn": "colwise",
    "transformer.h.*.attn.c_proj": "rowwise",
    "transformer.h.*.mlp.c_fc": "colwise",
    "transformer.h.*.mlp.c_proj": "rowwise",
}


def llama(**changes):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, **sizes | heads | changes)
    return transformers.LlamaForCausalLM(config).train()


def gpt2(dropout=0.0):
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY,
        n_embd=32,
        n_layer=2,
        n_head=4,
        n_positions=16,
        resid_pdrop=dropout,
        embd_pdrop=dropout,
        attn_pdrop=dropout,
        bos_token_id=1,
        eos_token_id=2,
    )
    return transformers.GPT2LMHeadModel(config).train()


def token_batches(rows=8, steps=2):
    """The first row has all of its labels and the last has none, so local means would show."""
    ignored = torch.arange(SEQUENCE) < torch.linspace(0, SEQUENCE, rows)[:, None]
    ids = torch.randint(VOCABULARY, (steps, rows, SEQUENCE))
    return [{"input_ids": step, "labels": step.masked_fill(ignored, -100)} for step in ids]


class Regression(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers or (nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 3)))

    def forward(self, x, y):
        return nn.functional.mse_loss(self.layers(x), y)


def regression_batches(rows=6, steps=3):
    return [{"x": torch.randn(rows, 6), "y": torch.randn(rows, 3)} for _ in range(steps)]

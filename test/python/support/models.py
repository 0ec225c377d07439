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
BY_VOCABULARY = {"model.embed_tokens": "rowwise", "lm_head": "colwise"}
GPT2_STYLES = {
    "transformer.h.*.attn.c_attn": "colwise",
    "transformer.h.*.attn.c_proj": "rowwise",
    "transformer.h.*.mlp.c_fc": "colwise",
    "transformer.h.*.mlp.c_proj": "rowwise",
}


def llama(**changes):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 48}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes | counts | changes)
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


def token_batches(rows=8, steps=2, sequence=SEQUENCE):
    """The first row has all of its labels and the last has none, so local means would show."""
    ignored = torch.arange(sequence) < torch.linspace(0, sequence, rows)[:, None]
    ids = torch.randint(VOCABULARY, (steps, rows, sequence))
    return [{"input_ids": step, "labels": step.masked_fill(ignored, -100)} for step in ids]


class Regression(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers or (nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 3)))

    def forward(self, x, y):
        return nn.functional.mse_loss(self.layers(x), y)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def regression_batches(rows=6, steps=3):
    return [{"x": torch.randn(rows, 6), "y": torch.randn(rows, 3)} for _ in range(steps)]


def token_loss(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


class Experts(nn.Module):
    def __init__(self, count, width):
        super().__init__()
        self.up = nn.Parameter(torch.randn(count, width, 24) * 0.2)
        self.bias = nn.Parameter(torch.randn(count, 24) * 0.2)
        self.down = nn.Parameter(torch.randn(count, 24, width) * 0.2)

    def forward(self, slots):
        hidden = torch.einsum("ebcw,ewf->ebcf", slots, self.up) + self.bias[:, None, None]
        return torch.einsum("ebcf,efw->ebcw", hidden.tanh(), self.down)


class Routed(nn.Module):
    """Sends each token to its best expert, which takes the first `capacity` of a row."""

    def __init__(self, count, width, capacity):
        super().__init__()
        self.router = nn.Linear(width, count)
        self.experts = Experts(count, width)
        self.register_buffer("places", torch.arange(capacity), persistent=False)

    def forward(self, x):
        chances = self.router(x).softmax(-1)
        best = chances.argmax(-1)[..., None] == torch.arange(chances.shape[-1])
        dispatch = (best[..., None] & (best.cumsum(1)[..., None] - 1 == self.places)).float()
        results = self.experts(torch.einsum("bsec,bsw->ebcw", dispatch, x))
        return x + torch.einsum("bsec,ebcw->bsw", dispatch * chances[..., None], results)


class Mixture(nn.Module):
    def __init__(self, count=4, width=16, capacity=3):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.layers = nn.Sequential(*(Routed(count, width, capacity) for _ in range(2)))
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, input_ids, labels):
        return token_loss(self.head(self.layers(self.embed(input_ids))), labels)


class Block(nn.Module):
    """A layer on `[sequence, batch, width]`, with its attention written out."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.gate_up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x):
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)) for part in self.qkv(self.norm(x)).chunk(3, -1)
        )
        weights = torch.einsum("sbhd,tbhd->bhst", q, k).softmax(-1)
        x = x + self.out(torch.einsum("bhst,tbhd->sbhd", weights, v).flatten(2))
        gate, up = self.gate_up(x).chunk(2, -1)
        return x + self.down(gate.sigmoid() * up)


class SequenceFirst(nn.Module):
    def __init__(self, width=16, heads=4):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.layers = nn.Sequential(Block(width, heads), Block(width, heads))
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, input_ids, labels):
        return token_loss(self.head(self.layers(self.embed(input_ids.t()))), labels.t())


BLOCK_STYLES = {
    "layers.*.qkv": {"style": "packed_colwise", "parts": 3},
    "layers.*.out": "rowwise",
    "layers.*.gate_up": "packed_colwise",
    "layers.*.down": "rowwise",
}
EXPERT_STYLES = {
    "layers.*.experts.up": "colwise",
    "layers.*.experts.down": "rowwise",
}

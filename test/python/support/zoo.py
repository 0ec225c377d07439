"""Small Hugging Face models of many architectures, each with its batches."""

import torch
import transformers as hf
from torch import nn

from models import (
    SEQUENCE,
    VOCABULARY,
    Regression,
    token_batches,
)

ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}
TEXT = ENCODER | {"vocab_size": VOCABULARY, "pad_token_id": 1, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
VISION = ENCODER | {"image_size": 8, "patch_size": 4, "num_labels": 5}
TWO_STACKS = {
    "vocab_size": VOCABULARY,
    "d_model": 32,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
}
T5 = {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1}
STAGES = {"hidden_sizes": [8, 12], "depths": [1, 1], "num_labels": 5}


def padded():
    mask = (torch.arange(SEQUENCE) < torch.tensor([[8], [5], [7], [3]])).long()
    return [batch | {"attention_mask": mask} for batch in token_batches(rows=4)]


def classes():
    return [batch | {"labels": torch.randint(2, (4,))} for batch in padded()]


def images(size=8):
    return [
        {"pixel_values": torch.randn(4, 3, size, size), "labels": torch.randint(5, (4,))}
        for _ in range(2)
    ]


def speech():
    labels = (batch["labels"] for batch in token_batches(rows=4))
    return [{"input_features": torch.randn(4, 6, 10), "labels": each} for each in labels]


WHISPER = {"num_mel_bins": 6, "max_source_positions": 5, "decoder_start_token_id": 1}
ZOO = {
    "bert": (hf.AutoModelForMaskedLM, TEXT, padded),
    "roberta": (hf.AutoModelForSequenceClassification, TEXT, classes),
    "albert": (hf.AutoModelForMaskedLM, TEXT | {"embedding_size": 16}, padded),
    "t5": (hf.AutoModelForSeq2SeqLM, T5 | {"num_heads": 4, "decoder_start_token_id": 0}, padded),
    "bart": (hf.AutoModelForSeq2SeqLM, TWO_STACKS, padded),
    "whisper": (
        hf.AutoModelForSpeechSeq2Seq,
        TWO_STACKS | WHISPER | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
        speech,
    ),
    "vit": (hf.AutoModelForImageClassification, VISION, images),
    "dinov2": (hf.AutoModelForImageClassification, VISION, images),
    "convnext": (
        hf.AutoModelForImageClassification,
        STAGES | {"num_stages": 2, "layer_scale_init_value": 1.0},
        lambda: images(16),
    ),
    "resnet": (
        hf.AutoModelForImageClassification,
        STAGES | {"embedding_size": 8, "layer_type": "basic"},
        lambda: images(16),
    ),
    "mixtral": (hf.AutoModelForCausalLM, DECODER | {"num_local_experts": 4}, padded),
    "llama4_text": (
        hf.AutoModelForCausalLM,
        DECODER | {"num_local_experts": 4, "intermediate_size_mlp": 48},
        padded,
    ),
    "qwen3_moe": (
        hf.AutoModelForCausalLM,
        DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
        padded,
    ),
}


def build(name):
    """Builds the model without dropout, whose random numbers would differ from PyTorch's."""
    kind, settings, _ = ZOO[name]
    config = hf.AutoConfig.for_model(name, **settings)
    for key, value in config.to_dict().items():
        if "drop" in key and isinstance(value, float):
            setattr(config, key, 0.0)
    return kind.from_config(config).train()


def normalised():
    return Regression(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))

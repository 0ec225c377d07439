"""Models as people have them: Hugging Face's encoders and their like, adapters, and buffers."""

import peft
import pytest
import torch
import transformers as hf
from torch import nn

import distopt
from models import (
    SEQUENCE,
    VOCABULARY,
    Regression,
    llama,
    regression_batches,
    token_batches,
    token_loss,
)
from reference import assert_trains_like_pytorch, sgd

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
    "qwen3_moe": (
        hf.AutoModelForCausalLM,
        DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
        padded,
    ),
}


def build(name):
    """Without dropout, whose numbers are not PyTorch's."""
    kind, settings, _ = ZOO[name]
    config = hf.AutoConfig.for_model(name, **settings)
    for key, value in config.to_dict().items():
        if "drop" in key and isinstance(value, float):
            setattr(config, key, 0.0)
    return kind.from_config(config).train()


@pytest.mark.parametrize("name", ZOO)
def test_a_model_of_hugging_face(name):
    assert_trains_like_pytorch(build(name), ZOO[name][2](), mesh={"dp": 2, "mp": 2})


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
def test_mp_cuts_the_experts_of_a_stock_mixture(implementation):
    model = build("mixtral")
    model.set_experts_implementation(implementation)
    report = assert_trains_like_pytorch(model, padded(), mesh={"mp": 2})
    styles = report["plan"]["mp_config"]["parallelize_plan"]
    assert styles["model.layers.*.mlp.experts.gate_up_proj"]["style"] == "packed_colwise"
    assert styles["model.layers.*.mlp.experts.down_proj"] == "rowwise"


def test_hugging_faces_plan_for_whole_experts():
    model = build("qwen3_moe")
    styles = {f"model.{key}": style for key, style in model.config.base_model_ep_plan.items()}
    plan = {"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": styles}}
    report = assert_trains_like_pytorch(model, padded(), **plan)
    assert "expertwise" in report["plan"]["mp_config"]["parallelize_plan"].values()


def test_lora_adapters_train_on_a_frozen_model():
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    model = peft.get_peft_model(llama(num_hidden_layers=1), config)
    report = assert_trains_like_pytorch(model, padded(), mesh={"dp": 2, "mp": 2})
    styles = report["plan"]["mp_config"]["parallelize_plan"]
    assert styles["base_model.model.model.layers.*.mlp.up_proj"] == "colwise"
    assert styles["base_model.model.model.layers.*.mlp.down_proj.base_layer"] == "rowwise"


class Translator(nn.Module):
    """PyTorch's own recurrent and attention layers, and a parameter that nothing uses."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 8)
        self.lstm = nn.LSTM(8, 4, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(8, 8, batch_first=True)
        self.stacks = nn.Transformer(8, 2, 1, 1, 12, dropout=0.0, batch_first=True)
        self.head = nn.Linear(8, VOCABULARY)
        self.unused = nn.Linear(2, 2)

    def forward(self, input_ids, labels, attention_mask):
        x = self.embed(input_ids)
        hidden = self.stacks(
            self.lstm(x)[0],
            self.gru(x)[0],
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(SEQUENCE),
            tgt_is_causal=True,
            memory_key_padding_mask=attention_mask == 0,
        )
        return token_loss(self.head(hidden), labels)


def test_pytorchs_own_layers():
    assert_trains_like_pytorch(Translator(), padded(), mesh={"dp": 2, "mp": 2})


def normalised():
    return Regression(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))


@pytest.mark.parametrize(
    "plan",
    [
        {"mesh": {"dp": 4}, "dp_config": {"sharding_level": 3}},
        {"mesh": {"pp": 2, "mp": 2}, "pp_config": {"split_spec": {"layers.1": "beginning"}}},
        {"mesh": {}, "recompute": ["layers.1"]},
    ],
    ids=["rows", "stages", "recomputed"],
)
def test_batch_norm_keeps_the_whole_batchs_statistics(plan):
    assert_trains_like_pytorch(normalised(), regression_batches(), **plan)


def test_batch_norm_cannot_be_cut_into_micro_batches():
    model = normalised()
    with pytest.raises(distopt.Error, match="micro"):
        distopt.parallelize(model, sgd(model), regression_batches()[0], mesh={}, micro_batches=2)

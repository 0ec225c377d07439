"""Real-world models: Hugging Face's many architectures, adapters, and buffers."""

import peft
import pytest
from torch import nn

import distopt
from models import (
    SEQUENCE,
    VOCABULARY,
    llama,
    regression_batches,
    token_loss,
)
from reference import assert_trains_like_pytorch, sgd
from zoo import (
    ZOO,
    build,
    normalised,
    padded,
)


@pytest.mark.parametrize("name", ZOO)
def test_a_model_of_hugging_face(name):
    assert_trains_like_pytorch(build(name), ZOO[name][2](), mesh={"dp": 2, "mp": 2})


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
def test_mp_shards_the_experts_of_a_stock_mixture(implementation):
    model = build("mixtral")
    model.set_experts_implementation(implementation)
    report = assert_trains_like_pytorch(model, padded(), mesh={"mp": 2})
    styles = report["plan"]["mp_config"]["parallelize_plan"]
    assert styles["model.layers.*.mlp.experts.gate_up_proj"]["style"] == "packed_colwise"
    assert styles["model.layers.*.mlp.experts.down_proj"] == "rowwise"


def test_hugging_faces_plan_for_expert_parallelism():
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


@pytest.mark.parametrize(
    "plan",
    [
        {"mesh": {"dp": 4}, "dp_config": {"sharding_level": 3}},
        {"mesh": {"pp": 2, "mp": 2}, "pp_config": {"split_spec": {"layers.1": "beginning"}}},
        {"mesh": {}, "recompute": ["layers.1"]},
    ],
    ids=["rows", "stages", "recomputed"],
)
def test_batch_norm_keeps_the_global_batchs_statistics(plan):
    assert_trains_like_pytorch(normalised(), regression_batches(), **plan)


def test_batch_norm_cannot_be_split_into_micro_batches():
    model = normalised()
    with pytest.raises(distopt.Error, match="micro"):
        distopt.parallelize(model, sgd(model), regression_batches()[0], mesh={}, micro_batches=2)

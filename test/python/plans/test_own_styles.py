"""A plan that names no styles gets the model's own."""

import json

import peft
import pytest
from torch import nn

import distopt
from distopt.runtime.client import Bundle
from models import LLAMA_STYLES, Regression, llama, regression_batches, token_batches
from reference import assert_trains_like_pytorch

STYLES = {"layers.0": "colwise", "layers.2.weight": "rowwise"}


class Handed(Exception):
    """Carries the plan that the compiler would get."""


@pytest.fixture
def config_for(monkeypatch):
    def intercept(sources, launch, job):
        raise Handed(json.loads(sources.plan))

    def config_for(model, batch, **plan):
        with pytest.raises(Handed) as raised:
            distopt.parallelize(model, None, batch, **plan)
        return raised.value.args[0].get("mp_config")

    monkeypatch.setattr(Bundle, "compile", intercept)
    return config_for


def with_styles():
    model = Regression()
    model.tp_plan = STYLES | {"layers.*.gate": "colwise", "layers.7": "rowwise"}
    return model


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, **batch):
        return self.inner(**batch).loss


def test_a_wrapped_model_of_hugging_face(config_for):
    model = Wrapper(llama(num_hidden_layers=1, tie_word_embeddings=True))
    expected = LLAMA_STYLES | {
        "model.embed_tokens": "embedding_rowwise",
        "lm_head": "colwise_gather_output",
    }
    assert config_for(model, token_batches()[0], mesh={"mp": 2}) == {
        "parallelize_plan": {f"inner.{pattern}": style for pattern, style in expected.items()}
    }


def test_the_styles_of_the_configuration():
    model = llama(num_hidden_layers=1)
    model.tp_plan = model.model.tp_plan = None
    report = assert_trains_like_pytorch(model, token_batches(), mesh={"mp": 2})
    assert report["plan"]["mp_config"]["parallelize_plan"] == LLAMA_STYLES


def test_patterns_that_match_nothing_are_dropped():
    report = assert_trains_like_pytorch(with_styles(), regression_batches(), mesh={"mp": 2})
    assert report["plan"]["mp_config"]["parallelize_plan"] == STYLES


@pytest.mark.parametrize(
    ("mp", "given", "expected"),
    [
        (1, None, None),
        (2, {"parallelize_plan": None}, {"parallelize_plan": STYLES}),
        (2, {"sequence_parallel": True}, {"sequence_parallel": True, "parallelize_plan": STYLES}),
        (2, {"parallelize_plan": {"x": "rowwise"}}, {"parallelize_plan": {"x": "rowwise"}}),
        (2, [], []),
    ],
    ids=["no_axis", "null", "other_keys", "the_users", "wrong_type"],
)
def test_only_missing_styles_are_filled_in(mp, given, expected, config_for):
    batch = regression_batches()[0]
    assert config_for(with_styles(), batch, mesh={"mp": mp}, mp_config=given) == expected


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("norm", [nn.utils.parametrizations.weight_norm, nn.utils.weight_norm])
def test_a_layer_under_weight_norm_takes_its_style(norm):
    model = Regression(norm(nn.Linear(6, 64)), nn.Tanh(), norm(nn.Linear(64, 3)))
    for layer in model.layers[::2]:
        # The older API keeps a computed weight, which cannot be copied.
        vars(layer).pop("weight", None)
    model.tp_plan = {"layers.0": "colwise", "layers.2": "rowwise"}
    report = assert_trains_like_pytorch(model, regression_batches(), mesh={"mp": 2})
    assert not report["collectives"].get("all_gather")


LAYERS = {"target_modules": ["q_proj", "down_proj"]}
DRAWN = {"r": 2, "init_lora_weights": False}
ADAPTERS = {
    "dora": lambda: peft.LoraConfig(**LAYERS, **DRAWN, use_dora=True),
    "tables": lambda: peft.LoraConfig(target_modules=["embed_tokens", "lm_head"], **DRAWN),
    "saved": lambda: peft.LoraConfig(
        **LAYERS, **DRAWN, modules_to_save=["embed_tokens", "lm_head"]
    ),
    "saved_block": lambda: peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["mlp"]),
    "tokens": lambda: peft.LoraConfig(**LAYERS, **DRAWN, trainable_token_indices=[3, 5]),
    "ia3": lambda: peft.IA3Config(**LAYERS, feedforward_modules=["down_proj"]),
    "loha": lambda: peft.LoHaConfig(**LAYERS, r=2),
    "prefix": lambda: peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    "prompt": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
}


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("name", ADAPTERS)
def test_adapters_under_the_models_own_styles(name):
    base = llama(num_hidden_layers=1, tie_word_embeddings=True)
    model = peft.get_peft_model(base, ADAPTERS[name]())
    plan = {"mesh": {"mp": 2}, "dynamic_shapes": False}
    report = assert_trains_like_pytorch(model, token_batches(), **plan)
    assert any("up_proj" in each for each in report["plan"]["mp_config"]["parallelize_plan"])

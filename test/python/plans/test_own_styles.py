"""A plan that names no styles gets the model's own."""

import json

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

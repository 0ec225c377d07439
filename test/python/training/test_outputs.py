"""What a call gives beside its loss, and `predict`."""

import collections
import copy
import dataclasses
import types

import pytest
import torch
from torch import nn
from torch.nn import functional

import distopt
from models import llama, token_batches
from reference import sgd

CUBE = {
    "mesh": {"dp": 2, "pp": 2, "mp": 2},
    "pp_config": {"split_spec": "model.layers"},
    "micro_batches": 2,
}
SPLIT = {"mesh": {"dp": 2}, "micro_batches": 2}

Pair = collections.namedtuple("Pair", ["loss", "logits"])


@dataclasses.dataclass
class Record:
    loss: torch.Tensor
    logits: torch.Tensor


class Classifier(nn.Module):
    def __init__(self, pack):
        super().__init__()
        self.linear, self.pack = nn.Linear(6, 3), pack

    def forward(self, x, y=None):
        logits = self.linear(x)
        return logits if y is None else self.pack(functional.cross_entropy(logits, y), logits, y)


def points(rows=8):
    return {"x": torch.randn(rows, 6), "y": torch.randint(3, (rows,))}


def with_metrics(loss, logits, y):
    accuracy = (logits.argmax(-1) == y).float().mean()
    metrics = {"largest": logits.max(), "accuracy": accuracy.item()}
    return {"loss": loss, "logits": logits, "rows": len(y), "size": y.shape[0], "metrics": metrics}


def test_logits_and_hidden_states_of_a_language_model():
    model, (batch, other) = llama(), token_batches()
    twin, flags = copy.deepcopy(model), {"output_hidden_states": True, "use_cache": False}
    names = ["logits", "hidden_states"]
    with distopt.parallelize(model, sgd(model), batch | flags, outputs=names, **CUBE) as trainer:
        ids = other["input_ids"][:3, :5]
        predicted, expected = trainer.predict(input_ids=ids), twin(ids)
        assert type(predicted) is type(expected)
        torch.testing.assert_close(predicted["logits"], expected.logits)
        keys = [each.past_key_values.layers[1].keys for each in (predicted, expected)]
        torch.testing.assert_close(*keys)
        assert trainer.steps == 0

        trainer.step(**batch, **flags)
        torch.testing.assert_close(dict(trainer.outputs), dict(twin(**batch, **flags)))


@pytest.mark.quick
def test_scalars_are_those_of_the_global_batch():
    model = Classifier(with_metrics)
    with distopt.parallelize(model, sgd(model), points(), **SPLIT) as trainer:
        for call in (trainer.step, trainer.accumulate, trainer.evaluate, trainer.step):
            batch = points()
            expected = model(**batch)
            call(**batch)
            assert trainer.outputs.keys() == expected.keys() - {"logits"}
            assert (trainer.outputs["rows"], trainer.outputs["size"]) == (8, 8)
            torch.testing.assert_close(trainer.outputs.metrics, expected["metrics"])
        with pytest.raises(KeyError, match=r"no output 'logits' .* name it in parallelize"):
            trainer.outputs["logits"]


@pytest.mark.parametrize(
    ("pack", "name"),
    [
        (lambda loss, logits, y: (loss, logits), 1),
        (lambda loss, logits, y: Pair(loss, logits), "logits"),
        (lambda loss, logits, y: Record(loss, logits), "logits"),
        (lambda loss, logits, y: types.SimpleNamespace(loss=loss, logits=logits), "logits"),
    ],
    ids=["tuple", "named_tuple", "dataclass", "namespace"],
)
def test_each_kind_of_result(pack, name):
    model, batch = Classifier(pack), points()
    with distopt.parallelize(model, sgd(model), batch, outputs=[name], mesh={}) as trainer:
        logits = model(batch["x"])
        torch.testing.assert_close(trainer.predict(**batch)[name], logits)
        torch.testing.assert_close(trainer.predict(x=batch["x"]), logits)
        assert trainer.step(**batch) == pytest.approx(
            functional.cross_entropy(logits, batch["y"]).item()
        )
        torch.testing.assert_close(trainer.outputs[name], logits)


def test_one_trace_gives_outputs_of_all_shapes_and_their_views():
    """A trace for each shape would end in a warning, which fails a test."""
    model = Classifier(lambda loss, logits, y: (loss, logits, logits.T[1:, 1:], y[1:], y.detach()))
    with distopt.parallelize(model, None, points(), mesh={"dp": 2}) as trainer:
        for rows in range(3, 9):
            batch = points(rows)
            predicted = trainer.predict(**batch)
            torch.testing.assert_close(predicted, model(**batch))
            assert predicted[2].data_ptr() == predicted[1][1, 1].data_ptr()


def test_an_output_outlives_the_next_step():
    model, batches = Classifier(with_metrics), [points(), points()]
    expected = model(batches[0]["x"])
    with distopt.parallelize(model, sgd(model), batches[0], outputs="logits", mesh={}) as trainer:
        trainer.step(**batches[0])
        first = trainer.outputs
        trainer.step(**batches[1])
    torch.testing.assert_close(first.logits, expected)


def test_predict_is_in_eval_mode_and_leaves_the_model_in_its_own():
    model, batch = Classifier(with_metrics), points()
    model.linear = nn.Sequential(nn.Dropout(0.5), model.linear)
    with distopt.parallelize(model, sgd(model), batch, mesh={"dp": 2}) as trainer:
        predicted = trainer.predict(x=batch["x"])
    assert model.training
    torch.testing.assert_close(predicted, model.eval()(batch["x"]))


def test_a_scalar_that_cannot_be_computed_is_refused_only_when_it_is_wanted():
    model = Classifier(lambda loss, logits, y: {"loss": loss, "odd": logits.lgamma().sum()})
    batch = points()
    with pytest.raises(distopt.Error, match="lgamma"):
        distopt.parallelize(model, sgd(model), batch, outputs=["odd"], mesh={})
    with distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer:
        expected = model(**batch)["loss"].item()
        assert trainer.step(**batch) == pytest.approx(expected)
        with pytest.raises(distopt.Error, match=r"(?s)scalars are left out.*lgamma"):
            trainer.outputs["odd"]


def test_a_name_that_the_model_does_not_return():
    model = Classifier(with_metrics)
    with pytest.raises(distopt.Error, match=r"outputs names 'logit', .* \['loss', 'logits'"):
        distopt.parallelize(model, None, points(), outputs=["logit"], mesh={})

"""The trainer's life: its plan, its batches, its state and its end."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import distopt
from models import VOCABULARY, Regression, gpt2, regression_batches, token_batches
from reference import adamw, assert_trains_like_pytorch, loss_of, sgd


def test_importing_the_package_does_not_import_torch():
    code = "import sys, distopt; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_an_optimizer_a_step_only_evaluates():
    model, batches = Regression(), regression_batches()
    with distopt.parallelize(model, None, batches[0], mesh={"dp": 2}, micro_batches=2) as trainer:
        for batch in batches:
            assert trainer.step(**batch) == pytest.approx(loss_of(model, batch).item(), rel=1e-5)
        torch.testing.assert_close(trainer.state_dict(), dict(model.state_dict()), rtol=0, atol=0)


def test_buffers_and_shared_modules():
    shared, norm = nn.Linear(6, 6), nn.BatchNorm1d(6).eval()
    norm.running_mean.normal_()
    norm.num_batches_tracked += 5
    model = Regression(shared, norm, shared, nn.Linear(6, 3))
    model.register_buffer("transient", torch.ones(2), persistent=False)
    assert_trains_like_pytorch(model, regression_batches(), mesh={"dp": 2})


class Partly(Regression):
    """Has a frozen layer, an unused one, and a buffer of each kind."""

    def __init__(self):
        super().__init__()
        self.layers[0].requires_grad_(False)
        self.unused = nn.Linear(2, 2)
        self.register_buffer("shift", torch.randn(6))
        self.register_buffer("order", torch.randperm(6), persistent=False)

    def forward(self, x, y):
        return super().forward((x + self.shift)[:, self.order], y)


def test_frozen_and_unused_parameters_under_styles():
    styles = {"layers.0": "colwise", "layers.2": "rowwise", "unused": "colwise"}
    plan = {"mesh": {"dp": 2, "mp": 2}, "mp_config": {"parallelize_plan": styles}}
    assert_trains_like_pytorch(Partly(), regression_batches(), adamw, micro_batches=2, **plan)


def test_a_plain_step_has_no_norm_and_no_scale():
    model, (batch, *_) = Regression(), regression_batches()
    with distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer:
        trainer.step(**batch)
        assert (trainer.gradient_norm, trainer.loss_scale, trainer.skipped_steps) == (None,) * 3


@pytest.fixture(scope="module")
def language_model():
    torch.manual_seed(0)
    model, batch = gpt2(), token_batches()[0]
    with distopt.parallelize(model, None, batch, mesh={"dp": 2}) as trainer:
        yield trainer, model, batch


def test_the_model_loads_the_state(language_model):
    trainer, model, _ = language_model
    other = gpt2()
    other.load_state_dict(trainer.state_dict())
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_batch_may_be_narrower_strided_and_in_any_order(language_model):
    trainer, _, batch = language_model
    strided = batch["labels"].T.contiguous().T
    assert trainer.step(labels=strided, input_ids=batch["input_ids"].int()) == trainer.step(**batch)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ids: {"tokens": ids}, "specify either input_ids or inputs_embeds"),
        (lambda ids: {"input_ids": ids[:3]}, "fails while it is captured: .* batch_size"),
        (lambda ids: {"input_ids": ids.float()}, '"input_ids" is of torch.float32, .* torch.int64'),
        (lambda ids: {"input_ids": ids.tolist()}, '"input_ids" must be a tensor, not a list'),
        (lambda ids: {"input_ids": ids.to("meta")}, '"input_ids" must be a dense tensor'),
        (lambda ids: {"input_ids": torch.full_like(ids, VOCABULARY)}, f"input_ids.*{VOCABULARY}"),
        (lambda ids: {"input_ids": torch.full_like(ids, -100)}, "input_ids.*-100"),
    ],
    ids=["keys", "shape", "dtype", "list", "meta", "too_large", "negative"],
)
def test_a_wrong_batch_is_refused_and_harms_nothing(change, message, language_model):
    trainer, _, batch = language_model
    loss = trainer.step(**batch)
    with pytest.raises(distopt.Error, match=message):
        trainer.step(**change(batch["input_ids"]), labels=batch["labels"])
    assert trainer.step(**batch) == loss


def test_a_closed_trainer_says_so():
    model, (batch, *_) = Regression(), regression_batches()
    with distopt.parallelize(model, None, batch, mesh={"dp": 2}) as trainer:
        pass
    trainer.close()
    for use in (lambda: trainer.step(**batch), trainer.state_dict, lambda: trainer.report):
        with pytest.raises(distopt.Error, match="the trainer is closed"):
            use()


def test_keywords_and_the_optimizer_override_a_plan_file(tmp_path):
    path = tmp_path / "plan.json"
    path.write_text('{"mesh": {"dp": 2}, "micro_batches": 2, "optimizer": {"type": "adam"}}')
    report = assert_trains_like_pytorch(
        Regression(), regression_batches(), plan=path, mesh={"dp": 3}
    )
    assert (report["ranks"], report["plan"]["micro_batches"]) == (3, 2)


def test_the_reported_plan_is_a_plan():
    model, (batch, *_) = Regression(), regression_batches()
    with distopt.parallelize(model, sgd(model), batch, mesh={"dp": 2}, micro_batches=3) as trainer:
        report = trainer.report
    with distopt.parallelize(model, sgd(model), batch, plan=report["plan"]) as trainer:
        assert trainer.report == report


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "plan.json: error: cannot read: No such file"),
        (b'{\n  "mesh": {,}}', "plan.json: error: parse error at line 2, column 12"),
        (b"[]", "plan.json: error: the plan must be a JSON object"),
        (b'{"mesh": {"dp": 2, "dp": 4}}', 'plan.json: error: the key "dp" appears twice'),
        (b"\x80\x81 binary", "plan.json: error: parse error at line 1, column 1"),
        (json.dumps({"mesh": {"dq": 2}}).encode(), "plan.json.*dq"),
    ],
    ids=["missing", "syntax", "list", "repeated", "binary", "unknown_axis"],
)
def test_a_bad_plan_file(text, message, tmp_path):
    path = tmp_path / "plan.json"
    if text is not None:
        path.write_bytes(text)
    with pytest.raises(distopt.Error, match=message):
        distopt.parallelize(Regression(), None, regression_batches()[0], plan=path)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"plan": 3}, "must be a file's path or a dict"),
        ({"mesh": {"dp"}}, "not expressible in JSON"),
        ({"mesh": {}, "micro_batchs": 2}, "micro_batchs"),
        ({"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"layer.0": "colwise"}}}, "layer.0"),
        ({"mesh": {}, "backend": "abacus"}, "abacus"),
    ],
    ids=["type", "set", "unknown_key", "unmatched_pattern", "backend"],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(distopt.Error, match=message):
        distopt.parallelize(Regression(), None, regression_batches()[0], **keywords)


@pytest.mark.parametrize(("content", "message"), [(None, "not a file"), ("text", "cannot load")])
def test_a_bad_library(content, message, tmp_path, monkeypatch):
    path = tmp_path / "libdistopt.so"
    if content:
        path.write_text(content)
    monkeypatch.setenv("DISTOPT_LIBRARY", str(path))
    with pytest.raises(distopt.Error, match=message):
        distopt.parallelize(Regression(), None, regression_batches()[0], mesh={})


def test_a_plan_takes_the_types_of_numpy_and_pytorch():
    model, batch = Regression(), regression_batches()[0]
    keys = {"mesh": {"dp": np.int64(2)}, "precision": torch.bfloat16}
    plan = distopt.estimate(model, None, batch, **keys)["plan"]
    assert (plan["mesh"]["dp"], plan["precision"]) == (2, "bf16")


def test_an_empty_batch_is_refused():
    model, batch = Regression(), regression_batches()[0]
    with pytest.raises(distopt.Error, match="the batch has no rows"):
        distopt.parallelize(model, None, batch, mesh={}).step(**regression_batches(rows=0)[0])

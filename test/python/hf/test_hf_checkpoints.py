"""Checkpoints and resuming under `distopt.hf.Trainer`."""

import copy

import peft
import pytest
import torch
import transformers

import distopt.hf
from hugging_face import arguments, assert_same_logs, logs_of, pad, texts
from models import llama
from reference import assert_same_training, snapshot

SAVING = {"save_strategy": "steps", "save_steps": 2}
ZERO = {"mesh": {"dp": 2}, "dp_config": {"sharding_level": 3}}


def train(model, folder, resumed=None, settings=SAVING, **keywords):
    """Without a plan, the original trains."""
    kind = distopt.hf.Trainer if keywords else transformers.Trainer
    args = arguments(folder, per_device_train_batch_size=2 if keywords else 4, **settings)
    trainer = kind(copy.deepcopy(model), args, pad, texts(16), texts(4, seed=1), **keywords)
    trainer.train(resumed and str(resumed))
    return trainer


def small(**changes):
    return llama(num_hidden_layers=1, **changes)


def with_lora():
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, lora_dropout=0.2, init_lora_weights=False)
    return peft.get_peft_model(small(), config)


@pytest.mark.parametrize(
    "make", [lambda: small(attention_dropout=0.2), with_lora], ids=["", "lora"]
)
def test_a_run_with_dropout_resumes_under_another_plan(make, tmp_path):
    model, settings = make(), SAVING | {"gradient_accumulation_steps": 2, "num_train_epochs": 2}
    unbroken = train(model, tmp_path, None, settings, plan=ZERO)
    plan = {"mesh": {"dp": 2, "mp": 2}}
    resumed = train(model, tmp_path / "resumed", tmp_path / "checkpoint-2", settings, plan=plan)
    assert_same_logs(logs_of(resumed)[:-1], logs_of(unbroken)[:-1])
    assert_same_training(resumed.model.state_dict(), unbroken.model.state_dict(), snapshot(model))


def test_a_meta_model_starts_from_a_folder_and_from_the_originals_checkpoint(tmp_path):
    model = small()
    model.save_pretrained(tmp_path / "start")
    expected = train(model, tmp_path / "original").model.state_dict()
    with torch.device("meta"):
        empty = small()
    fresh = train(empty, tmp_path, plan=ZERO, weights=tmp_path / "start")
    resumed = train(empty, tmp_path / "resumed", tmp_path / "original/checkpoint-2", plan=ZERO)
    for trainer in (fresh, resumed):
        assert_same_training(trainer.model.state_dict(), expected, snapshot(model))


def test_a_finished_run_that_is_resumed_saves_its_weights_again(tmp_path):
    expected = train(small(), tmp_path, plan=ZERO).model.state_dict()
    with torch.device("meta"):
        empty = small()
    train(empty, tmp_path, tmp_path / "checkpoint-4", plan=ZERO).save_model()
    saved = transformers.LlamaForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(saved.state_dict(), expected, rtol=0, atol=0)


def test_a_model_is_saved_although_it_has_outgrown_its_optimizer(tmp_path):
    trainer = train(small(), tmp_path, plan=ZERO)
    trainer.model.resize_token_embeddings(70, mean_resizing=False)
    trainer.save_model()
    saved = transformers.LlamaForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(saved.state_dict(), trainer.model.state_dict(), rtol=0, atol=0)
    with pytest.raises(distopt.Error, match=r"exp_avg.* has the shape \[61, 32\], not \[70, 32\]"):
        trainer.distopt.save(tmp_path / "run")


def test_each_new_model_has_the_folders_weights_before_a_callback_sees_it(tmp_path):
    (model := small()).save_pretrained(tmp_path / "start")
    seen = []

    class Copying(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, model, **_):
            seen.append(snapshot(model))

    def make_empty():
        with torch.device("meta"):
            return small()

    keywords = {"weights": tmp_path / "start", "callbacks": [Copying()]}
    given = (arguments(tmp_path), pad, texts(4))
    trainer = distopt.hf.Trainer(None, *given, model_init=make_empty, **keywords)
    trainer.train()
    trainer.train()
    torch.testing.assert_close(seen, [model.state_dict()] * 2, rtol=0, atol=0)
    with pytest.raises(distopt.Error, match="weights is for a model on the meta device"):
        distopt.hf.Trainer(model, *given, **keywords)


def test_the_best_checkpoint_is_kept_and_loaded(tmp_path):
    settings = {"save_strategy": "steps", "save_steps": 1, "save_total_limit": 1}
    settings |= {"eval_strategy": "steps", "load_best_model_at_end": True, "learning_rate": 0.1}
    model = small()
    theirs = train(model, tmp_path / "theirs", None, settings)
    ours = train(model, tmp_path / "ours", None, settings, plan=ZERO)
    assert ours.state.best_global_step == theirs.state.best_global_step < 4
    kept = [x.name for x in (tmp_path / "ours").iterdir()]
    assert kept == [f"checkpoint-{ours.state.best_global_step}"]
    assert_same_training(ours.model.state_dict(), theirs.model.state_dict(), snapshot(model))

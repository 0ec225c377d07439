"""`distopt.hf.Trainer` against `transformers.Trainer`."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

import distopt
import distopt.hf
from hugging_face import arguments, assert_same_logs, logs_of, pad, texts, token_accuracy
from models import VOCABULARY, Regression, llama, regression_batches
from reference import assert_same_training, snapshot

DP2 = {"mesh": {"dp": 2}}
HALVED = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2}


def compare(model, folder, plan, settings, mixin=object, name="Trainer", **keywords):
    """Trains with both, where distopt's has two replicas. Returns its trainer and the original."""
    start, trainers = snapshot(model), []
    kind = getattr(transformers, name.replace("Trainer", "TrainingArguments"))
    for package, more in ((transformers, {}), (distopt.hf, {"plan": plan})):
        args = arguments(folder / package.__name__, kind, **settings, **HALVED if more else {})
        bases = (getattr(package, name),) if mixin is object else (mixin, getattr(package, name))
        own = copy.deepcopy(keywords)
        trainers.append(type("Own", bases, {})(copy.deepcopy(model), args, **own, **more))
        trainers[-1].train()
    theirs, ours = trainers
    assert_same_logs(logs_of(ours), logs_of(theirs))
    assert_same_training(ours.model.state_dict(), theirs.model.state_dict(), start)
    return ours, theirs


class Events(transformers.TrainerCallback):
    def __init__(self):
        self.seen = []

    def on_substep_end(self, args, state, control, **_):
        self.seen.append(state.global_step)

    def on_step_end(self, args, state, control, model, **_):
        self.seen.append(model.model.norm.weight.sum().item())
        control.should_training_stop = state.global_step == 5


def test_schedule_accumulation_clipping_logging_callbacks_and_metrics(tmp_path):
    plan = {"mesh": {"dp": 2, "pp": 2, "mp": 2}, "pp_config": {"split_spec": "model.layers"}}
    settings = {
        "gradient_accumulation_steps": 2,
        "num_train_epochs": 2,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 1,
        "max_grad_norm": 0.5,
        "eval_strategy": "epoch",
        "include_num_input_tokens_seen": "non_padding",
        "activation_checkpointing": True,
    }
    ours, theirs = compare(
        llama(),
        tmp_path,
        plan | {"dp_config": {"sharding_level": 3}},
        settings,
        data_collator=pad,
        train_dataset=texts(19),
        eval_dataset=texts(7, seed=1),
        compute_metrics=token_accuracy,
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
        callbacks=[Events()],
    )
    assert ours.distopt.report["ranks"] == 8
    assert ours.distopt.steps == 5
    assert ours.pop_callback(Events).seen == pytest.approx(theirs.pop_callback(Events).seen)


def classifier():
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        num_labels=3,
    )
    return transformers.BertForSequenceClassification(config)


def labelled(count):
    rows = torch.randint(VOCABULARY, (count, 6))
    return [{"input_ids": row, "labels": int(row[0]) % 3} for row in rows]


class WeightedLoss:
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = functional.cross_entropy(outputs.logits, labels, torch.tensor([1.0, 2.0, 3.0]))
        loss = loss * (1 + self.state.global_step / 10)
        if self.state.global_step % 2:
            self.log({"largest": outputs.logits.max().item()})
        return (loss, outputs) if return_outputs else loss


@pytest.mark.parametrize(
    ("mixin", "settings"),
    [(WeightedLoss, {"max_grad_norm": 0}), (object, {"label_smoothing_factor": 0.1})],
    ids=["own_loss", "smoothing"],
)
def test_a_classifier_with_another_loss(mixin, settings, tmp_path):
    settings = settings | {"gradient_accumulation_steps": 2}
    ours, theirs = compare(classifier(), tmp_path, DP2, settings, mixin, train_dataset=labelled(20))
    unlabelled = [{"input_ids": row["input_ids"]} for row in labelled(5)]
    predictions = (each.predict(unlabelled).predictions for each in (ours, theirs))
    np.testing.assert_allclose(*predictions, atol=1e-5)


class Tuples(Regression):
    def forward(self, x, labels):
        return super().forward(x, labels), self.layers(x)


def points():
    (batch,) = regression_batches(rows=12, steps=1)
    return [{"x": x, "labels": y} for x, y in zip(batch["x"], batch["y"], strict=True)]


@pytest.mark.quick
def test_a_plain_module_is_evaluated_before_and_during_its_training(tmp_path):
    model, data = Tuples(), points()
    compare(model, tmp_path, DP2, {"eval_on_start": True}, train_dataset=data, eval_dataset=data)
    trainer = distopt.hf.Trainer(model, arguments(tmp_path), train_dataset=data, plan=DP2)
    loss = trainer.evaluate(data)["eval_loss"]
    assert loss == pytest.approx(model(**transformers.default_data_collator(data))[0].item())
    trainer.train()
    assert trainer.evaluate(data)["eval_loss"] < loss


class Masking(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **_):
        model.layers[0].weight.grad[:5] = 0


def test_a_callback_changes_the_gradients(tmp_path):
    settings = {"gradient_accumulation_steps": 2, "max_grad_norm": 0.1}
    with pytest.warns(UserWarning, match="Masking.on_pre_optimizer_step may use the gradients"):
        compare(Tuples(), tmp_path, DP2, settings, train_dataset=points(), callbacks=[Masking()])


class Adversarial:
    def training_step(self, model, inputs, num_items_in_batch=None):
        loss = super().training_step(model, inputs, num_items_in_batch)
        bias = model.layers[0].bias
        bias.data += (shift := 0.1 * bias.grad.sign())
        super().training_step(model, inputs, num_items_in_batch)
        bias.data -= shift
        return loss


def test_a_training_step_uses_the_gradients_of_two_passes(tmp_path):
    with pytest.warns(UserWarning, match="Own.training_step may use the gradients"):
        compare(Tuples(), tmp_path, DP2, {}, Adversarial, train_dataset=points())


class OnlyTheHead:
    def create_optimizer(self):
        self.optimizer = torch.optim.RMSprop(self.model.layers[2].parameters(), eps=0.01)


def test_gradients_outside_the_optimizer_count_for_clipping(tmp_path):
    compare(Tuples(), tmp_path, DP2, {"max_grad_norm": 0.1}, OnlyTheHead, train_dataset=points())


def test_answers_places_in_rows_of_any_length(tmp_path):
    """The loss ignores the places past the end, by a number that is the rows' length."""
    model = transformers.BertForQuestionAnswering(classifier().config)
    model.qa_outputs = torch.nn.Linear(16, 2)

    def collate(items):
        ids = pad(items)["input_ids"]
        return {"input_ids": ids, "start_positions": ids[:, 0] % 4, "end_positions": ids[:, 1] % 9}

    compare(model, tmp_path, DP2, {}, data_collator=collate, train_dataset=texts(9))


def test_an_overflow_holds_the_schedule_back(tmp_path):
    plan = {"mesh": {}, "precision": "f16", "loss_scale": 2.0**100}
    trainer = distopt.hf.Trainer(Tuples(), arguments(tmp_path), train_dataset=points(), plan=plan)
    trainer.train()
    assert (trainer.distopt.skipped_steps, trainer.lr_scheduler.last_epoch) == (3, 0)


def test_generation_with_the_trained_weights(tmp_path):
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2
    )
    config.update({"dropout_rate": 0, "decoder_start_token_id": 0})
    compare(
        transformers.T5ForConditionalGeneration(config),
        tmp_path,
        DP2,
        {"predict_with_generate": True, "generation_max_length": 4, "eval_strategy": "epoch"},
        name="Seq2SeqTrainer",
        data_collator=pad,
        train_dataset=texts(8),
        eval_dataset=texts(5),
        compute_metrics=lambda prediction: {"sum": prediction.predictions.sum()},
    )


@pytest.mark.parametrize(
    ("settings", "plan", "message"),
    [
        ({"auto_find_batch_size": True, "use_liger_kernel": True}, DP2, "(?s)liger.*auto_find"),
        ({"debug": "underflow_overflow"}, DP2, 'debug="underflow_overflow": '),
        ({"average_tokens_across_devices": False}, DP2, "average_tokens_across_devices=False: "),
        ({}, {"clip_grad_norm": 1}, "set max_grad_norm"),
        ({}, {"auto": {"devices": 2}}, "give the plan that distopt.estimate finds"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_named(settings, plan, message, tmp_path):
    with pytest.raises(distopt.Error, match=message):
        distopt.hf.Trainer(Tuples(), arguments(tmp_path, **settings), plan=plan)


def test_a_backward_pass_of_the_scripts_own_is_refused(tmp_path):
    class Own(distopt.hf.Trainer):
        def training_step(self, model, inputs, num_items_in_batch=None):
            self.accelerator.backward(self.compute_loss(model, inputs))

    with pytest.raises(distopt.Error, match="override compute_loss"):
        Own(Tuples(), arguments(tmp_path), train_dataset=points(), plan=DP2).train()

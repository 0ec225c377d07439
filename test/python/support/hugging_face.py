"""Runs a script with Hugging Face's trainer and with distopt's, and compares what the two leave."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from models import VOCABULARY

TIMES = ("runtime", "per_second", "preparation_time")


def arguments(folder, kind=transformers.TrainingArguments, **changes):
    """The large epsilon keeps rounding noise in a zero gradient from becoming an update."""
    settings = {
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 4,
        "num_train_epochs": 1,
        "learning_rate": 0.01,
        "adam_epsilon": 1e-3,
        "weight_decay": 0.1,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    return kind(str(folder), **settings | changes)


def texts(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    rows = (torch.randint(3, VOCABULARY, (4 + n % 5,), generator=generator) for n in range(count))
    return [{"input_ids": row} for row in rows]


def pad(items):
    ids = nn.utils.rnn.pad_sequence([item["input_ids"] for item in items], batch_first=True)
    return {
        "input_ids": ids,
        "attention_mask": (ids > 0).long(),
        "labels": ids.where(ids > 0, -100),
    }


def token_accuracy(prediction):
    labels = prediction.label_ids[:, 1:]
    return {"accuracy": np.mean((prediction.predictions[:, :-1] == labels)[labels >= 0])}


def logs_of(trainer):
    return [
        {key: value for key, value in entry.items() if not key.endswith(TIMES)}
        for entry in trainer.state.log_history
    ]


def assert_same_logs(actual, expected, tolerance=1e-4):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours == pytest.approx(theirs, rel=tolerance)

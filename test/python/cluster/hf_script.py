"""A script for Hugging Face's trainer, as each process of a job runs it: `hf_script.py FOLDER`."""

import json
import sys
from pathlib import Path

import torch

import distopt.hf
from hugging_face import arguments, logs_of, pad, texts, token_accuracy
from models import llama


class Noisy(list):
    """Changes each row at random, in the loader's worker."""

    def __getitem__(self, index):
        ids = super().__getitem__(index)["input_ids"]
        return {"input_ids": ids[torch.randperm(len(ids))]}


def train(kind, folder, rows, resumed=None, **keywords):
    args = arguments(
        folder,
        per_device_train_batch_size=rows,
        per_device_eval_batch_size=rows,
        gradient_accumulation_steps=2,
        dataloader_num_workers=1,
        include_num_input_tokens_seen="all",
        eval_strategy="epoch",
        save_strategy="steps",
        save_steps=2,
    )
    torch.manual_seed(0)
    trainer = kind(
        llama(num_hidden_layers=1),
        args,
        pad,
        Noisy(texts(21)),
        texts(7, seed=1),
        compute_metrics=token_accuracy,
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
        **keywords,
    )
    trainer.train(resumed)
    trainer.save_model()
    return trainer


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    trainer = train(distopt.hf.Trainer, folder, 2, plan={"dp_config": {"sharding_level": 3}})
    (folder / f"logs{trainer.distopt.rank}.json").write_text(json.dumps(logs_of(trainer)))

"""The trainers of transformers, under a plan."""

import dataclasses
from typing import Any

import transformers

from distopt.hf.arguments import Options
from distopt.hf.checkpoints import WithCheckpoints


class TakesOptions:
    """Takes distopt's keywords out. It comes first, since the originals pass on only their own."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = kwargs.keys() & {field.name for field in dataclasses.fields(Options)}
        self._options = Options(**{name: kwargs.pop(name) for name in names})
        super().__init__(*args, **kwargs)


class OnRanks(WithCheckpoints):
    """It comes directly before `transformers.Trainer`, so that any subclass's overrides hold."""


class Trainer(TakesOptions, OnRanks):
    """`transformers.Trainer`, with its steps on the ranks of a `plan`.

    It takes the original's arguments, and these keywords: `plan`, `backend`, `timeout`,
    `cuda_graph`, `arch` and `dynamic_shapes` as for `distopt.parallelize`; and `weights`, a
    Hugging Face folder from which each rank reads its shards of a model on the meta device.
    """


class Seq2SeqTrainer(TakesOptions, transformers.Seq2SeqTrainer, OnRanks):
    """`transformers.Seq2SeqTrainer`, with the keywords of `Trainer`. It generates on the host."""

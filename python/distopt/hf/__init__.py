"""Hugging Face's trainers, with their steps on the ranks of a plan.

The original loop runs unchanged in every process, on global batches. Only its contact with the
model is replaced: `steps` traces `compute_loss` and `prediction_step`, `checkpoints` has the ranks
read and write their shards, and `accelerator` keeps Accelerate from distributing anything itself.
"""

import importlib
from typing import TYPE_CHECKING, Any

from distopt.hf.accelerator import name_the_only_node
from distopt.hf.trainers import Seq2SeqTrainer, Trainer

if TYPE_CHECKING:
    from distopt.hf.sft import SFTTrainer as SFTTrainer

__all__ = ["Seq2SeqTrainer", "Trainer"]

name_the_only_node()


def __getattr__(name: str) -> Any:
    """TRL is imported only for its own trainer."""
    if name == "SFTTrainer":
        return importlib.import_module("distopt.hf.sft").SFTTrainer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

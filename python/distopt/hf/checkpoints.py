"""The part of a Hugging Face trainer that has the ranks save and load their own shards.

A checkpoint has the original's files, except that the folder `distopt` takes the place of the
optimizer's file. That folder would repeat an adapter's whole base model, so an adapter's small
optimizer is saved as the original saves it, with the run's counters beside it.
"""

import json
from pathlib import Path
from typing import Any

import torch
from transformers.trainer import SCHEDULER_NAME, TRAINING_ARGS_NAME

from distopt.hf.steps import WithSteps

_RUN, _COUNTERS = "distopt", "distopt.json"


class WithCheckpoints(WithSteps):
    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if self._is_on_meta_device():
            self._ranks_for_training()
        if state_dict is not None or not self._ranks_have_pretrained_model():
            super()._save(output_dir, state_dict)
            return
        assert self.distopt
        folder = Path(output_dir or self.args.output_dir)
        self.distopt.save_pretrained(folder)
        if self.args.should_save:
            processor = self.processing_class
            if processor is None:
                processor = getattr(self.data_collator, "tokenizer", None)
            if processor is not None:
                processor.save_pretrained(folder)
            torch.save(self.args, folder / TRAINING_ARGS_NAME)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        assert self.distopt
        if hasattr(self.model, "peft_config"):
            counters = self.distopt.read_counters()
            super()._save_optimizer_and_scheduler(output_dir)
            if self.args.should_save:
                Path(output_dir, _COUNTERS).write_text(json.dumps(counters))
            return
        self.distopt.save(Path(output_dir, _RUN), overwrite=True)
        if self.args.should_save:
            torch.save(self.lr_scheduler.state_dict(), Path(output_dir, SCHEDULER_NAME))

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """Only the ranks can load a meta model, and they start once there is an optimizer."""
        if not self._is_on_meta_device():
            super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is None:
            return
        run, counters = Path(checkpoint, _RUN), Path(checkpoint, _COUNTERS)
        if run.is_dir():
            self._ranks_for_training().load(run)
            state = torch.load(Path(checkpoint, SCHEDULER_NAME), weights_only=True)
            self.lr_scheduler.load_state_dict(state)
            return
        if self._is_on_meta_device():
            self._ranks_for_training().load(checkpoint, weights_only=True)
        super()._load_optimizer_and_scheduler(checkpoint)
        if counters.is_file():
            self._ranks_for_training().write_counters(json.loads(counters.read_text()))

    def _load_best_model(self) -> None:
        if self._ranks_have_pretrained_model() and not hasattr(self.model, "peft_config"):
            assert self.distopt
            self.distopt.load(str(self.state.best_model_checkpoint), weights_only=True)
        else:
            self.accelerator.wait_for_everyone()
            super()._load_best_model()

    def _ranks_have_pretrained_model(self) -> bool:
        is_started = self.distopt is not None and self._started_for[0] is self.model
        return is_started and hasattr(self.model, "save_pretrained")

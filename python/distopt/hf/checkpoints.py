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

from distopt.hf.ranks import WithRanks

_RUN, _COUNTERS = "distopt", "distopt.json"


class WithCheckpoints(WithRanks):
    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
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
        """A model with values is loaded now, since callbacks may read it before the ranks start."""
        if self._loads or any(parameter.is_meta for parameter in self.model.parameters()):
            self._loads.append(lambda ranks: ranks.load(resume_from_checkpoint, weights_only=True))
        else:
            super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is None:
            return
        run, counters = Path(checkpoint, _RUN), Path(checkpoint, _COUNTERS)
        load_as_the_original = super()._load_optimizer_and_scheduler
        if run.is_dir():
            self._loads.append(lambda ranks: ranks.load(run))
            state = torch.load(Path(checkpoint, SCHEDULER_NAME), weights_only=True)
            self.lr_scheduler.load_state_dict(state)
        elif self._loads:
            # PyTorch would move the state to its parameters, which may be on the meta device.
            self._loads.append(lambda _: load_as_the_original(checkpoint))
        else:
            load_as_the_original(checkpoint)
        if counters.is_file():
            self._loads.append(lambda ranks: ranks.write_counters(json.loads(counters.read_text())))

    def _load_best_model(self) -> None:
        if self._ranks_have_pretrained_model():
            assert self.distopt
            self.distopt.load(str(self.state.best_model_checkpoint), weights_only=True)
        else:
            self.accelerator.wait_for_everyone()
            super()._load_best_model()

    def _ranks_have_pretrained_model(self) -> bool:
        is_started = self.distopt is not None and self._started_for[0] is self.model
        return is_started and not self._loads and hasattr(self.model, "save_pretrained")

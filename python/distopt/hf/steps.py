"""The part of a Hugging Face trainer that runs its training and prediction steps on the ranks."""

import math
import random
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from distopt.hf.ranks import WithRanks
from distopt.runtime.errors import Error, with_short_errors
from distopt.torch.frontend import Objective
from distopt.torch.trainer.tasks import Task
from distopt.torch.trainer.trainer import Trainer

# At these events the original's parameters have their gradients.
_EVENTS_WITH_GRADIENTS = ("on_pre_optimizer_step", "on_optimizer_step")


class WithSteps(WithRanks):
    """A step's last batch is run together with clipping and the update, as one program."""

    # The norm of the gradients of the update that the ranks have just made, if they have.
    _gradient_norm: float | None = None

    @with_short_errors
    def training_step(
        self, model: torch.nn.Module, inputs: Any, num_items_in_batch: Any = None
    ) -> Any:
        task, batch = self._training_call(inputs, num_items_in_batch)
        if self.accelerator.sync_gradients and not self._needs_gradients_on_host():
            task = replace(task, accumulates=False)
        ranks = self._ranks_for(task, batch)
        loss = ranks.run(task, batch).loss
        self._gradient_norm = norm = ranks.gradient_norm if task.updates else None
        if task.updates:
            has_overflowed = ranks.loss_scale is not None and not math.isfinite(norm or 0)
            self.optimizer.note_update(was_skipped=has_overflowed)
        self._send_held_logs()
        return loss.to(self.args.device)

    @with_short_errors
    def prediction_step(
        self,
        model: torch.nn.Module,
        inputs: Any,
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
    ) -> Any:
        task, batch = self._prediction_call(inputs, prediction_loss_only, ignore_keys)
        result = self._ranks_for(task, batch).run(task, batch)
        self._send_held_logs()
        return result

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if not self._holds_log(logs):
            super().log(logs, start_time)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_on_meta_device():
            self._ranks_for(*self._prediction_call(_first_batch_of(dataloader), False, None))
        return super().evaluation_loop(dataloader, *args, **kwargs)

    def _prepare_for_training(self, *args: Any, **kwargs: Any) -> Any:
        """The model has its values before any callback sees it."""
        prepared = super()._prepare_for_training(*args, **kwargs)
        if self._is_on_meta_device():
            self._ranks_for_training()
        return prepared

    def _ranks_for_training(self) -> Trainer:
        """Returns the ranks before the loop has a batch for them."""
        inputs = _first_batch_of(self.get_train_dataloader())
        self.current_gradient_accumulation_steps = self.args.gradient_accumulation_steps
        task, batch = self._training_call(
            inputs, self._get_num_items_in_batch([inputs], self.args.device)
        )
        accumulates = self.optimizer is not None and self.args.gradient_accumulation_steps > 1
        return self._ranks_for(replace(task, accumulates=accumulates), batch)

    def _training_call(self, inputs: Any, num_items_in_batch: Any) -> tuple[Task, dict[str, Any]]:
        self.model.train()
        if callable(getattr(self.optimizer, "train", None)):
            self.optimizer.train()
        batch = {**self._prepare_inputs(inputs), "num_items_in_batch": num_items_in_batch}
        if self.args.gradient_accumulation_steps > 1 and not self._is_scaled(num_items_in_batch):
            batch["batches_in_step"] = torch.tensor(self.current_gradient_accumulation_steps)
        return Task("running a step", Objective(self._training_loss), accumulates=True), batch

    def _prediction_call(
        self, inputs: Any, prediction_loss_only: bool, ignore_keys: list[str] | None
    ) -> tuple[Task, dict[str, Any]]:
        task = Task("evaluating", Objective(self._prediction, has_loss=False), evaluates=True)
        options = {"prediction_loss_only": prediction_loss_only, "ignore_keys": ignore_keys}
        return task, {**self._prepare_inputs(inputs), **options}

    def _training_loss(
        self,
        model: torch.nn.Module,
        /,
        num_items_in_batch: Any,
        batches_in_step: torch.Tensor | None = None,
        **inputs: Any,
    ) -> Any:
        self._held_logs: list[dict[str, float]] = []
        with self.compute_loss_context_manager():
            loss: Any = self.compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
        return loss if batches_in_step is None else loss / batches_in_step

    def _prediction(
        self, model: torch.nn.Module, /, prediction_loss_only: bool, ignore_keys: Any, **inputs: Any
    ) -> Any:
        self._held_logs = []
        return self._original_prediction_step(model, inputs, prediction_loss_only, ignore_keys)

    def _original_prediction_step(self, *args: Any) -> Any:
        return super().prediction_step(*args)

    def _holds_log(self, logs: dict[str, float]) -> bool:
        """What `compute_loss` logs has its values only when the ranks have run."""
        if is_captured := hasattr(self, "_held_logs"):
            self._held_logs.append(logs)
        return is_captured

    def _send_held_logs(self) -> None:
        for logs in self.__dict__.pop("_held_logs", ()):
            self.log(logs)

    def _is_scaled(self, num_items_in_batch: Any) -> bool:
        """Whether `compute_loss` itself divides by the size of all of a step's batches."""
        if self.loss_is_scaled_for_ga is not None:
            return bool(self.loss_is_scaled_for_ga)
        counts_items = self.model_accepts_loss_kwargs and num_items_in_batch is not None
        return bool(counts_items or self.compute_loss_func is not None)

    def _needs_gradients_on_host(self) -> bool:
        """For the script's code that may use the gradients, the original makes the update."""
        names = [
            f"{type(callback).__name__}.{event}"
            for callback in self.callback_handler.callbacks
            for event in _EVENTS_WITH_GRADIENTS
            if getattr(type(callback), event, None) not in (None, getattr(TrainerCallback, event))
        ]
        step = self.training_step
        if not getattr(step, "__module__", "").startswith("distopt.hf."):
            names.append(f"{type(self).__name__}.training_step")
        if names and self._plan.get("precision") not in (None, "f32", "bf16", torch.bfloat16):
            raise Error(
                f"{names[0]} may use the gradients, which needs the update on the host, and that "
                "cannot scale an fp16 loss; use bf16, or move that code to a callback's on_step_end"
            )
        if names:
            warnings.warn(
                f"{names[0]} may use the gradients, so the update is made on the host, which is "
                "slow; use a callback's on_step_end, or compute_loss, if it does not need them",
                stacklevel=1,
            )
        return bool(names)

    def _clip_grad_norm(self, model: torch.nn.Module) -> Any:
        return super()._clip_grad_norm(model) if self._gradient_norm is None else None

    def _get_grad_norm(self, model: torch.nn.Module, grad_norm: Any = None) -> Any:
        if self._gradient_norm is None:
            return super()._get_grad_norm(model, grad_norm)
        return self._gradient_norm


def _first_batch_of(loader: Any) -> Any:
    """Leaves the loader and the random generators as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        batch = next(iter(getattr(loader, "base_dataloader", loader)))
    random.setstate(python)
    np.random.set_state(numpy)
    return batch

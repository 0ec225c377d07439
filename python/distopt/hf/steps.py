"""The part of a Hugging Face trainer that runs its training and prediction steps on the ranks."""

import math
import warnings
from typing import Any

import torch
from transformers import TrainerCallback

from distopt.hf.ranks import WithRanks
from distopt.runtime.errors import Error, with_short_errors
from distopt.torch.frontend import Objective
from distopt.torch.trainer.tasks import Task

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
        model.train()
        if callable(getattr(self.optimizer, "train", None)):
            self.optimizer.train()
        batch = {**self._prepare_inputs(inputs), "num_items_in_batch": num_items_in_batch}
        if self.args.gradient_accumulation_steps > 1 and not self._is_scaled(num_items_in_batch):
            batch["batches_in_step"] = torch.tensor(self.current_gradient_accumulation_steps)
        updates = self.accelerator.sync_gradients and not self._has_callback_for_gradients()
        task = Task("running a step", Objective(self._training_loss), accumulates=not updates)
        loss = self._run(task, batch).loss
        assert self.distopt
        self._gradient_norm = norm = self.distopt.gradient_norm if updates else None
        if updates:
            scales = self.distopt.loss_scale is not None
            self.optimizer.note_update(was_skipped=scales and not math.isfinite(norm or 0))
        return loss.to(self.args.device)

    @with_short_errors
    def prediction_step(
        self,
        model: torch.nn.Module,
        inputs: Any,
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
    ) -> Any:
        task = Task("evaluating", Objective(self._prediction, has_loss=False), evaluates=True)
        options = {"prediction_loss_only": prediction_loss_only, "ignore_keys": ignore_keys}
        return self._run(task, {**self._prepare_inputs(inputs), **options})

    def _training_loss(
        self,
        model: torch.nn.Module,
        /,
        num_items_in_batch: Any,
        batches_in_step: torch.Tensor | None = None,
        **inputs: Any,
    ) -> Any:
        with self.compute_loss_context_manager():
            loss: Any = self.compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
        return loss if batches_in_step is None else loss / batches_in_step

    def _prediction(
        self, model: torch.nn.Module, /, prediction_loss_only: bool, ignore_keys: Any, **inputs: Any
    ) -> Any:
        return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)

    def _is_scaled(self, num_items_in_batch: Any) -> bool:
        """Whether `compute_loss` itself divides by the size of all of a step's batches."""
        if self.loss_is_scaled_for_ga is not None:
            return bool(self.loss_is_scaled_for_ga)
        counts_items = self.model_accepts_loss_kwargs and num_items_in_batch is not None
        return bool(counts_items or self.compute_loss_func is not None)

    def _has_callback_for_gradients(self) -> bool:
        """For such a callback the ranks only accumulate, and the original makes the update."""
        names = [
            f"{type(callback).__name__}.{event}"
            for callback in self.callback_handler.callbacks
            for event in _EVENTS_WITH_GRADIENTS
            if getattr(type(callback), event, None) not in (None, getattr(TrainerCallback, event))
        ]
        if names and self._plan.get("precision") not in (None, "f32", "bf16", torch.bfloat16):
            raise Error(f"{names[0]} needs the update on the host, which cannot scale an fp16 loss")
        if names:
            warnings.warn(
                f"{names[0]} may use the gradients, so the update is made on the host, which is "
                "slow; use on_step_end if it does not need them",
                stacklevel=1,
            )
        return bool(names)

    def _clip_grad_norm(self, model: torch.nn.Module) -> Any:
        return super()._clip_grad_norm(model) if self._gradient_norm is None else None

    def _get_grad_norm(self, model: torch.nn.Module, grad_norm: Any = None) -> Any:
        if self._gradient_norm is None:
            return super()._get_grad_norm(model, grad_norm)
        return self._gradient_norm

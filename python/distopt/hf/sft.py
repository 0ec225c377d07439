"""TRL's `SFTTrainer`, under a plan.

TRL's own loss walks over the vocabulary in Python, to save the logits' memory, and logs its
metrics as it goes. The compiler saves that memory itself, so the loss is written here on the
logits, and the metrics are logged once the ranks have run.
"""

from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only
from trl.trainer import sft_trainer

from distopt.hf.trainers import OnRanks, TakesOptions

_IGNORED = -100


class SFTTrainer(TakesOptions, sft_trainer.SFTTrainer, OnRanks):
    """It takes the original's arguments, and the keywords of `distopt.hf.Trainer`."""

    def compute_loss(
        self,
        model: Any,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        given = {name: x for name, x in inputs.items() if name not in ("labels", "shift_labels")}
        routing = {"output_router_logits": True} if self.aux_loss_enabled else {}
        outputs = model(**given | routing | {"use_cache": False})
        targets = inputs.get("shift_labels")
        if targets is None:
            targets = functional.pad(inputs["labels"][:, 1:], (0, 1), value=_IGNORED)
        # Prompt tuning puts positions of its own before the batch's.
        logits = outputs.logits[:, outputs.logits.shape[1] - targets.shape[1] :].float()
        logits, targets = logits.flatten(0, 1), targets.flatten()
        self._sums = _sums_for_metrics(logits.detach(), targets)
        if self.compute_loss_func is not None:
            labels = inputs.get("labels")
            loss = self.compute_loss_func(outputs, labels, num_items_in_batch=num_items_in_batch)
        elif self.label_smoother is not None and self.args.loss_type == "nll":
            loss = self.label_smoother(
                outputs, inputs["labels"], shift_labels=True, num_items_in_batch=num_items_in_batch
            )
        else:
            loss = self._token_loss(logits, targets, num_items_in_batch)
            if self.aux_loss_enabled:
                batches = (
                    1 if num_items_in_batch is None else self.current_gradient_accumulation_steps
                )
                loss = loss + self.router_aux_loss_coef * outputs.aux_loss / batches
        if self.aux_loss_enabled:
            self._sums["aux_loss"] = outputs.aux_loss.detach()
        # As in the original, the outputs are for metrics, and have no gradient.
        return (
            (loss, tree_map_only(torch.Tensor, torch.detach, outputs)) if return_outputs else loss
        )

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        loss = super().training_step(model, inputs, num_items_in_batch)
        mask = inputs.get("attention_mask")
        self._total_train_tokens += inputs["input_ids"].numel() if mask is None else int(mask.sum())
        self._log_sums("train")
        return loss

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        result = OnRanks.prediction_step(self, *args, **kwargs)
        self._log_sums("eval")
        return result

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if not self._holds_log(logs):
            super().log(logs, start_time)

    def _original_prediction_step(self, *args: Any) -> Any:
        return sft_trainer.SFTTrainer.prediction_step(self, *args)

    def _token_loss(self, logits: torch.Tensor, targets: torch.Tensor, count: Any) -> Any:
        losses = functional.cross_entropy(logits, targets, reduction="none")
        if self.args.loss_type == "dft":
            losses = losses * (-losses).exp().detach()
        count = (targets != _IGNORED).sum() if count is None else torch.as_tensor(count)
        return losses.sum() / count.clamp(min=1)

    def _log_sums(self, mode: str) -> None:
        """A subclass's `compute_loss` may have left no sums."""
        if sums := self.__dict__.pop("_sums", None):
            metrics, count = self._metrics[mode], max(int(sums["count"]), 1)
            metrics["entropy"].append(float(sums["entropy"]) / count)
            metrics["mean_token_accuracy"].append(int(sums["correct"]) / count)
            metrics["num_tokens"] = [self._total_train_tokens]
            if "aux_loss" in sums:
                metrics["aux_loss"].append(float(sums["aux_loss"]))


def _sums_for_metrics(logits: torch.Tensor, targets: torch.Tensor) -> dict[str, torch.Tensor]:
    counts, log_probabilities = targets != _IGNORED, logits.log_softmax(-1)
    entropy = -(log_probabilities.exp() * log_probabilities).sum(-1)
    return {
        "count": counts.sum(),
        "entropy": entropy.where(counts, 0).sum(),
        "correct": (logits.argmax(-1) == targets).sum(),
    }

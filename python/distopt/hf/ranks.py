"""The part of a Hugging Face trainer that starts the ranks, and gives them global batches."""

from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import torch
import transformers
from accelerate.utils import send_to_device

from distopt.hf import arguments
from distopt.hf.accelerator import GlobalAccelerator, RanksOptimizer
from distopt.runtime.errors import Error
from distopt.torch.trainer.tasks import Task
from distopt.torch.trainer.trainer import Trainer


class WithRanks(transformers.Trainer):
    """The ranks start with the first call that needs them, since a program needs an example."""

    # The original annotates these as optional, but has set them by the time they are used.
    args: Any
    model: Any
    optimizer: Any
    lr_scheduler: Any
    _options: arguments.Options
    # The `distopt.Trainer` that runs the model, once there is one.
    distopt: Trainer | None = None
    # The model, the optimizer and the parameters outside it that the ranks were started for.
    _started_for: tuple[object, object, list[int]] = (None, None, [])

    def create_accelerator_and_postprocess(self) -> None:
        args = self.args
        self._plan = arguments.plan_for(self._options, args)
        replicas = arguments.replicas_in(self._plan)
        arguments.check_arguments(args, replicas)
        self._launch = arguments.launch_for(self._options, args)
        # By this factor a global batch is larger than a device's.
        self._batch_factor = 1 if args.accelerator_config.split_batches else replicas
        if self.model is not None:
            self._check_weights()
        # With more, the original would split each batch by `DataParallel`.
        args._n_gpu = min(args.n_gpu, 1)
        with mock.patch("transformers.trainer.Accelerator", GlobalAccelerator):
            super().create_accelerator_and_postprocess()

    def get_total_train_batch_size(self, args: Any) -> int:
        return int(self._train_batch_size * args.gradient_accumulation_steps * self._batch_factor)

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        """The loop weights each batch's loss by the size in the arguments."""
        gather = self.gather_function
        if getattr(gather, "func", gather) == self.accelerator.gather_for_metrics:
            self.gather_function = self.accelerator.without_surplus
        rows = self.args.per_device_eval_batch_size * self._batch_factor
        with mock.patch.object(self.args, "per_device_eval_batch_size", rows):
            return super().evaluation_loop(*args, **kwargs)

    def store_flos(self) -> None:
        """The original adds up the processes' counts, but each has counted the global batch."""
        self.current_flos /= self.args.world_size
        super().store_flos()

    def _ranks_for(self, task: Task, batch: Mapping[str, Any]) -> Trainer:
        """Returns the ranks, which start anew if the model or the optimizer has been replaced."""
        is_prepared = isinstance(self.optimizer, RanksOptimizer)
        optimizer = self.optimizer.optimizer if is_prepared else self.optimizer
        outsiders = _outside_of(optimizer, self.model) if optimizer else []
        needs = (self.model, optimizer, list(map(id, outsiders)))
        if self.distopt and self._started_for == needs:
            return self.distopt
        if self._started_for[0] is not self.model:
            self._check_weights()
        if self.distopt:
            self.distopt.close()
        self.distopt, weights = None, self._options.weights if self._is_on_meta_device() else None
        # The original's norm for clipping takes in all gradients, and the ranks' the trained ones.
        optimizers = [optimizer, torch.optim.SGD(outsiders, lr=0)] if outsiders else optimizer
        plan = self._plan if optimizer else self._plan.without_training()
        is_dynamic = self._options.dynamic_shapes
        ranks = Trainer(self.model, optimizers, task, batch, plan, self._launch, is_dynamic)
        try:
            if weights:
                ranks.load(weights, weights_only=True)
        except Error:
            # The model must not go on with the values that the ranks have drawn.
            ranks.close(keep_state=False)
            raise
        self.distopt, self._started_for = ranks, needs
        return ranks

    def _is_on_meta_device(self) -> bool:
        return any(parameter.is_meta for parameter in self.model.parameters())

    def _check_weights(self) -> None:
        if self._options.weights and not self._is_on_meta_device():
            raise Error(
                "weights is for a model on the meta device, and this one has values; build it "
                'under torch.device("meta"), or load it with from_pretrained'
            )

    def _build_accelerator_args(self, **kwargs: Any) -> dict[str, Any]:
        """The plan has the precision."""
        return {**super()._build_accelerator_args(**kwargs), "mixed_precision": "no"}

    def _get_dataloader(
        self,
        dataset: Any,
        description: str,
        batch_size: int,
        sampler_fn: Callable[..., Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        rows = batch_size * self._batch_factor
        return super()._get_dataloader(dataset, description, rows, sampler_fn, *args, **kwargs)

    def _move_model_to_device(self, model: torch.nn.Module, device: torch.device) -> None:
        """The model stays where it is, since a device may have room only for a shard."""

    def _prepare_input(self, data: Any) -> Any:
        return send_to_device(data, self._device_of_model)

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: torch.device) -> Any:
        return super()._get_num_items_in_batch(batch_samples, self._device_of_model)

    @property
    def _device_of_model(self) -> torch.device:
        first = next(self.model.parameters())
        return torch.device("cpu") if first.is_meta else torch.device(first.device)


def _outside_of(optimizer: torch.optim.Optimizer, model: torch.nn.Module) -> list[torch.Tensor]:
    """Returns the parameters that get a gradient, but are not updated."""
    held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    return [x for x in model.parameters() if x.requires_grad and id(x) not in held]

"""The part of a Hugging Face trainer that starts the ranks, and gives them global batches."""

from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import torch
import transformers
from accelerate.utils import send_to_device

from distopt.hf import arguments
from distopt.hf.accelerator import GlobalAccelerator, RanksOptimizer
from distopt.torch.trainer.tasks import Task
from distopt.torch.trainer.trainer import Trainer


class WithRanks(transformers.Trainer):
    """The ranks start with the first batch, since a program needs an example."""

    # The original annotates these as optional, but has set them by the time they are used.
    args: Any
    model: Any
    optimizer: Any
    lr_scheduler: Any
    _options: arguments.Options
    # The `distopt.Trainer` that runs the model, once there is one.
    distopt: Trainer | None = None
    # The model and the optimizer that the ranks were started for.
    _started_for: tuple[object, object] = (None, None)

    def create_accelerator_and_postprocess(self) -> None:
        args = self.args
        self._plan = arguments.plan_for(self._options, args)
        replicas = arguments.replicas_in(self._plan)
        arguments.check_arguments(args, replicas)
        self._launch = arguments.launch_for(self._options, args)
        # By this factor a global batch is larger than a device's.
        self._batch_factor = 1 if args.accelerator_config.split_batches else replicas
        # What the ranks are to load before their next call.
        self._loads: list[Callable[[Trainer], object]] = []
        if weights := self._options.weights:
            self._loads.append(lambda ranks: ranks.load(weights, weights_only=True))
        # With more, the original would split each batch by `DataParallel`.
        args._n_gpu = min(args.n_gpu, 1)
        with mock.patch("transformers.trainer.Accelerator", GlobalAccelerator):
            super().create_accelerator_and_postprocess()

    def get_total_train_batch_size(self, args: Any) -> int:
        return int(self._train_batch_size * args.gradient_accumulation_steps * self._batch_factor)

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        """The loop weights each batch's loss by the size in the arguments."""
        self.gather_function = self.accelerator.without_surplus
        rows = self.args.per_device_eval_batch_size * self._batch_factor
        with mock.patch.object(self.args, "per_device_eval_batch_size", rows):
            return super().evaluation_loop(*args, **kwargs)

    def store_flos(self) -> None:
        """The original adds up the processes' counts, but each has counted the global batch."""
        self.current_flos /= self.args.world_size
        super().store_flos()

    def _run(self, task: Task, batch: Mapping[str, Any]) -> Any:
        is_prepared = isinstance(self.optimizer, RanksOptimizer)
        optimizer = self.optimizer.optimizer if is_prepared else self.optimizer
        if self.distopt is None or self._started_for != (self.model, optimizer):
            if self.distopt:
                self.distopt.close()
            plan, is_dynamic = self._plan, self._options.dynamic_shapes
            if optimizer is None:
                plan = plan.without_training()
            self.distopt = None
            self.distopt = Trainer(
                self.model, optimizer, task, batch, plan, self._launch, is_dynamic
            )
            self._started_for = self.model, optimizer
        while self._loads:
            self._loads[0](self.distopt)
            del self._loads[0]
        return self.distopt.run(task, batch)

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

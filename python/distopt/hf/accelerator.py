"""An `Accelerator` that leaves all distribution to distopt.

Every process sees the global batch and the global results, so it behaves like the only process.
Which process is the main one, and so logs and writes files, stays as Accelerate has found it.
"""

import contextlib
import functools
import os
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.utils import get_cpu_distributed_information

from distopt.runtime.errors import Error


def name_the_only_node() -> None:
    """Lets `TrainingArguments` start Accelerate's process group under an `mpirun` on one node."""
    launch = get_cpu_distributed_information()
    if launch.local_world_size == launch.world_size > 1:
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")


class RanksOptimizer(AcceleratedOptimizer):  # type: ignore[misc]
    """Its `step` does nothing if the ranks have made the update along with the last batch."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(optimizer, device_placement=False)
        self._is_ahead = False

    def note_update(self, *, was_skipped: bool) -> None:
        self._is_ahead, self._is_overflow = True, was_skipped

    def step(self, closure: Any = None) -> None:
        if not self._is_ahead:
            super().step(closure)
        self._is_ahead = False


class GlobalAccelerator(Accelerator):  # type: ignore[misc]
    @property
    def num_processes(self) -> int:
        return 1

    def prepare_model(self, model: torch.nn.Module, *_: Any, **__: Any) -> torch.nn.Module:
        self._models.append(model)
        return model

    def prepare_optimizer(self, optimizer: Any, *_: Any, **__: Any) -> RanksOptimizer:
        if not isinstance(optimizer, RanksOptimizer):
            is_wrapped = isinstance(optimizer, AcceleratedOptimizer)
            optimizer = RanksOptimizer(optimizer.optimizer if is_wrapped else optimizer)
        self._optimizers.append(optimizer)
        return optimizer  # type: ignore[no-any-return]

    def prepare_data_loader(self, data_loader: Any, *_: Any, **__: Any) -> Any:
        seeding = data_loader.worker_init_fn
        if isinstance(seeding, functools.partial) and "rank" in seeding.keywords:
            # The workers of all processes must draw the same augmentations.
            data_loader.worker_init_fn = functools.partial(seeding, rank=0)
        return prepare_data_loader(
            data_loader,
            num_processes=1,
            process_index=0,
            use_seedable_sampler=self.use_seedable_sampler,
            data_seed=self.dataloader_config.data_seed,
        )

    def backward(self, *_: Any, **__: Any) -> None:
        raise Error(
            "accelerator.backward would train without the plan's ranks; override compute_loss "
            "in place of training_step, or call super().training_step"
        )

    def no_sync(self, model: torch.nn.Module) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def gather(self, tensor: Any) -> Any:
        return tensor

    def gather_for_metrics(self, input_data: Any, *_: Any, **__: Any) -> Any:
        return input_data

    def pad_across_processes(self, tensor: Any, *_: Any, **__: Any) -> Any:
        return tensor

    def reduce(self, tensor: Any, reduction: str = "sum", scale: float = 1.0) -> Any:
        return tensor

    def without_surplus(self, data: Any) -> Any:
        """Drops the rows that a short last batch lacks, as in a loss that was repeated for each."""
        return super().gather_for_metrics(data) if isinstance(data, torch.Tensor) else data

"""Finds the PyTorch optimizers in what the user passes: one, a list, or Accelerate's wrapper."""

import sys
from collections.abc import Sequence
from typing import Any

import torch

from distopt.runtime.errors import Error

Group = dict[str, Any]
OneOrMany = torch.optim.Optimizer | Sequence[torch.optim.Optimizer]


def layers_of(optimizer: Any) -> list[Any]:
    """Returns Accelerate's wrappers around an optimizer, and last the optimizer itself."""
    accelerate = sys.modules.get("accelerate.optimizer")
    is_wrapper = accelerate and isinstance(optimizer, accelerate.AcceleratedOptimizer)
    return [optimizer, *layers_of(optimizer.optimizer)] if is_wrapper else [optimizer]


class Members:
    """Shows several optimizers as one, which has all of their groups."""

    def __init__(self, given: OneOrMany) -> None:
        listed = list(given) if isinstance(given, list | tuple) else [given]
        if not listed:
            raise Error("the list of optimizers is empty; pass None to train nothing")
        for each in listed:
            if not isinstance(each, torch.optim.Optimizer):
                raise Error(
                    "the optimizer must be a torch.optim.Optimizer or a list of them, not a "
                    f"{type(each).__name__}"
                )
        # A scheduler may belong to a wrapper, or to the optimizer in it.
        self.with_wrappers: list[torch.optim.Optimizer] = [x for y in listed for x in layers_of(y)]
        self.optimizers: list[torch.optim.Optimizer] = [layers_of(each)[-1] for each in listed]

    @property
    def param_groups(self) -> list[Group]:
        return [group for each in self.optimizers for group in each.param_groups]

    def has_state(self, parameter: torch.Tensor) -> bool:
        return any(each.state.get(parameter) for each in self.optimizers)

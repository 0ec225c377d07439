"""Refuses the step of an optimizer outside the trainer, which never gets its gradients."""

import functools
import weakref
from collections.abc import Mapping

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from distopt.runtime.errors import Error
from distopt.torch.optim.members import Members, OneOrMany

_watches: weakref.WeakSet["OtherOptimizers"] = weakref.WeakSet()


class OtherOptimizers:
    """In PyTorch, a parameter outside the trainer's optimizer gets its gradient all the same."""

    def __init__(self, own: OneOrMany) -> None:
        self._own = Members(own).with_wrappers
        self._untrained: Mapping[int, str] = {}

    def note_step(self, untrained: Mapping[int, str]) -> None:
        """`untrained` maps the `id` of each parameter that is not trained to its name."""
        self._untrained = untrained
        if untrained:
            _install_hook()
            _watches.add(self)

    def check(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups if optimizer not in self._own else ():
            for parameter in group["params"]:
                if id(parameter) in self._untrained and parameter.grad is None:
                    raise Error(
                        f'another optimizer is to update "{self._untrained[id(parameter)]}", but a '
                        "trainer's step gives it no gradient; give parallelize a list of both"
                    )


def check_step(optimizer: torch.optim.Optimizer, *arguments: object) -> None:
    for watch in _watches:
        watch.check(optimizer)


_install_hook = functools.cache(lambda: register_optimizer_step_pre_hook(check_step))

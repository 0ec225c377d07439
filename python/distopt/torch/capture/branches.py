"""Decides the branches that are taken with a chance of zero or one.

Layer drop is written `if torch.rand([]) < rate`. Tracing takes that for control flow that depends
on data, even where the rate is zero.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from distopt.torch.host.patches import Patches
from distopt.torch.source import origins
from distopt.torch.source.problems import DEPENDS_ON_DATA, Problems, Refused

# A draw has no chance of being equal to the rate.
_BELOW = {torch.lt, torch.le, Tensor.lt, Tensor.le, Tensor.__lt__, Tensor.__le__}
_ABOVE = {torch.gt, torch.ge, Tensor.gt, Tensor.ge, Tensor.__gt__, Tensor.__ge__}


class CertainBranches(TorchFunctionMode):
    """Follows a draw from [0, 1) through a comparison with a number, to the `if` on it."""

    def __init__(self) -> None:
        super().__init__()
        self._draws = WeakIdKeyDictionary()
        self._outcomes = WeakIdKeyDictionary()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.Tensor.__bool__ and _is_unchanged(args[0], self._outcomes):
            return self._outcomes[args[0]]
        result = func(*args, **(kwargs or {}))
        if func is torch.rand and result.numel() == 1:
            self._draws[result] = True
        elif (func in _BELOW or func in _ABOVE) and len(args) == 2:
            draw, rate = args
            is_certain = isinstance(rate, int | float) and (rate <= 0 or rate >= 1)
            if is_certain and _is_unchanged(draw, self._draws):
                self._outcomes[result] = (rate >= 1) == (func in _BELOW)
        return result


def refuse_control_flow_ops(patches: Patches, problems: Problems) -> None:
    """They would start TorchDynamo inside the trace, which fails with pages of logs."""

    def refuse(function: Callable[..., Any], *args: object, **kwargs: object) -> None:
        problems.add(f"{DEPENDS_ON_DATA}, in torch.{function.__name__}", origins.of_caller())
        raise Refused

    for name in ("cond", "while_loop"):
        patches.take_over(torch, name, refuse, lambda _: True)


def _is_unchanged(tensor: torch.Tensor, noted: WeakIdKeyDictionary) -> bool:
    return tensor in noted and tensor._version == 0

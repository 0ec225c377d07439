"""Decides the branches that are taken with a chance of zero or one.

Layer drop is written `if torch.rand([]) < rate`. Tracing takes that for control flow that depends
on data, even where the rate is zero.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

_BELOW = {torch.lt, torch.Tensor.lt, torch.Tensor.__lt__}
_AT_LEAST = {torch.ge, torch.Tensor.ge, torch.Tensor.__ge__}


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
        elif (func in _BELOW or func in _AT_LEAST) and len(args) == 2:
            draw, rate = args
            is_certain = isinstance(rate, int | float) and (rate <= 0 or rate >= 1)
            if is_certain and _is_unchanged(draw, self._draws):
                self._outcomes[result] = (rate >= 1) == (func in _BELOW)
        return result


def _is_unchanged(tensor: torch.Tensor, noted: WeakIdKeyDictionary) -> bool:
    return tensor in noted and tensor._version == 0

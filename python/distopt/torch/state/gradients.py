"""Refuses what a script does to its parameters' gradients between steps."""

from collections.abc import Container

import torch

from distopt.runtime.errors import Error
from distopt.torch.frontend.arguments import check_hooks
from distopt.torch.state.mirrors import Mirror


class GradientCheck:
    """Only a tensor that the script has used can have gained a hook or a gradient."""

    def __init__(self) -> None:
        # Maps each used tensor to whether it has changed, as by the script's own
        # `optimizer.step()`.
        self._used: dict[Mirror, bool] = {}

    def note(self, used: set[Mirror], changed: set[Mirror]) -> None:
        for mirror in used:
            self._used[mirror] = self._used.get(mirror, False) or mirror in changed

    def check(self, trained: set[int], accumulating: Container[str]) -> None:
        """`trained` has the identities of the optimizer's parameters.

        Those that `accumulating` names have a gradient that the trainer follows.
        """
        for mirror, is_changed in self._used.items():
            parameter = mirror.tensor
            if mirror.name is None or id(parameter) not in trained:
                continue
            check_hooks(mirror.name, parameter)
            if mirror.name in accumulating:
                continue
            with torch._C.DisableTorchFunctionSubclass():
                if parameter.grad is not None and not is_changed and parameter.grad.any():
                    raise Error(
                        f'"{mirror.name}" has a gradient from a backward() of the script\'s own, '
                        "which a step cannot add to; call optimizer.zero_grad() to drop it, or "
                        "add that loss to the one that the model returns"
                    )
                parameter.grad = None
        self._used.clear()

    def __bool__(self) -> bool:
        return bool(self._used)

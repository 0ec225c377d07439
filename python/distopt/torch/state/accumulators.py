"""Keeps each parameter's `.grad` consistent with the gradient that the ranks have accumulated."""

from collections.abc import Iterable, Mapping

import torch

from distopt.torch.state.weights import Weights
from distopt.torch.storage import memory

Tensor = torch.Tensor


def accumulator_name(parameter: str) -> str:
    return f"accumulator.{parameter}"


class Accumulators:
    """As in PyTorch, a parameter has a `.grad` from its first backward pass until it is cleared.

    The accumulator of a parameter without one holds zeros.
    """

    def __init__(self, weights: Weights) -> None:
        # The parameters that have an accumulated gradient, by name.
        self.pending: dict[str, Tensor] = {}
        self._weights = weights

    def follow(self, state: Mapping[str, Tensor] | None = None) -> None:
        """Notes the gradients that the script has cleared or replaced, as by `zero_grad`.

        A gradient is also dropped if `state` no longer has its parameter.
        """
        with torch._C.DisableTorchFunctionSubclass():
            for name, parameter in list(self.pending.items()):
                own, gradient = accumulator_name(name), parameter.grad
                mirror = self._weights.bound.get(own)
                if gradient is None or (state is not None and state.get(name) is not parameter):
                    self._forget(name, is_zero=False)
                elif mirror is None:
                    # A new home had no place for the gradient, which is on the host now.
                    del self.pending[name]
                elif gradient is not mirror.tensor:
                    self._weights.discard(own)
                    self._weights.rebind((), {own: gradient}, {})

    def note_added(self, names: Iterable[str], state: Mapping[str, Tensor]) -> None:
        with torch._C.DisableTorchFunctionSubclass():
            for name in names:
                if name not in self.pending:
                    parameter = self.pending[name] = state[name]
                    parameter.grad = gradient = memory.placeholder_like(parameter)
                    self._weights.bind_absent(accumulator_name(name), gradient)

    def note_applied(self, names: Iterable[str]) -> None:
        for name in self.pending.keys() & names:
            self._forget(name, is_zero=True)

    def drop(self) -> None:
        for name in list(self.pending):
            self._forget(name, is_zero=False)

    def _forget(self, name: str, *, is_zero: bool) -> None:
        self.pending.pop(name).grad = None
        if accumulator_name(name) in self._weights.bound:
            self._weights.discard(accumulator_name(name))
            if not is_zero:
                self._weights.clear(accumulator_name(name))

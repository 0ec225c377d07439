"""Learns, from one trace to the next, which of a model's numbers and tensors vary."""

from collections.abc import Hashable
from types import CodeType


class History:
    """A value is compiled in until it is seen to change. From then on each step is given it."""

    def __init__(self) -> None:
        self.varying: set[str] = set()
        # Whether numbers that vary become symbols. Some code cannot take one.
        self.allows_symbols = True
        # Whether Python has taken the very value of a symbol, which `math` or `float` need not.
        self.has_specialized = False
        # The questions whether the model is being traced that get a yes, by code and offset.
        self.shortcuts: set[tuple[CodeType, int]] = set()
        self._first: dict[str, Hashable] = {}

    @property
    def needs_shadows(self) -> bool:
        return bool(self.varying) or self.has_specialized

    def varies(self, path: str, value: Hashable) -> bool:
        first = self._first.setdefault(path, value)
        if first is not value and first != value:
            self.varying.add(path)
        return path in self.varying

"""Learns, from one trace to the next, which of a model's numbers and tensors vary."""

from collections.abc import Hashable
from types import CodeType


class History:
    """A value is a constant until it is seen to change.

    From then on it is an input of each step.
    """

    def __init__(self) -> None:
        self.varying: set[str] = set()
        # Whether numbers that vary become symbols. Some code cannot take a symbol.
        self.allows_symbols = True
        # Whether a symbol was specialised to its value, which the shadows of `math` or `float`
        # avoid.
        self.has_specialized = False
        # The call sites of `is_tracing()` and its like that get a yes, by code and offset.
        self.shortcuts: set[tuple[CodeType, int]] = set()
        # The paths of the lists that have been seen to grow.
        self.logs: set[str] = set()
        self._first: dict[str, Hashable] = {}

    @property
    def needs_shadows(self) -> bool:
        return bool(self.varying) or self.has_specialized

    def varies(self, path: str, value: Hashable) -> bool:
        first = self._first.setdefault(path, value)
        if first is not value and first != value:
            self.varying.add(path)
        return path in self.varying

"""Sees the attributes that one thread reads and writes, on the instances of chosen classes."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any
from unittest import mock

_IMMUTABLE_TYPE = 1 << 8


class Interceptor(contextlib.ExitStack):
    """Calls a listener before each read or write of an attribute."""

    def __init__(
        self,
        on_read: Callable[[object, str], None],
        on_write: Callable[[object, str, object], None],
    ) -> None:
        super().__init__()
        self._listeners: dict[str, Callable[..., None]] = {
            "__getattribute__": on_read,
            "__setattr__": on_write,
        }
        self._thread = threading.get_ident()
        self._classes: set[type] = set()

    @staticmethod
    def can_intercept(kind: type) -> bool:
        return not kind.__flags__ & _IMMUTABLE_TYPE

    def intercept(self, kind: type) -> bool:
        """Returns whether the class is new."""
        if kind in self._classes:
            return False
        self._classes.add(kind)
        for name, listener in self._listeners.items():
            hook = self._hook(kind, getattr(kind, name), listener)
            self.enter_context(mock.patch.object(kind, name, hook))
        return True

    def _hook(self, kind: type, original: Any, listener: Callable[..., None]) -> Callable[..., Any]:
        def hook(owner: object, name: str, /, *value: object) -> Any:
            if type(owner) is kind and threading.get_ident() == self._thread:
                listener(owner, name, *value)
            return original(owner, name, *value)

        return hook

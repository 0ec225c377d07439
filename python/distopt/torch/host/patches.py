"""Intercepts the calls that a model makes to chosen functions while it is traced."""

import contextlib
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any
from unittest import mock

from distopt.torch.host.calls import Calls


class Patches(contextlib.ExitStack):
    """Other threads, and callers that keep a wrapper after the exit, reach the original."""

    def __init__(self, calls: Calls) -> None:
        super().__init__()
        self.calls = calls
        # Maps a function's `id` to its wrapper, for code that has the function under another name.
        self.wrappers: dict[int, Callable[..., Any]] = {}
        self._thread: int | None = threading.get_ident()
        self.callback(setattr, self, "_thread", None)

    def take_over(
        self,
        owner: object,
        name: str,
        handler: Callable[..., Any],
        applies: Callable[[FrameType], bool] | None = None,
    ) -> None:
        """Patches `owner.name` to call `handler(original, *args)` if `applies(caller's frame)`.

        By default the handler applies to the calls that are made for the model.
        """
        wrapper = self.wrap(getattr(owner, name), handler, applies or self.calls.is_for_the_model)
        self.enter_context(mock.patch.object(owner, name, wrapper))

    def wrap(
        self,
        function: Callable[..., Any],
        handler: Callable[..., Any],
        applies: Callable[[FrameType], bool],
    ) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == self._thread and applies(sys._getframe(1)):
                return handler(function, *args, **kwargs)
            return function(*args, **kwargs)

        return self.wrappers.setdefault(id(function), wrapper)

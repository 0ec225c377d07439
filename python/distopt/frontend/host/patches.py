"""Takes over the calls that a model makes to chosen functions while it is traced."""

import contextlib
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any
from unittest import mock

from distopt.frontend.host import code

# What these parts of the standard library do is their own business, whoever has called them.
SELF_CONTAINED = ("importlib", "logging", "warnings", "bdb")


def is_models(frame: FrameType) -> bool:
    """Whether the frame runs the user's own code, or the standard library on its behalf."""
    while code.is_standard(frame.f_code.co_filename) and frame.f_back:
        if code.package_of(frame) in SELF_CONTAINED:
            return False
        frame = frame.f_back
    return code.is_users(frame)


class Patches(contextlib.ExitStack):
    """Other threads, and callers that keep a wrapper past the exit, get the function itself."""

    def __init__(self) -> None:
        super().__init__()
        # By a function's identity, its wrapper, for code that has the function under another name.
        self.wrappers: dict[int, Callable[..., Any]] = {}
        self._thread: int | None = threading.get_ident()
        self.callback(setattr, self, "_thread", None)

    def take_over(
        self,
        owner: object,
        name: str,
        handler: Callable[..., Any],
        applies: Callable[[FrameType], bool] = is_models,
    ) -> None:
        """The handler gets the function and its arguments, if it `applies` to the caller."""
        function = getattr(owner, name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == self._thread and applies(sys._getframe(1)):
                return handler(function, *args, **kwargs)
            return function(*args, **kwargs)

        self.wrappers[id(function)] = wrapper
        self.enter_context(mock.patch.object(owner, name, wrapper))

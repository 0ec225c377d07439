"""Sees which functions of the model's own run while it is traced, wherever they are installed.

Only a profiler can tell. It rests during PyTorch's ops, which take most of a trace's time.
"""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from distopt.torch.source import code

# What these parts of the standard library do is their own business, whoever has called them.
SELF_CONTAINED = ("importlib", "logging", "warnings", "bdb")


class Calls:
    """The listeners hear of a call before it takes place."""

    def __init__(self) -> None:
        # These are told of each function's first call.
        self.on_call: list[Callable[[FrameType], None]] = []
        self.on_compiled_call: list[Callable[[Any], None]] = []
        # These get the frame that has made an import, and the result.
        self.on_import: list[Callable[[FrameType, object], None]] = []
        # This is told whenever a function begins, and whenever one ends, with its result.
        self.on_border: Callable[[FrameType, object], None] | None = None
        self._seen: set[tuple[CodeType, int]] = set()
        # The outermost frame of self-contained code, while that runs.
        self._aside: FrameType | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The garbage collector waits, or other packages' finalizers would pass for the model's."""
        with contextlib.ExitStack() as stack:
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            stack.callback(_resume, sys.getprofile())
            sys.setprofile(self._see)
            yield

    def unwatched(self, function: Callable[..., Any], *arguments: Any) -> Any:
        profiler = sys.getprofile()
        sys.setprofile(None)
        try:
            return function(*arguments)
        finally:
            _resume(profiler)

    def is_own(self, frame: FrameType) -> bool:
        """Whether the frame runs the script, or a package's function that the model has called."""
        return code.is_users(frame) or (frame.f_code, id(frame.f_globals)) in self._seen

    def is_for_the_model(self, frame: FrameType) -> bool:
        """Whether the frame runs the model's own code, or the standard library on its behalf."""
        while code.is_standard(frame.f_code.co_filename) and frame.f_back:
            if code.package_of(frame) in SELF_CONTAINED:
                return False
            frame = frame.f_back
        return self.is_own(frame)

    def _see(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._aside:
            if event == "return" and frame is self._aside:
                self._come_back(frame, argument)
        elif code.is_library(frame.f_code.co_filename):
            if event == "call" and code.package_of(frame) in SELF_CONTAINED:
                self._aside = frame
        elif event == "c_call":
            for compiled_listener in self.on_compiled_call:
                compiled_listener(argument)
        elif event in ("call", "return"):
            self._note_first_call(frame)
            if self.on_border:
                self.on_border(frame, argument)

    def _note_first_call(self, frame: FrameType) -> None:
        if (function := (frame.f_code, id(frame.f_globals))) not in self._seen:
            self._seen.add(function)
            for listener in self.on_call:
                listener(frame)

    def _come_back(self, frame: FrameType, result: object) -> None:
        self._aside, caller = None, frame.f_back
        if caller and code.package_of(frame) == "importlib" and self.is_own(caller):
            for listener in self.on_import:
                listener(caller, result)


def _resume(profiler: Any) -> None:
    """A compiled profiler, such as `cProfile`'s, is no function and must set itself."""
    sys.setprofile(profiler if callable(profiler) else None)
    if hasattr(profiler, "enable"):
        profiler.enable()

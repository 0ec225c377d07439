"""Sees which of the model's own functions run while it is traced, wherever they are installed.

Only a profiler can see this. The profiler is off during PyTorch's ops, which take most of a trace's
time.
"""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from distopt.torch.source import code

# Calls inside these parts of the standard library never count as the model's.
SELF_CONTAINED = ("importlib", "logging", "warnings", "bdb")


class Calls:
    """A profiler that calls its listeners before a function runs."""

    def __init__(self) -> None:
        # These listeners get each Python function's first call, and each call of a C function.
        self.on_call: list[Callable[[FrameType], None]] = []
        self.on_compiled_call: list[Callable[[Any], None]] = []
        # These listeners get the frame that has made an import, and the imported module.
        self.on_import: list[Callable[[FrameType, object], None]] = []
        # This listener is called whenever a function begins or returns, with any result.
        self.on_call_or_return: Callable[[FrameType, object], None] | None = None
        # A trace function that is off whenever the profiler is.
        self.tracer: Callable[..., Any] | None = None
        self._seen: set[tuple[CodeType, int]] = set()
        # The outermost frame of `SELF_CONTAINED` code, while such code is running.
        self._skipped: FrameType | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Profiles the block.

        Garbage collection is off, or finalizers would pass for model code.
        """
        with contextlib.ExitStack() as stack:
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            stack.callback(_resume, sys.getprofile())
            sys.setprofile(self._see)
            yield

    def unwatched(self, function: Callable[..., Any], *arguments: Any) -> Any:
        profiler, is_tracing = sys.getprofile(), self.tracer and sys.gettrace() is self.tracer
        sys.setprofile(None)
        if is_tracing:
            sys.settrace(None)
        try:
            return function(*arguments)
        finally:
            if is_tracing:
                sys.settrace(self.tracer)
            _resume(profiler)

    @property
    def is_skipping(self) -> bool:
        """Whether `SELF_CONTAINED` code is running."""
        return self._skipped is not None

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
        if self._skipped:
            if event == "return" and frame is self._skipped:
                self._stop_skipping(frame, argument)
        elif code.is_library(frame.f_code.co_filename):
            if event == "call" and code.package_of(frame) in SELF_CONTAINED:
                self._skipped = frame
        elif event == "c_call":
            for compiled_listener in self.on_compiled_call:
                compiled_listener(argument)
        elif event in ("call", "return"):
            self._note_first_call(frame)
            if self.on_call_or_return:
                self.on_call_or_return(frame, argument)

    def _note_first_call(self, frame: FrameType) -> None:
        if (function := (frame.f_code, id(frame.f_globals))) not in self._seen:
            self._seen.add(function)
            for listener in self.on_call:
                listener(frame)

    def _stop_skipping(self, frame: FrameType, result: object) -> None:
        self._skipped, caller = None, frame.f_back
        if caller and code.package_of(frame) == "importlib" and self.is_own(caller):
            for listener in self.on_import:
                listener(caller, result)


def _resume(profiler: Any) -> None:
    """Restores a profiler. A compiled profiler, such as `cProfile`'s, must install itself."""
    sys.setprofile(profiler if callable(profiler) else None)
    if hasattr(profiler, "enable"):
        profiler.enable()

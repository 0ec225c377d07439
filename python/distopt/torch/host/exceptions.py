"""Sees the exceptions that pass through the model's own code.

A symbol may raise where a number would not, and a model that catches the exception then takes
another path. Only a trace function sees a caught exception. A thread has one such function, so that
of a debugger or a coverage tool is suspended meanwhile.
"""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from distopt.torch.host.calls import Calls
from distopt.torch.source import code

# Through these packages a model has code run in another thread or process.
_CONCURRENCY = ("threading", "queue", "concurrent", "multiprocessing")


class ExceptionWatch:
    def __init__(self, calls: Calls) -> None:
        # Each exception is counted under its type and place.
        self.seen = Counter[str]()
        # If exceptions may have gone unseen, this says what the model did to hide them.
        self.blind_spot: str | None = None
        self._calls = calls

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        suspended = sys.gettrace()
        self._calls.tracer = tracer = self._see
        sys.settrace(tracer)
        try:
            yield
        finally:
            if sys.gettrace() is tracer:
                sys.settrace(suspended)
            else:
                self.blind_spot = "starts a debugger"

    def _see(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._calls.is_skipping:
            return None
        if code.is_library(frame.f_code.co_filename):
            if code.package_of(frame) in _CONCURRENCY and self._calls.is_for_the_model(frame):
                self.blind_spot = f"uses `{code.package_of(frame)}`"
            return None
        frame.f_trace_lines = False
        if event == "exception" and argument[0] not in (StopIteration, GeneratorExit):
            file = Path(frame.f_code.co_filename).name
            self.seen[f"{argument[0].__name__} at {file}:{frame.f_lineno}"] += 1
        return self._see

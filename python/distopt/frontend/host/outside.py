"""The clock and the files, which a forward pass may consult besides Python's objects."""

import builtins
import contextlib
import io
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from distopt.frontend import origins
from distopt.frontend.host import code
from distopt.frontend.host.containers import Indirect
from distopt.frontend.host.numbers import Numbers
from distopt.frontend.host.objects import Objects
from distopt.frontend.problems import Problems

_CLOCKS = ("time", "time_ns", "monotonic", "perf_counter")


class OutsideWatch(contextlib.ExitStack):
    """The time is a number that varies, and a file that is read is a dependency.

    Only the model's own code counts, and not a library's timers, logs and caches.
    """

    def __init__(self, objects: Objects, numbers: Numbers, problems: Problems) -> None:
        super().__init__()
        self._objects, self._numbers, self._problems = objects, numbers, problems
        self._thread = threading.get_ident()

    def __enter__(self) -> "OutsideWatch":
        for name in _CLOCKS:
            self.enter_context(mock.patch.object(time, name, self._clock(getattr(time, name))))
        watched = self._opening(io.open)
        for module in (builtins, io):
            self.enter_context(mock.patch.object(module, "open", watched))
        return self

    def _clock(self, clock: Callable[[], float]) -> Callable[[], Any]:
        def read() -> Any:
            if self._is_models(sys._getframe(1).f_code.co_filename):
                return self._numbers.symbol_of(clock, f"time.{clock.__name__}()")
            return clock()

        return read

    def _opening(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def open_file(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == self._thread and isinstance(file, str | os.PathLike):
                self._note_file(Path(file).absolute(), mode)
            return function(file, mode, *args, **kwargs)

        return open_file

    def _note_file(self, path: Path, mode: str) -> None:
        if set(mode) <= set("rbt"):
            self._objects.depend_on(path, _STAMP)
            return
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        if self._is_models(next(file for file in files if not code.is_platform(file))):
            what = f"a write to the file {path}; store the values in an attribute"
            self._problems.add(what, origins.of_caller())

    def _is_models(self, file: str) -> bool:
        return threading.get_ident() == self._thread and not code.is_installed(file)


def _stamp_of(path: Path) -> str:
    """Equal stamps must be one object, or reading one twice would look like an assignment."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return sys.intern(f"{status.st_ino} {status.st_size} {status.st_mtime_ns}")
    return "absent"


_STAMP = Indirect(_stamp_of)

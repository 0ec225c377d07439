"""The clock, the files and the system, which a forward pass may consult besides Python's objects.

The time becomes a number that varies, and a file that is read becomes a dependency. Everything else
is refused. Only the model's own code counts, installed or not. A library's timers, logs and caches
do not.
"""

import builtins
import contextlib
import io
import json
import os
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from distopt.torch.host.containers import Indirect
from distopt.torch.host.numbers import Numbers, Symbol
from distopt.torch.host.objects import Objects
from distopt.torch.host.patches import Patches
from distopt.torch.source import code, origins
from distopt.torch.source.problems import Problems, Refused

_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_LOOK_AT_FILES = ("stat", "lstat", "access", "listdir", "scandir")
_REFUSED: dict[Any, str] = {
    time: "localtime gmtime strftime ctime asctime clock_gettime clock_gettime_ns",
    os: "urandom getloadavg times system read write remove unlink rename replace mkdir",
    builtins: "input",
    resource: "getrusage",
    subprocess.Popen: "__init__",
    socket.socket: "__init__",
}
_stat = os.stat


class OutsideWatch:
    def __init__(
        self, patches: Patches, objects: Objects, numbers: Numbers, problems: Problems
    ) -> None:
        self._objects, self._numbers, self._problems = objects, numbers, problems
        self._calls = patches.calls
        for name in (*_CLOCKS, *(f"{name}_ns" for name in _CLOCKS)):
            patches.take_over(time, name, self._read_clock)
        for name in _LOOK_AT_FILES:
            patches.take_over(os, name, self._look_at)
        for module in (builtins, io):
            patches.take_over(module, "open", self._open, lambda caller: True)
        patches.take_over(json.JSONEncoder, "default", _encode_symbol)
        for owner, names in _REFUSED.items():
            for name in names.split():
                what = f"{owner.__name__}.{name}".removesuffix(".__init__")
                patches.take_over(owner, name, partial(self._refuse, what))

    def _read_clock(self, clock: Callable[[], float]) -> Any:
        return self._numbers.reading_of(clock, f"time.{clock.__name__}()")

    def _look_at(self, function: Any, path: Any = ".", *args: Any, **kwargs: Any) -> Any:
        if isinstance(path, str | os.PathLike):
            self._objects.depend_on(Path(path).absolute(), _STAMP)
        return function(path, *args, **kwargs)

    def _open(self, function: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if set(mode) <= set("rbt"):
            return self._look_at(function, file, mode, *args, **kwargs)
        if self._calls.is_own(code.innermost_caller()):
            what = f"a write to the file {file}; open it before the step"
            self._problems.add(what, origins.of_caller())
        return function(file, mode, *args, **kwargs)

    def _refuse(self, what: str, function: Any, *args: Any, **kwargs: Any) -> Any:
        self._problems.add(f"{what}(); call it between steps", origins.of_caller())
        raise Refused


def _encode_symbol(function: Callable[..., Any], encoder: object, value: object) -> Any:
    """Specialises a symbol for JSON.

    The encoder's own error might be caught, and blames a float.
    """
    return value.specialize() if type(value) is Symbol else function(encoder, value)


def _stamp_of(path: Path) -> str:
    """The stamp is interned.

    Values are compared by identity, so a copy would look like a change.
    """
    with contextlib.suppress(OSError):
        status = _stat(path)
        return sys.intern(f"{status.st_ino} {status.st_size} {status.st_mtime_ns}")
    return "absent"


_STAMP = Indirect(_stamp_of)

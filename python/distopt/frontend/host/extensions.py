"""Refuses the compiled code that a forward pass uses, where that may keep state out of sight.

An object that can be pickled shows its state in that way, and so is a dependency like any other.
"""

import contextlib
import ctypes
import datetime
import io
import sys
from types import BuiltinFunctionType, FrameType, FunctionType
from typing import Any

import torch

from distopt.frontend import origins
from distopt.frontend.host import code
from distopt.frontend.host.indirections import hides_state
from distopt.frontend.host.messages import is_output_stream
from distopt.frontend.host.nodes import Node
from distopt.frontend.problems import Problems

_READ_THE_CLOCK = {"now", "utcnow", "today"}
_ADVICE = "use it between steps, and give the model the result"


class ExtensionWatch(contextlib.ExitStack):
    """Only a profiler sees calls of compiled functions. It is slow, so it runs only if needed."""

    def __init__(self, model: torch.nn.Module, problems: Problems) -> None:
        super().__init__()
        self._model, self._problems = model, problems
        self._is_profiling = False

    def note(self, node: Node) -> None:
        """Is told of each object before the traced code can use it."""
        value, kind = node.value, type(node.value)
        if kind is FunctionType:
            if not code.is_installed(value.__code__.co_filename) and _may_call_any(value):
                self._profile()
        elif code.is_of_a_package(node.path, self._model):
            return
        elif _is_stateful(value):
            self._profile()
        elif issubclass(kind, ctypes.CDLL) or (hides_state(value) and not is_output_stream(value)):
            what = f'"{node.path}", a {kind.__name__} whose state cannot be seen; {_ADVICE}'
            self._problems.add(what)

    def _profile(self) -> None:
        if not self._is_profiling:
            self._is_profiling = True
            self.callback(sys.setprofile, None)
            sys.setprofile(self._see)

    def _see(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and code.is_users(frame) and _is_stateful(function):
            self._problems.add(f"{function.__qualname__}(); {_ADVICE}", origins.of_caller())


def _may_call_any(function: FunctionType) -> bool:
    members = (space[name] for space, name in code.library_functions(function).values())
    names = code.names_in(function.__code__).all
    return not _READ_THE_CLOCK.isdisjoint(names) or any(map(_is_stateful, members))


def _is_stateful(function: object) -> bool:
    """Whether it is a compiled function whose result may not follow from its arguments."""
    if type(function) is not BuiltinFunctionType:
        return False
    owner, module = function.__self__, function.__module__
    if isinstance(owner, type) and issubclass(owner, datetime.date):
        return function.__name__ in _READ_THE_CLOCK
    if isinstance(owner, io.IOBase):
        return function.__name__ == "write"
    return module is not None and not code.is_platform_module(module)

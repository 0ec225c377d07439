"""Refuses the compiled extensions that a forward pass uses, if they may hide state.

A compiled object that can be pickled shows its state in the pickle, and so is an ordinary
dependency.
"""

import ctypes
import datetime
import io
from collections.abc import Container
from types import BuiltinFunctionType
from typing import Any

import torch

from distopt.torch.host.indirections import hides_state, is_compiled_callable
from distopt.torch.host.messages import is_output_stream
from distopt.torch.host.nodes import Node
from distopt.torch.host.objects import Objects
from distopt.torch.host.patches import Patches
from distopt.torch.source import code, origins
from distopt.torch.source.problems import Problems, Refused

_READ_THE_CLOCK = {"now", "utcnow", "today"}
_ADVICE = "use it between steps, and give the model the result"


class ExtensionWatch:
    def __init__(
        self, model: torch.nn.Module, patches: Patches, objects: Objects, problems: Problems
    ) -> None:
        self._model, self._patches, self._objects = model, patches, objects
        self._problems = problems
        self._hiding: list[Node] = []

    def wrapper_for(self, value: Any) -> object | None:
        """Returns the function's wrapper, if any.

        A profiler cannot see the calls of Cython functions.
        """
        if is_compiled_callable(value) and hasattr(value, "__qualname__"):
            self._patches.wrap(value, self._refuse, self._patches.calls.is_own)
        return self._patches.wrappers.get(id(value))

    def note(self, node: Node) -> None:
        """Inspects an object before the traced code can use it."""
        value = node.value
        is_hiding = hides_state(value) and not is_output_stream(value)
        is_hiding |= issubclass(type(value), ctypes.CDLL)
        # A compiled property only reads an instance, and the instance is checked separately.
        is_hiding &= not node.path.endswith(".fget")
        if is_hiding and not code.is_of_a_package(node.path, self._model):
            self._hiding.append(node)

    def note_call(self, function: Any) -> None:
        owner = getattr(function, "__self__", None)
        # A buffer that the forward pass has made for itself holds nothing from outside.
        is_scratch = type(owner) in (io.StringIO, io.BytesIO) and not self._objects.node_of(owner)
        if _is_stateful(function) and not is_scratch:
            self._report(function)

    def check(self, used: Container[Node]) -> None:
        for node in self._hiding:
            if node in used:
                kind = type(node.value).__name__
                self._problems.add(f'"{node.path}", a {kind} whose state cannot be seen; {_ADVICE}')

    def _refuse(self, function: Any, *args: Any, **kwargs: Any) -> None:
        self._report(function)
        raise Refused

    def _report(self, function: Any) -> None:
        self._problems.add(f"{function.__qualname__}(); {_ADVICE}", origins.of_caller())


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

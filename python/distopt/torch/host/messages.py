"""Holds back what a forward pass prints, logs or warns of, so that each step can replay it."""

import contextlib
import io
import itertools
import logging
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from distopt.torch.host.calls import SELF_CONTAINED
from distopt.torch.host.containers import Indirect
from distopt.torch.host.nodes import Node
from distopt.torch.host.objects import Objects
from distopt.torch.host.patches import Patches
from distopt.torch.source import code
from distopt.torch.source.problems import Problems, Refused

_WRITING = ("write", "writelines", "flush")
_READING = ("read", "readline", "readlines", "getvalue", "seek", "tell", "truncate")
_TIMESTAMPS = ("created", "msecs", "relativeCreated")
_LEVEL = Indirect(lambda logger: max(logger.getEffectiveLevel(), logger.manager.disable + 1))


class Message(NamedTuple):
    send: Callable[..., object]
    arguments: tuple[Any, ...]


class Messages(contextlib.AbstractContextManager["Messages"]):
    """Holds the model's messages. A library's own messages go out at once."""

    def __init__(self, patches: Patches, objects: Objects, problems: Problems) -> None:
        self.held: list[Message] = []
        self._patches, self._objects, self._problems = patches, objects, problems
        self._streams: set[int] = set()
        # By default Python shows a warning only once, and keeps track in this registry.
        self._warned: dict[Any, Any] = {}
        for name in ("stdout", "stderr"):
            # A script may redirect the stream between steps.
            self._watch(getattr(sys, name), partial(getattr, sys, name))
        patches.take_over(logging.Logger, "isEnabledFor", self._read_level, self._is_models_log)
        patches.take_over(logging.Logger, "handle", self._hold_record, self._is_models_log)
        # Filters that the forward pass sets up for itself would be gone after the step.
        filters = warnings.filters
        patches.take_over(
            warnings,
            "warn",
            self._hold_warning,
            lambda x: patches.calls.is_own(x) and warnings.filters is filters,
        )

    def note(self, node: Node) -> None:
        """Inspects an object before the traced code can use it."""
        if is_output_stream(stream := node.value):
            self._watch(stream, lambda: stream)
            for method in filter(partial(hasattr, stream), _READING):
                self._patches.take_over(stream, method, partial(self._refuse_read, node.path))

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        """Sends the held messages if the trace has failed, since they may tell the user why."""
        for send, arguments in self.held if failure and issubclass(failure, Exception) else ():
            send(*arguments)

    def _watch(self, stream: object, present: Callable[[], Any]) -> None:
        def hold(method: str, function: object, *text: Any) -> int:
            self.held.append(Message(lambda *text: getattr(present(), method)(*text), text))
            return 0

        if id(stream) not in self._streams and hasattr(stream, "__dict__"):
            self._streams.add(id(stream))
            for method in filter(partial(hasattr, stream), _WRITING):
                self._patches.take_over(stream, method, partial(hold, method), self._is_models_text)

    def _refuse_read(self, path: str, function: Any, *arguments: object) -> None:
        self._problems.add(f'{function.__name__}() of the open file "{path}"; do so between steps')
        raise Refused

    def _read_level(self, function: Callable[..., bool], logger: object, level: int) -> bool:
        self._objects.depend_on(logger, _LEVEL)
        return function(logger, level)

    def _hold_record(self, function: object, logger: logging.Logger, record: object) -> None:
        fields = {name: x for name, x in vars(record).items() if name not in _TIMESTAMPS}
        # The forward pass may go on to change what it has logged.
        fields = tree_map_only(torch.Tensor, lambda x: x.detach().clone(), fields)
        self.held.append(Message(lambda x: logger.handle(logging.makeLogRecord(x)), (fields,)))

    def _hold_warning(
        self, function: object, message: Any, category: Any = None, stacklevel: int = 1, **_: Any
    ) -> None:
        frames = traceback.walk_stack(sys._getframe(2))
        frame, line = list(itertools.islice(frames, max(stacklevel, 1)))[-1]
        send = partial(
            warnings.warn_explicit,
            category=category or UserWarning,
            filename=frame.f_code.co_filename,
            lineno=line,
            module=frame.f_globals.get("__name__"),
            registry=self._warned,
        )
        self.held.append(Message(send, (message,)))

    def _is_models_text(self, caller: FrameType) -> bool:
        """Whether the model's code has asked for the write, even through a library such as tqdm."""
        frames = (frame for frame, _ in traceback.walk_stack(caller))
        calls = list(itertools.takewhile(lambda x: code.package_of(x) != "torch", frames))
        is_incidental = any(code.package_of(frame) in SELF_CONTAINED for frame in calls)
        return any(map(self._patches.calls.is_own, calls)) and not is_incidental

    def _is_models_log(self, caller: FrameType) -> bool:
        while code.package_of(caller) == "logging" and caller.f_back:
            caller = caller.f_back
        return self._patches.calls.is_for_the_model(caller)


def is_output_stream(value: Any) -> bool:
    return issubclass(type(value), io.IOBase) and (value.closed or value.writable())

"""Answers no, as eager PyTorch would, when a model asks whether it is being compiled.

transformers gets a yes, since it asks only to skip shortcuts that depend on data and change no
result. Code that was copied from transformers asks through the same helpers, and gets a no like any
other code. If that answer leads to a harmless use of data, the trace restarts, and that one call
site gets a yes.
"""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType, TracebackType
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from distopt.torch.host.history import History
from distopt.torch.host.objects import Objects
from distopt.torch.host.patches import Patches
from distopt.torch.host.shortcuts import guards_a_shortcut
from distopt.torch.source import code, origins
from distopt.torch.source.problems import DEPENDS_ON_DATA, Problems, Refused

_QUESTIONS = (
    (torch.compiler, "is_compiling"),
    (torch.compiler, "is_exporting"),
    (torch.fx._symbolic_trace, "is_fx_tracing"),
    (torch._subclasses.fake_tensor, "is_fake"),
)
_HELPERS, _IS_FAKE = "transformers.utils.import_utils", "is_fake_tensor"


class Restart(BaseException):
    """Aborts a trace so that it can be restarted.

    The model's `except Exception` cannot catch it.
    """


class EagerAnswers(contextlib.ExitStack):
    def __init__(
        self, patches: Patches, objects: Objects, history: History, problems: Problems
    ) -> None:
        super().__init__()
        self._history, self._problems = history, problems
        # For each frame, the bytecode offsets at which it has called one of transformers' helpers.
        self._asked: dict[FrameType, set[int]] = {}
        for module, name in _QUESTIONS:
            patches.take_over(module, name, self._answer, self._must_run_eagerly)
        # `is_fake_tensor` does not call PyTorch, so it is wrapped wherever the trace reaches it.
        if (helpers := sys.modules.get(_HELPERS)) and (is_fake := vars(helpers).get(_IS_FAKE)):
            patches.wrap(is_fake, self._answer, self._must_run_eagerly)
            objects.namespaces.read_named(helpers, [_IS_FAKE])
        self.enter_context(mock.patch.object(problems, "on_use_of_data", self._see_use_of_data))
        self.callback(self._asked.clear)
        self.push(self._see_failure)

    def _must_run_eagerly(self, caller: FrameType) -> bool:
        asker = _asker_behind(caller)
        if code.is_platform(asker.f_code.co_filename) or code.package_of(asker) == "transformers":
            return False
        if code.package_of(caller) == "transformers":
            self._asked.setdefault(asker, set()).add(asker.f_lasti)
        return (asker.f_code, asker.f_lasti) not in self._history.shortcuts

    def _answer(self, question: Callable[..., bool], *tensor: object) -> bool:
        asker = _asker_behind(sys._getframe(2))
        place = f"{Path(asker.f_code.co_filename).name}:{asker.f_lineno}"
        if not code.is_library(asker.f_code.co_filename):
            self._problems.note(f"{question.__name__}() is false at {place}, as in eager PyTorch")
        return False

    def _see_use_of_data(self) -> None:
        self._restart_if_in_a_shortcut(traceback.walk_stack(sys._getframe()))

    def _see_failure(self, kind: object, failure: object, frames: TracebackType | None) -> None:
        """A size that depends on data fails in the model's own code, outside any op."""
        if isinstance(failure, GuardOnDataDependentSymNode):
            self._restart_if_in_a_shortcut(traceback.walk_tb(frames))
            self._problems.add(DEPENDS_ON_DATA, origins.of_failure(failure))
            # PyTorch would print the whole graph along with its own error.
            raise Refused from failure

    def _restart_if_in_a_shortcut(self, stack: Iterable[tuple[FrameType, int]]) -> None:
        for frame, line in stack:
            for offset in sorted(self._asked.get(frame, ())):
                question = (frame.f_code, offset)
                is_new = question not in self._history.shortcuts
                if is_new and guards_a_shortcut(frame, offset, line):
                    self._history.shortcuts.add(question)
                    raise Restart


def _asker_behind(frame: FrameType) -> FrameType:
    while _passes_question_on(frame) and frame.f_back:
        frame = frame.f_back
    return frame


def _passes_question_on(frame: FrameType) -> bool:
    """Whether the frame only forwards the question, as PyTorch's aliases and the helpers do."""
    name = frame.f_code.co_name
    if frame.f_globals.get("__name__") == _HELPERS:
        return name.startswith("is_")
    return name == "is_compiling" and code.is_platform(frame.f_code.co_filename)

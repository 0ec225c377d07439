"""Captures a model as a graph of ATen ops with no side effects."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from distopt.runtime.errors import Error
from distopt.torch.aten import decompositions
from distopt.torch.capture.batch_sizes import BatchDim, for_any_size
from distopt.torch.capture.devices import without_autocast
from distopt.torch.capture.tracing import Request, Trace
from distopt.torch.graph.gradients import mark_stopped_gradients
from distopt.torch.host.eager import Restart
from distopt.torch.host.history import History
from distopt.torch.source import origins
from distopt.torch.source.problems import DEPENDS_ON_DATA, Problems, summary_of

_TRACERS_LOGGERS = (
    "torch._subclasses.fake_tensor",
    "torch.fx.experimental.recording",
    "torch.fx.experimental.symbolic_shapes",
)


def capture(
    request: Request, state: list[torch.Tensor], history: History, problems: Problems
) -> tuple[Trace, ExportedProgram]:
    """Traces and decomposes the model. The trace's `tensors` begin with `state`.

    A trace may show that the graph needs more inputs, that a number varies, that a list grows, or
    that a shortcut must be skipped. The model is then traced again. The loop ends, since each such
    fact is found once.
    """
    try:
        return _capture(request, state, history, problems)
    except Error:
        if not (history.varying and history.allows_symbols):
            raise
    # A symbol may have caused the failure, in code that needs a plain number.
    history.allows_symbols = False
    try:
        return _capture(request, state, history, problems)
    except Error:
        history.allows_symbols = True
        raise


def _capture(
    request: Request, state: list[torch.Tensor], history: History, problems: Problems
) -> tuple[Trace, ExportedProgram]:
    tensors = [*state, *_other_tensors(request.model, state)]
    sizes = for_any_size() if request.variable else contextlib.nullcontext()
    why_static: dict[BatchDim, str] = {}
    with _exporting(request.model, problems), sizes:
        while True:
            had_shadows = history.needs_shadows
            problems.clear()
            try:
                trace = Trace(request, tensors, history, problems, bool(request.variable))
            except Restart:
                continue
            if trace.why_static:
                # Compiled code may have told the symbols from numbers before they became such.
                why_static |= trace.why_static
                variable = {x: key for x, key in request.variable.items() if x not in why_static}
                request = replace(request, variable=variable)
                continue
            counters = trace.effects.counters - history.varying
            logs = trace.effects.grown - history.logs
            history.varying |= counters
            history.logs |= logs
            history.has_specialized |= trace.numbers.is_specialized
            lacked_shadows = trace.numbers.is_specialized and not had_shadows
            if not (trace.missing or counters or logs or lacked_shadows):
                break
            tensors = [*tensors, *trace.missing]
        trace.why_static = why_static
        if request.variable:
            _check_exceptions(trace, request, history)
        mark_stopped_gradients(trace.program.graph_module, trace.requires_grad, problems)
        with torch.no_grad():
            return trace, trace.program.run_decompositions(decompositions())


def _check_exceptions(trace: Trace, request: Request, history: History) -> None:
    """Refuses a trace in which the model may have caught an exception that only a symbol raises."""
    if cause := trace.exceptions.blind_spot:
        raise Error(f"the model {cause}, which hides the exceptions that a named size may raise")
    plain = replace(request, variable={}), trace.tensors, history
    if seen := trace.exceptions.seen:
        usual = Trace(*plain, Problems(), sees_exceptions=True).exceptions.seen
        if caught := seen - usual:
            raise Error(f"the model catches the {min(caught)}, which only a named size raises")
    if sys.gettrace():
        # The user's debugger or coverage tool was suspended, and has not seen the model run yet.
        Trace(*plain, Problems())


def _other_tensors(model: torch.nn.Module, state: list[torch.Tensor]) -> list[torch.Tensor]:
    """Returns the non-persistent buffers and tensor attributes. Finding them now saves a trace."""
    found = {
        id(value): value
        for module in model.modules()
        for value in (*module._buffers.values(), *vars(module).values())
        if isinstance(value, torch.Tensor) and value.layout == torch.strided
    }
    for tensor in state:
        found.pop(id(tensor), None)
    return list(found.values())


def _no_metadata(_: torch.Tensor) -> None:
    """Replaces a function of PyTorch's that takes a tenth of a trace with symbols."""


@contextlib.contextmanager
def _without_tracers_output() -> Iterator[None]:
    """PyTorch logs a traceback for an op that fails, even if the model catches the exception."""
    with contextlib.ExitStack() as stack:
        for name in _TRACERS_LOGGERS:
            stack.enter_context(mock.patch.object(logging.getLogger(name), "disabled", True))
        yield


@contextlib.contextmanager
def _exporting(model: torch.nn.Module, problems: Problems) -> Iterator[None]:
    """Suspends the caller's modes of PyTorch, and turns a failure into an `Error`."""
    name = type(model).__name__
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            without_autocast(),
            warnings.catch_warnings(),
            _without_tracers_output(),
            # Nothing here reads a graph's Python source or a node's `tensor_meta`.
            _use_lazy_graph_module(True),
            mock.patch.object(proxy_tensor, "_extract_tensor_metadata", _no_metadata),
        ):
            # PyTorch itself uses this deprecated class.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            yield
    except Error:
        raise
    except Exception as cause:
        if isinstance(cause, GuardOnDataDependentSymNode):
            problems.add(DEPENDS_ON_DATA, problems.ragged or origins.of_failure(cause))
        # A failure that follows a refusal is most likely its consequence.
        problems.raise_if_any(name)
        raise Error(
            f"{name} fails while it is captured: {summary_of(cause)}\n"
            f"  {origins.of_failure(cause).describe()}\n"
            "note: if the model runs on this batch in PyTorch, torch.export cannot trace that line"
        ) from cause

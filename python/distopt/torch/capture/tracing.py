"""Runs a model once under `torch.export`, and records everything that the graph does not hold.

`torch.export` sees only a root module whose inputs are the model's tensors and the batch. The
model runs inside that root, while `Placeholders` swaps its tensors for those inputs, `CallWatch`
sees each op, and the watches of `host` record its Python state.
"""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor

from distopt.torch.capture import (
    batch_sizes,
    branches,
    devices,
    disguises,
    mixtures,
    rotary,
    switches,
    transformer_layers,
)
from distopt.torch.capture.backward import Backward
from distopt.torch.capture.checkpointing import Checkpoints
from distopt.torch.capture.functions import Functions
from distopt.torch.capture.placeholders import Placeholders
from distopt.torch.capture.scopes import Scopes
from distopt.torch.capture.views import find_views
from distopt.torch.capture.watch import CallWatch, check_in_each_step
from distopt.torch.custom.gradients import RegisteredGradients
from distopt.torch.graph.regions import seeing_optional_autocast
from distopt.torch.host.calls import Calls
from distopt.torch.host.eager import EagerAnswers
from distopt.torch.host.effects import Effects, begin_effects
from distopt.torch.host.exceptions import ExceptionWatch
from distopt.torch.host.extensions import ExtensionWatch
from distopt.torch.host.generators import GeneratorWatch
from distopt.torch.host.history import History
from distopt.torch.host.inspections import InspectionWatch
from distopt.torch.host.messages import Messages
from distopt.torch.host.numbers import Numbers
from distopt.torch.host.objects import Objects
from distopt.torch.host.outside import OutsideWatch
from distopt.torch.host.patches import Patches
from distopt.torch.ir.values import Origin
from distopt.torch.source import code, origins
from distopt.torch.source.problems import Problems

Tensors = dict[str, torch.Tensor]
# A call runs a model on a batch, and names the results to keep. No other result is computed.
Call = Callable[[torch.nn.Module, Tensors], Tensors]

RUNS_TWICE = "in a checkpointed region, which PyTorch runs twice; use the plan's recompute instead"


@dataclass(frozen=True)
class Request:
    """What is to be traced."""

    model: torch.nn.Module
    batch: Mapping[str, torch.Tensor]
    call: Call
    # Whether the model is first put in eval mode, for this call alone.
    evaluates: bool = False
    # The `torch.autocast` that the caller has switched on.
    autocast: devices.Autocast = ()
    # Whether Python will drive the program, and so can receive the tensors that are assigned to
    # attributes.
    has_host: bool = True
    # If this is false, the model is called under `torch.no_grad()`.
    is_grad_enabled: bool = True
    # The dims of the batch that are traced for any size.
    variable: batch_sizes.VariableDims = field(default_factory=dict)
    # The objects beside the model that the call reads or changes, by the names for their paths.
    roots: Mapping[str, object] = field(default_factory=dict)


class _Root(torch.nn.Module):
    """The exported module. The model is not its child, so `torch.export` leaves the model alone."""

    def __init__(self, run: Callable[..., Any]) -> None:
        super().__init__()
        self._run = run

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._run(*inputs)


class Trace:
    """The graph's inputs are `tensors` and then the batch.

    Its outputs are the call's results, and then the tensors of the effects.
    """

    def __init__(
        self,
        request: Request,
        tensors: list[torch.Tensor],
        history: History,
        problems: Problems,
        sees_exceptions: bool = False,
    ) -> None:
        self.tensors, self.has_host = tensors, request.has_host
        shapes = [list(tensor.shape) for tensor in request.batch.values()]
        self.numbers = Numbers(history, (shapes, request.evaluates), problems)
        self.objects = Objects(request.model, request.roots, history, self.numbers, problems)
        self._request, self._history, self._problems = request, history, problems
        self._sees_exceptions = sees_exceptions
        self._is_under_a_mode = bool(switches.function_modes())
        # The places at which the model has made a text or a key of a symbol.
        self._number_users: list[str] = []
        examples = devices.examples_of(tensors, request.batch.values())
        self.requires_grad = [example.requires_grad for example in examples]
        dynamic = batch_sizes.dynamic_shapes(len(tensors), len(shapes), request.variable)
        self.program = torch.export.export(_Root(self._run), examples, dynamic_shapes=dynamic)
        self.squeezed_sizes = batch_sizes.squeezed_sizes(self.program)

    def _run(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        request, problems, objects = self._request, self._problems, self.objects
        pairs = list(zip(self.tensors, inputs, strict=False))
        batch = dict(zip(request.batch, inputs[len(pairs) :], strict=True))
        batch_sizes.share_symbols(list(batch.values()), request.variable)
        placeholders = Placeholders(pairs, lambda x: bool(objects.node_of(x)), problems)
        with origins.recording(), contextlib.ExitStack() as hooks:
            scopes = hooks.enter_context(Scopes(request.model, problems))
            checkpoints = hooks.enter_context(Checkpoints(placeholders))
            functions = hooks.enter_context(Functions(placeholders, scopes, problems))
            generators = hooks.enter_context(GeneratorWatch(problems))
            hooks.enter_context(seeing_optional_autocast())

            def note_count(path: str) -> None:
                if checkpoints.current is not None:
                    problems.add(f'a change to "{path}" {RUNS_TWICE}', Origin(scopes.path))

            objects.on_reach.append(generators.note)
            objects.on_count = note_count
            messages, extensions = self._watch_the_outside(hooks, calls := Calls())
            hooks.enter_context(objects)
            watch = CallWatch(scopes, checkpoints, self.numbers, calls, problems)
            self.exceptions = ExceptionWatch(calls)
            seeing = self.exceptions.watching if self._sees_exceptions else contextlib.nullcontext
            with (
                branches.CertainBranches(),
                placeholders,
                watch,
                RegisteredGradients(),
                seeing(),
                calls.watching(),
            ):
                with placeholders.on_copies():
                    if request.evaluates:
                        request.model.eval()
                start = begin_effects(objects)
                grad_mode = contextlib.nullcontext if request.is_grad_enabled else torch.no_grad
                with devices.under(request.autocast), grad_mode():
                    results = request.call(request.model, batch)
                backward = Backward(
                    placeholders.traced([*results.values()][:1]), functions, problems
                )
            self.why_static = {
                dim: f"at {self._number_users[0]}"
                for dim in batch_sizes.fixed_dims(list(batch.values()), request.variable)
                if self._number_users
            }
            generators.check(used := objects.in_use())
            extensions.check(used)
            with torch._C.DisableTorchFunction():
                self.effects = Effects(objects, start, messages.held, self.numbers.texts, problems)
                self.views = find_views(self.effects, batch, placeholders, objects)
            self.names, self.missing = list(results), placeholders.missing
            outputs = placeholders.finish(
                [*results.values(), *(x for _, x in self.effects.tensors)]
            )
        self._inspect_backward(backward, inputs, placeholders)
        return tuple(outputs)

    def _watch_the_outside(
        self, hooks: contextlib.ExitStack, calls: Calls
    ) -> tuple[Messages, ExtensionWatch]:
        objects, problems, patches = self.objects, self._problems, Patches(calls)
        extensions = ExtensionWatch(self._request.model, patches, objects, problems)
        objects.wrapper_for = extensions.wrapper_for
        messages = hooks.enter_context(Messages(patches, objects, problems))
        if self._request.variable and self.has_host:
            # If this trace fails, one with numbers follows, and sends the messages.
            hooks.push(lambda failure, *_: messages.held.clear() if failure else None)
        hooks.enter_context(patches)
        OutsideWatch(patches, objects, self.numbers, problems)
        hooks.enter_context(EagerAnswers(patches, objects, self._history, problems))
        transformer_layers.trace_as_in_eager_mode(patches, self._is_under_a_mode)
        branches.refuse_control_flow_ops(patches, problems)
        mixtures.trace_experts_as_groups(patches)
        rotary.trace_without_branches(self._request.model, patches)
        if self._request.variable:
            disguises.disguise_symbols(
                patches, lambda: self._number_users.append(batch_sizes.place_of_caller())
            )
            disguises.defer_contiguity(patches)
        inspections = InspectionWatch(calls, problems)
        hooks.enter_context(
            mock.patch.object(self.numbers.texts, "on_field", inspections.note_field)
        )
        # `FakeTensor.tolist` bypasses the function modes.
        patches.take_over(
            FakeTensor, "tolist", lambda _, x: torch.Tensor.tolist(x), code.is_outside_platform
        )
        patches.take_over(torch, "_check_with", check_in_each_step, lambda _: True)
        objects.on_reach += [messages.note, extensions.note]
        calls.on_call.append(objects.namespaces.note_call)
        calls.on_import.append(objects.namespaces.note_import)
        calls.on_compiled_call.append(extensions.note_call)
        return messages, extensions

    def _inspect_backward(
        self,
        backward: Backward,
        inputs: tuple[torch.Tensor, ...],
        placeholders: Placeholders,
    ) -> None:
        leaves = set(map(id, backward.leaves()))
        self.gets_gradient = [id(placeholder) in leaves for placeholder in inputs]
        backward.check_functions()
        if placeholders.data_users and not self._request.evaluates:
            nodes = filter(None, map(self.objects.node_of, placeholders.data_users))
            backward.check_saved_tensors(placeholders.superseded, {node.path for node in nodes})

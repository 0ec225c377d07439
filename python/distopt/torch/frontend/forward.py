"""A model's forward pass as a function, with its links to the model's Python objects."""

from collections.abc import Collection, Mapping

import torch
from torch.utils._python_dispatch import _disable_current_modes

from distopt.runtime.errors import Error
from distopt.torch import meta
from distopt.torch.capture.capture import call_for_loss, capture
from distopt.torch.capture.tracing import Call, Request
from distopt.torch.frontend import arguments, bounds
from distopt.torch.frontend.translation import Translation
from distopt.torch.host.dependencies import Dependencies
from distopt.torch.host.history import History
from distopt.torch.ir.values import Function
from distopt.torch.ranks.locking import exclusively
from distopt.torch.source.problems import Problems


class Forward:
    """Parameters outside `trained` are frozen. Messages call the model `name`, if that is given."""

    def __init__(
        self,
        request: Request,
        trained: Collection[torch.Tensor] | None,
        initial_values: meta.InitialValues,
        history: History,
        name: str | None = None,
    ) -> None:
        state = arguments.of_model(request.model, trained)
        inputs = arguments.of_batch(request.batch, state)
        tensors = [argument.tensor for argument in state]
        for argument in () if request.evaluates else state:
            arguments.check_hooks(argument.name, argument.tensor)
        arguments.set_initial_values(initial_values, state)
        problems = Problems()
        # A mode of the caller's, such as a FLOP counter, must not see the traced ops.
        with exclusively(), _disable_current_modes():
            trace, program = capture(request, tensors, history, problems)
            with torch.device("cpu"):
                translation = Translation(
                    trace, program, state, inputs, initial_values, history, problems
                )
        problems.raise_if_any(name or type(request.model).__name__)
        self.function, self.interface = translation.function, translation.interface
        for written in self.function.updates if request.evaluates else ():
            # The runtime treats a program that writes a parameter as a training program.
            written.role, written.always_updated = "frozen", False
        bounds.guard_indices(self.function)
        self.updated = [argument.name for argument in translation.updated]
        self.trained = {argument.name for argument in state if argument.role == "parameter"}
        # The names of the parameters and persistent buffers, by their identities.
        self.names = {id(x): each.name for x, each in zip(tensors, state, strict=True)}
        # The names of the parameters that get a gradient in PyTorch but are not trained.
        self.untrained = {
            id(tensor): each.name
            for tensor, each, gets_gradient in zip(
                tensors, state, trace.gets_gradient, strict=False
            )
            if gets_gradient and each.role == "frozen"
        }
        # The persistent buffers that the forward pass assigns to.
        assigned = (name for name in self.interface.assigned if isinstance(name, str))
        self.reassigned = set(self.names.values()).intersection(assigned)
        self.effects = trace.effects
        self.views = trace.views
        self.dependencies = Dependencies(trace.objects, trace.numbers)


def check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if torch.get_default_device().type == "meta":
        raise Error('distopt computes constants, so call it outside `with torch.device("meta")`')


def translate(
    model: torch.nn.Module,
    batch: Mapping[str, torch.Tensor],
    *,
    call: Call = call_for_loss,
    name: str | None = None,
) -> Function:
    """Returns the model as a standalone function, which runs with no Python around it."""
    check_model(model)
    request = Request(model, batch, call, has_host=False)
    forward = Forward(request, None, meta.find_initial_values(model), History(), name)
    function, interface = forward.function, forward.interface
    problems = Problems()
    carried = [node.path for node in (*interface.settings.values(), *interface.writes.values())]
    for path in [*carried, *sorted(forward.effects.counters)]:
        problems.add(f'a change to "{path}" in the forward pass; make it a persistent buffer')
    problems.raise_if_any(name or type(model).__name__)
    return function

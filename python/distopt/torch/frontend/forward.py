"""A model's forward pass as a function, with its links to the model's Python objects."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import sympy
import torch
from torch.fx import Node
from torch.utils._python_dispatch import _disable_current_modes

from distopt.runtime.errors import Error
from distopt.torch import meta
from distopt.torch.capture.batch_sizes import SizeGuards
from distopt.torch.capture.capture import capture
from distopt.torch.capture.tracing import Request
from distopt.torch.frontend import arguments, bounds
from distopt.torch.frontend.named_sizes import NamedSizes
from distopt.torch.frontend.translation import Translation
from distopt.torch.host.dependencies import Dependencies
from distopt.torch.host.history import History
from distopt.torch.ir import backward_passes
from distopt.torch.ir.sizes import NeedsStaticSize, noting_conditions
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
            placeholders = program.graph.find_nodes(op="placeholder")
            last = placeholders[len(placeholders) - len(inputs) :]
            nodes = dict(zip(request.batch, last, strict=True))

            def translate_with(sizes: NamedSizes) -> Translation:
                for argument, node in zip(inputs, nodes.values(), strict=True):
                    argument.shape = sizes.shape_of(node.meta["val"]) or ()
                with torch.device("cpu"):
                    translation = Translation(
                        trace, program, sizes, state, inputs, initial_values, history, problems
                    )
                # A converter that reads a tensor's strides may have added to the guards.
                self._guards = SizeGuards(list(nodes.values()), trace.squeezed_sizes)
                if not request.has_host:
                    for guard in self._guards.conditions():
                        sizes.assume(guard)
                    translation.function.conditions = sorted(sizes.conditions, key=str)
                return translation

            self._sizes, translation, needs = _with_most_symbols(nodes, translate_with)
        # Why a dim that was to vary is a number.
        self.why_static = dict.fromkeys(request.variable, "; ".join(needs))
        self.why_static |= self._guards.specializations | trace.why_static
        problems.raise_if_any(name or type(request.model).__name__)
        self.function, self.interface = translation.function, translation.interface
        for written in self.function.updates if request.evaluates else ():
            # The runtime treats a program that writes a parameter as a training program.
            written.role, written.always_updated = "frozen", False
        bounds.guard_indices(self.function)
        for what, op in backward_passes.outline(self.function):
            problems.add(what, op.origin)
        problems.raise_if_any(name or type(request.model).__name__)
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

    def symbols_for(self, shapes: Iterable[Sequence[int]]) -> dict[str, int] | None:
        """Returns the symbols' values in a batch, or nothing if the function is not for it."""
        return self._sizes.values_for(self._guards, list(shapes))

    def evaluator_for(self, shapes: Sequence[Sequence[int]]) -> Callable[[sympy.Expr], int]:
        """Returns a function that gives the value of a traced size in such a batch."""
        values = functools.cache(lambda: self._guards.values_for(shapes))
        return lambda size: int(size if size.is_Integer else size.xreplace(values()))


def _with_most_symbols(
    inputs: Mapping[str, Node], translate_with: Callable[[NamedSizes], Translation]
) -> tuple[NamedSizes, Translation, list[str]]:
    """Translates again, with a number in its place, each time that a symbol is in the way.

    It also returns the ops that were the cause.
    """
    fixed, causes = set[str](), list[str]()
    while True:
        sizes = NamedSizes(inputs, fixed)
        try:
            with noting_conditions() as sizes.conditions:
                return sizes, translate_with(sizes), causes
        except NeedsStaticSize as need:
            fixed |= need.symbols
            causes += getattr(need, "__notes__", [])


def check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if torch.get_default_device().type == "meta":
        raise Error('distopt computes constants, so call it outside `with torch.device("meta")`')


def translate(request: Request, name: str | None = None) -> Function:
    """Returns the model as a standalone function, which runs with no Python around it."""
    model = request.model
    check_model(model)
    request = replace(request, has_host=False)
    forward = Forward(request, None, meta.find_initial_values(model), History(), name)
    function, interface = forward.function, forward.interface
    problems = Problems()
    carried = [node.path for node in (*interface.settings.values(), *interface.writes.values())]
    for path in [*carried, *sorted(forward.effects.counters)]:
        problems.add(f'a change to "{path}" in the forward pass; make it a persistent buffer')
    problems.raise_if_any(name or type(model).__name__)
    return function

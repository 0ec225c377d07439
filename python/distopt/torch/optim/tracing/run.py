"""Runs an optimizer's step on placeholders, as often as it takes to see all of its paths."""

import contextlib
import pickle
import random
import warnings
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from distopt.torch.capture.devices import without_autocast
from distopt.torch.ir.values import Type, Value
from distopt.torch.optim.tracing.calls import Calls
from distopt.torch.optim.tracing.graph import Graph, Untraceable
from distopt.torch.optim.tracing.numbers import Number, Numbers, as_tensor, is_number
from distopt.torch.optim.tracing.paths import Paths, runs
from distopt.torch.optim.tracing.replica import Effects, Replica
from distopt.torch.optim.tracing.rules import COPIES, Layout
from distopt.torch.optim.tracing.shadows import Code
from distopt.torch.optim.tracing.tensors import COUPLES, Cell, Recorder, Traced, leaves

Tensor = torch.Tensor


@dataclass(frozen=True)
class Outcome:
    """What one path through the step leaves of one parameter."""

    weight: Value
    state: Mapping[str, Value]
    layout: Layout


class Runner:
    """`weights` has each parameter with the type in which it is updated."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        weights: list[tuple[Tensor, Type]],
        code: Code,
        prefix: str,
    ) -> None:
        self.graph = Graph()
        self._recorder = Recorder(self.graph)
        self.numbers = Numbers(self._recorder, prefix, lambda n, x: self._trees[n].decide(x))
        self.effects: Effects | None = None
        self._optimizer, self._weights, self._code = optimizer, weights, code
        self._trees: list[Paths[Outcome]] = []

    def explore(self, layouts: list[Layout]) -> list[Paths[Outcome]]:
        """Returns each parameter's paths, for a step that begins with entries of these layouts."""
        self._trees = [Paths() for _ in layouts]
        for _ in runs(self._trees):
            try:
                self._run(layouts)
            except Exception as cause:
                if not any(tree.has_branched for tree in self._trees):
                    raise
                refusal = Untraceable(f"raises {cause!r} in a branch that depends on data")
                raise refusal.with_traceback(cause.__traceback__) from None
        return self._trees

    def skips_cleanly(self, layouts: list[Layout]) -> bool:
        """Returns whether parameters without a gradient stay as they are, and affect no others.

        It repeats the last exploration's first paths, with every other gradient left out.
        """
        groups = self._optimizer.param_groups
        for tree in self._trees:
            tree.begin(prefers_last=False)
        try:
            self._run(layouts, {id(p) for group in groups for p in group["params"][:-1:2]})
        except (Untraceable, Exception):
            return False
        return True

    def _run(self, layouts: list[Layout], skipped: Container[int] = ()) -> None:
        replica = Replica(self._optimizer, self.numbers, self._code)
        state = replica.optimizer.state
        weights: dict[int, Traced] = {}
        gradients: dict[int, Tensor | None] = {}
        for owner, ((parameter, type_), layout) in enumerate(
            zip(self._weights, layouts, strict=True)
        ):
            weights[id(parameter)], gradients[id(parameter)] = (
                self._recorder.tensor(self.graph.argument(name, "input", type_), owner)
                for name in ("weight", "gradient")
            )
            if id(parameter) in skipped:
                gradients[id(parameter)] = None
            if entry := self._entry(layout, owner):
                state[parameter] = entry
        with self._code.shadowed(), _plain_modes(), _refusing_draws(), self._recorder:
            with Calls(self.numbers, weights, gradients):
                replica.optimizer.step()
            cells: set[Cell] = set()
            for owner, (parameter, type_) in enumerate(self._weights):
                entry, weight = state.pop(parameter, {}), weights[id(parameter)]
                outcome = self._outcome(owner, weight, entry, layouts[owner], cells)
                if id(parameter) not in skipped:
                    self._trees[owner].end(outcome)
                elif outcome.weight is not self.graph.argument("weight", "input", type_):
                    raise Untraceable("updates a parameter that has no gradient")
        if any(not isinstance(entry, dict) or entry for entry in state.values()):
            raise Untraceable("keeps state that belongs to no single parameter")
        effects = replica.effects()
        if self.effects not in (None, effects):
            raise Untraceable("changes its groups or attributes in only some of its branches")
        self.effects = effects

    def _entry(self, layout: Layout, owner: int) -> dict[str, Any]:
        entry = dict(layout.notes)
        for key, type_ in layout.state.items():
            argument = self.graph.argument(key, "state", type_)
            if key in layout.numbers:
                entry[key] = Number(self.numbers, argument, owner)
            else:
                entry[key] = self._recorder.tensor(argument, owner)
        return entry

    def _outcome(
        self, owner: int, weight: Traced, entry: dict[str, Any], start: Layout, cells: set[Cell]
    ) -> Outcome:
        def value_of(tensor: Tensor) -> Value:
            value = self._recorder.read(tensor).value
            assert isinstance(tensor, Traced)
            root = tensor.cell.root
            if root.owner not in (None, owner):
                raise Untraceable(COUPLES)
            if root in cells:
                raise Untraceable("keeps one tensor in two places; clone() it")
            cells.add(root)
            return value

        next_weight = value_of(weight)
        state, numbers, notes = dict[str, Value](), set[str](), dict[str, Any]()
        for key, value in entry.items():
            if isinstance(value, Tensor):
                state[key] = value_of(value)
            elif is_number(value) and value is not start.notes.get(key):
                state[key] = value_of(as_tensor(value))
                numbers.add(key)
            elif any(
                type(x) is Number or not is_number(x) for x in leaves(value, Tensor | int | float)
            ):
                raise Untraceable(
                    f'keeps a {type(value).__name__} as the state "{key}"; give each item a key'
                )
            else:
                notes[key] = value
        for key in state:
            if not isinstance(key, str) or "." in key or key in COPIES:
                raise Untraceable(f"keeps state under the key {key!r}, which distopt cannot store")
        types = {key: value.type for key, value in state.items()}
        return Outcome(next_weight, state, Layout(types, frozenset(numbers), notes))


@contextlib.contextmanager
def _plain_modes() -> Iterator[None]:
    with (
        _disable_current_modes(),
        torch.no_grad(),
        without_autocast(),
        torch.device("cpu")
        if torch.get_default_device().type != "cpu"
        else contextlib.nullcontext(),
        # An update's own functions are often decorated with `torch.compile`.
        torch.compiler.set_stance("force_eager"),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


@contextlib.contextmanager
def _refusing_draws() -> Iterator[None]:
    """A number from Python's or NumPy's generator would become a constant of the trace."""
    generators = (random._inst, np.random.mtrand._rand)
    before = list(map(pickle.dumps, generators))
    yield
    if list(map(pickle.dumps, generators)) != before:
        raise Untraceable("draws random numbers, from Python's or NumPy's generator")

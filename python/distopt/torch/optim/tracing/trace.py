"""A traced optimizer: a rule for each parameter, and the conditions under which the rules hold.

An optimizer makes its state in a parameter's first update, so the step is traced twice: from the
entries before that update, and from the entries that it leaves. With `m = ones_like(p)` in the
first, and `m.lerp_(g, w)` in both, the rule is `lerp(select(is_first, 1, m), g, w)`.
"""

import functools
import inspect
from collections.abc import Hashable, Iterable
from typing import Any

import torch

from distopt.runtime.errors import Error
from distopt.torch.aten.registry import working_type
from distopt.torch.host.snapshot import Snapshot
from distopt.torch.ir import nn
from distopt.torch.ir.values import Function, Type, Value
from distopt.torch.optim.tracing import replica
from distopt.torch.optim.tracing.graph import Untraceable
from distopt.torch.optim.tracing.numbers import Formula
from distopt.torch.optim.tracing.paths import Paths
from distopt.torch.optim.tracing.rules import Layout, Rule
from distopt.torch.optim.tracing.run import Outcome, Runner
from distopt.torch.optim.tracing.shadows import Code
from distopt.torch.ranks.locking import exclusively
from distopt.torch.source import origins

Tensor = torch.Tensor
Trees = list[Paths[Outcome]]


class Trace:
    """With `has_masters`, 16-bit parameters are updated in f32. Settings begin with `prefix`."""

    def __init__(self, optimizer: torch.optim.Optimizer, has_masters: bool, prefix: str) -> None:
        self._optimizer, self._has_masters = optimizer, has_masters
        self._code = Code(optimizer)
        self._fingerprint = replica.fingerprint_of(self._optimizer, self._code)
        self._parameters = [
            p for group in optimizer.param_groups for p in group["params"] if p.is_floating_point()
        ]
        self._functions: dict[Hashable, Function] = {}
        # The optimizer's `state` when it was last found to fit the rules.
        self._checked: tuple[object, Snapshot] | None = None
        weights = [(p, self._widened(Type((*p.shape,), p.dtype))) for p in self._parameters]
        self._runner = Runner(optimizer, weights, self._code, prefix)
        try:
            with exclusively():
                rules = self._trace([type_ for _, type_ in weights])
        except (Untraceable, Exception) as cause:
            raise self._refusal(cause) from None
        # By the `id` of each parameter, its rule.
        self.rules = dict(zip(map(id, self._parameters), rules, strict=True))

    @property
    def functions(self) -> list[Function]:
        return list(self._functions.values())

    def holds(self) -> bool:
        """Returns whether the rules are still those of the optimizer."""
        if replica.fingerprint_of(self._optimizer, self._code) != self._fingerprint:
            return False
        known: dict[Formula, Any] = {}
        try:
            if any(x.evaluate(known) != value for x, value in self._runner.numbers.guards.items()):
                return False
        except (ArithmeticError, ValueError):
            return False
        return self._state_fits()

    def settings(self) -> dict[str, float]:
        known: dict[Formula, Any] = {}
        try:
            return {
                name: x.evaluate(known) for (x, _), name in self._runner.numbers.settings.items()
            }
        except (ArithmeticError, ValueError) as cause:
            raise Error(f"{self._name}.step fails with its present settings: {cause}") from None

    def effects(self) -> replica.Effects:
        """Returns the values that a step would now assign to the attributes and the groups."""
        return replica.evaluate(self._runner.effects or {})

    @property
    def _name(self) -> str:
        return type(self._optimizer).__name__

    def _state_fits(self) -> bool:
        state = self._optimizer.state
        if self._checked and self._checked[0] is state and self._checked[1].is_current():
            return True
        for parameter in self._parameters:
            rule, entry = self.rules[id(parameter)], state.get(parameter, {})
            if not (rule.before.matches(entry) or rule.after.matches(entry)):
                return False
        self._checked = state, Snapshot([state, *state.values()])
        return True

    def _widened(self, type_: Type) -> Type:
        is_widened = self._has_masters and type_.dtype.is_floating_point
        return Type(type_.shape, working_type(type_.dtype)) if is_widened else type_

    def _trace(self, weights: list[Type]) -> list[Rule]:
        parameters = inspect.signature(self._optimizer.step).parameters.values()
        if any(x.name == "closure" and x.default is x.empty for x in parameters):
            raise Untraceable("needs a closure, to evaluate the model several times in one step")
        before, first = self._first_step()
        after = [_widest(_layouts_in(tree)) for tree in first]
        later, start = first, before
        # A number may be an integer after the first step and a float after the second.
        while after != start:
            later, start = self._runner.explore(after), after
            after = [_widest([x, *_layouts_in(tree)]) for x, tree in zip(start, later, strict=True)]
        # The rules are traced with all gradients, and may not hold with fewer.
        self.needs_all_gradients = not self._runner.skips_cleanly(after)
        retyped = [
            Layout(
                {key: new.state.get(key, x) for key, x in old.state.items()}, old.numbers, old.notes
            )
            for old, new in zip(before, after, strict=True)
        ]
        if retyped != before:
            before, first = retyped, self._runner.explore(retyped)
        if replica.fingerprint_of(self._optimizer, self._code) != self._fingerprint:
            raise Untraceable("changes a variable or an object outside the optimizer")
        return list(map(self._rule, weights, before, after, first, later))

    def _first_step(self) -> tuple[list[Layout], Trees]:
        """Starts from no state if the step can, so that one program serves before and after it."""
        entries = [self._optimizer.state.get(parameter, {}) for parameter in self._parameters]
        present = [
            Layout(
                {key: self._widened(x) for key, x in each.state.items()}, each.numbers, each.notes
            )
            for each in map(Layout.of, entries)
        ]
        empty = [layout.without_state() for layout in present]
        try:
            trees = self._runner.explore(empty)
        except (Untraceable, Exception):
            if empty == present:
                raise
            starts = present
        else:
            starts = [
                bare if _layouts_in(tree)[0].matches(entry) else given
                for bare, given, tree, entry in zip(empty, present, trees, entries, strict=True)
            ]
            if starts == empty:
                return empty, trees
        self._runner.effects = None
        return starts, self._runner.explore(starts)

    def _rule(
        self,
        type_: Type,
        before: Layout,
        after: Layout,
        first: Paths[Outcome],
        later: Paths[Outcome],
    ) -> Rule:
        graph = self._runner.graph
        weight, gradient = (graph.argument(name, "input", type_) for name in ("weight", "gradient"))
        is_first = graph.argument("is_first", "input", Type((), torch.bool))
        state = {key: graph.argument(key, "state", x) for key, x in after.state.items()}
        if before.state.keys() - after.state.keys():
            raise Untraceable("removes state")
        is_seeded = before.state.keys() == after.state.keys()
        if is_seeded and any(x != before.notes.get(key) for key, x in after.notes.items()):
            raise Untraceable("marks its first update by a value that is no tensor or number")

        def next_value(key: str | None, outcome: Outcome) -> Value:
            if key is None:
                return outcome.weight
            return graph.add(nn.convert(outcome.state[key], state[key].dtype))

        updates = {}
        for key, argument in [(None, weight), *state.items()]:
            value_of = functools.partial(next_value, key)
            value = later.joined(value_of, graph.join)
            if not is_seeded:
                value = graph.join(is_first, first.joined(value_of, graph.join), value)
            if value is not argument or key is None:
                updates[argument] = value
        arguments = [weight, gradient, is_first, *state.values()]
        if (name := (*arguments, *updates.items())) not in self._functions:
            self._functions[name] = graph.function(arguments, updates)
        return Rule(self._functions[name], before, after)

    def _refusal(self, cause: BaseException) -> Error:
        what = cause if isinstance(cause, Untraceable) else f"raises {cause!r} when it is traced"
        source = origins.of_failure(cause).source
        place = f"\n  at {source[0]}:{source[1]}" if source else ""
        return Error(f"distopt cannot compile {self._name}.step, since it {what}{place}")


def _layouts_in(tree: Paths[Outcome]) -> list[Layout]:
    return [outcome.layout for outcome in tree.outcomes.values()]


def _widest(layouts: Iterable[Layout]) -> Layout:
    """Returns the layout that can hold the entries of all of these layouts."""
    first, *others = layouts
    state, numbers = dict(first.state), first.numbers
    for other in others:
        for key in sorted({*first.state, *first.notes, *other.state, *other.notes}, key=str):
            ours, theirs = state.get(key), other.state.get(key)
            if ours and theirs and ours.shape == theirs.shape:
                state[key] = Type(ours.shape, torch.promote_types(ours.dtype, theirs.dtype))
            elif ours or theirs or first.notes.get(key) != other.notes.get(key):
                raise Untraceable(
                    f'creates or reshapes the state "{key}" after a parameter\'s first update, or '
                    "in only some of its branches; create it in the first update"
                )
        numbers &= other.numbers
    return Layout(state, numbers, first.notes)

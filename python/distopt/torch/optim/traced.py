"""Keeps a trace of an optimizer's step that is valid for the optimizer as it is now."""

import hashlib
from typing import Any

import torch

from distopt.runtime.errors import Error
from distopt.torch.ir.values import Function
from distopt.torch.ir.writer import write_update
from distopt.torch.optim.tracing.replica import holders_of
from distopt.torch.optim.tracing.rules import Rule
from distopt.torch.optim.tracing.trace import Trace

# This many traces are kept, so that a step which takes turns between branches is not traced anew.
_MOST_TRACES = 4


class Traced:
    """`number` is the optimizer's place in the user's list, and sets its functions' names apart."""

    def __init__(self, optimizer: torch.optim.Optimizer, number: int, has_masters: bool) -> None:
        self.optimizer = optimizer
        # Why the optimizer cannot step as it is now. It need not be able to for an evaluation.
        self.refusal: Error | None = None
        self._number, self._has_masters = number, has_masters
        self._assigned: set[str] = set()
        self._traces = [self._new_trace()]
        self._adopt()

    @property
    def trace(self) -> Trace:
        return self._traces[0]

    def follow(self) -> None:
        self.refusal, found = None, next((x for x in self._traces if x.holds()), None)
        if found is not self.trace:
            try:
                found = found or self._new_trace()
            except Error as refusal:
                self.refusal = refusal
                return
            self._traces = [found, *(x for x in self._traces if x is not found)][:_MOST_TRACES]
            self._adopt()

    def rule_of(self, parameter: torch.Tensor) -> Rule | None:
        return self.trace.rules.get(id(parameter))

    def repeat_effects(self) -> None:
        """Makes the assignments that the step makes to the optimizer's attributes and groups."""
        holders = holders_of(self.optimizer)
        for (number, key), value in self.trace.effects().items():
            if number == 0:
                self._assigned.add(key)
            if isinstance(old := holders[number].get(key), torch.Tensor):
                old.fill_(value)
            else:
                holders[number][key] = value

    def assigned_attributes(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self.optimizer).items() if key in self._assigned}

    def restore_attributes(self, saved: dict[str, Any]) -> None:
        vars(self.optimizer).update(saved)
        self._assigned.update(saved)

    def _new_trace(self) -> Trace:
        return Trace(self.optimizer, self._has_masters, f"optimizer.{self._number}.settings.")

    def _adopt(self) -> None:
        names = {id(x): self._name_of(x) for x in self.trace.functions}
        # By its name, the text of each function.
        self.functions = {names[id(x)]: write_update(x, names[id(x)]) for x in self.trace.functions}
        # By the `id` of each parameter, the name of its function.
        self.structure = {key: names[id(rule.function)] for key, rule in self.trace.rules.items()}

    def _name_of(self, function: Function) -> str:
        """Equal names mean equal functions, also in different traces and processes."""
        digest = hashlib.sha256(write_update(function, "update").encode()).hexdigest()
        return f"update_{self._number}_{digest[:16]}"

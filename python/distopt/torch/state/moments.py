"""Keeps the PyTorch optimizers' `state` consistent with the moments on the ranks.

Here a *moment* is any tensor of a parameter's state. The ranks also count each parameter's updates.
Adam shows that count as its `step`. For SGD and for a traced update, a count of zero says that the
parameter has no state yet.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any
from weakref import WeakSet

import torch

from distopt.runtime.errors import Error
from distopt.torch.host.snapshot import Snapshot, are_identical
from distopt.torch.optim.builtin import Builtin
from distopt.torch.optim.optimizer import Optimizer
from distopt.torch.optim.traced import Traced
from distopt.torch.optim.tracing.rules import COPIES, Rule
from distopt.torch.ranks.scalars import GRADIENT_NORM, SKIPPED_STEPS
from distopt.torch.ranks.tensors import Slot, Tensors
from distopt.torch.source.names import without_wrappers
from distopt.torch.state.weights import COUNT, Weights, split_state_name, state_name
from distopt.torch.storage import memory

Tensor = torch.Tensor


def moments_in(names: Collection[str]) -> dict[str, list[str]]:
    """Finds the moments among tensor names, and returns their keys by parameter."""
    found: dict[str, list[str]] = {}
    for parameter, key in filter(None, map(split_state_name, names)):
        if key not in COPIES:
            found.setdefault(parameter, []).append(key)
    return found


class Moments:
    """As in PyTorch, a parameter has state from its first update on."""

    def __init__(self, optimizer: Optimizer, weights: Weights) -> None:
        self._optimizer, self._weights = optimizer, weights
        self._parameters: Mapping[str, Tensor] = {}
        self._slots: Mapping[str, Slot] = {}
        # By parameter, the keys of the state that the ranks hold.
        self._keys: dict[str, list[str]] = {}
        self._names: set[str] = set()
        # Whether the ranks take a parameter to have state, for those whose count says only that.
        self._has_state: dict[str, bool] = {}
        # Why a moment does not fit its parameter, as after a table has grown. Weights can be saved.
        self._misfit: str | None = None
        self._snapshot: Snapshot | None = None
        self._seen: list[object] = []
        # The programs whose parameters all have their entries in the optimizer's `state`.
        self._entered = WeakSet[Tensors]()

    def move_to(self, home: Tensors) -> None:
        """Switches to a new home before the old one closes.

        Moments that it lacks go to the host.
        """
        self._slots, self._keys = home.slots, moments_in(home.slots)
        held = {state_name(name, x) for name, keys in self._keys.items() for x in (COUNT, *keys)}
        self._weights.release(self._names - held)
        self._names &= held
        self._has_state, self._snapshot = {}, None

    def follow(self, parameters: Mapping[str, Tensor]) -> dict[str, int]:
        """Binds the optimizer's present tensors. Returns the counts of updates that they imply."""
        is_same = not self._misfit and self._snapshot and self._snapshot.is_current()
        is_same = is_same and are_identical(self._sources(), self._seen)
        if is_same and (parameters is self._parameters or self._has_the_same(parameters)):
            self._parameters = parameters
            return {}
        self._parameters, tensors = parameters, dict[str, Tensor]()
        for name in self._keys:
            tensors |= {state_name(name, key): x for key, x in self._tensors_of(name).items()}
        self._misfit = None
        for name in sorted(tensors.keys() & self._slots.keys()):
            if (shape := list(tensors[name].shape)) != self._slots[name].shape:
                self._misfit = f'"{name}" has the shape {shape}, not {self._slots[name].shape}'
                del tensors[name]
        gone = self._names - tensors.keys()
        self._weights.rebind(self._names, tensors, {})
        for name in gone:
            self._weights.clear(name)
        self._names = set(tensors)
        self._entered.clear()
        self._remember()
        has_state = {
            name: all(state_name(name, key) in tensors for key in self._keys_of(name))
            for name in self._keys
            if not self._shows_count(name)
        }
        before, self._has_state = self._has_state, has_state
        return {name: int(has) for name, has in has_state.items() if has != before.get(name)}

    def require_fit(self) -> None:
        if self._misfit:
            raise Error(self._misfit)

    def note_step(self, program: Tensors) -> None:
        """All processes call it together."""
        # A traced optimizer's state need not start at zero, so it cannot be shown before it exists.
        may_skip = self._optimizer.traced and SKIPPED_STEPS in program
        if may_skip and not math.isfinite(program[GRADIENT_NORM]):
            return
        for traced in self._optimizer.traced:
            traced.repeat_effects()
        if program not in self._entered:
            self._entered.add(program)
            self._enter(moments_in(program.written()))

    def check_load(self, saved: Collection[str]) -> None:
        """A load starts state that it lacks anew, which only a first update can do."""
        for name in self._keys:
            for key in rule.before.state if (rule := self._rule_of(name)) else ():
                if without_wrappers(state_name(name, key)) not in saved:
                    raise Error(
                        f'the checkpoint lacks the state "{key}" of "{name}", which the '
                        "optimizer's step cannot make; add the parameter to the optimizer after "
                        "the load, or load the weights alone"
                    )

    def note_load(self) -> None:
        """The parameters that the checkpoint had never updated lose what updates have made."""
        counts = self._weights.counts.read()
        for name in [name for name in self._keys if not counts[name]]:
            rule, state = self._rule_of(name), self._state_of(name)
            kept = {*rule.before.state, *rule.before.notes} if rule else set()
            names = {state_name(name, key) for key in {COUNT, *self._keys[name]} - kept}
            self._weights.release(names)
            self._names -= names
            entry = state.pop(self._parameters[name], {})
            if kept:
                state[self._parameters[name]] = {key: x for key, x in entry.items() if key in kept}
        self._has_state = {}
        self._entered.clear()
        self._enter([name for name in self._keys if counts[name]])

    def _owner_of(self, name: str) -> Builtin | Traced:
        return self._optimizer.owner_of(self._parameters[name])

    def _state_of(self, name: str) -> dict[Tensor, Any]:
        return self._owner_of(name).optimizer.state

    def _rule_of(self, name: str) -> Rule | None:
        owner = self._owner_of(name)
        return owner.rule_of(self._parameters[name]) if isinstance(owner, Traced) else None

    def _shows_count(self, name: str) -> bool:
        return isinstance(owner := self._owner_of(name), Builtin) and not owner.is_sgd

    def _keys_of(self, name: str) -> list[str]:
        """Returns the keys that the entry of a parameter has after an update."""
        if rule := self._rule_of(name):
            return [key for key in rule.after.state if key in self._keys[name]]
        return [COUNT, *self._keys[name]] if self._shows_count(name) else self._keys[name]

    def _tensors_of(self, name: str) -> dict[str, Tensor]:
        """Only a tensor can fetch its value when it is read, so each number becomes one."""
        entry, rule = self._state_of(name).get(self._parameters[name], {}), self._rule_of(name)
        keys = [key for key in self._keys_of(name) if entry.get(key) is not None]
        for key in keys:
            if not isinstance(entry[key], Tensor):
                slot = self._slots.get(state_name(name, key))
                entry[key] = torch.tensor(entry[key], dtype=slot.dtype if slot else torch.float32)
        if rule and any(entry[key].is_meta for key in keys):
            if rule.before.state:
                raise Error(
                    f'the optimizer\'s constructor has made the state of "{name}" on the meta '
                    "device, where it has no values; make that state in the first step instead"
                )
            for key in keys:
                del entry[key]
            return {}
        return {key: entry[key] for key in keys}

    def _has_the_same(self, parameters: Mapping[str, Tensor]) -> bool:
        return all(parameters[name] is self._parameters.get(name) for name in self._keys)

    def _enter(self, parameters: Collection[str]) -> None:
        """Adds what the entries of these parameters lack."""
        for name in parameters:
            entry, rule = self._state_of(name)[self._parameters[name]], self._rule_of(name)
            for key in self._keys_of(name):
                if (full_name := state_name(name, key)) not in self._names:
                    entry[key] = self._placeholder(name, key)
                    self._weights.bind_absent(full_name, entry[key])
                    self._names.add(full_name)
            entry.update(rule.after.notes if rule else {})
            self._has_state[name] = True
        self._remember()

    def _placeholder(self, name: str, key: str) -> Tensor:
        parameter, defaults = self._parameters[name], self._owner_of(name).optimizer.defaults
        shape, dtype = list(parameter.shape), parameter.dtype
        if self._rule_of(name):
            slot = self._slots[state_name(name, key)]
            shape, dtype = slot.shape, slot.dtype
        elif key == COUNT:
            shape, dtype = [], torch.float32
        # PyTorch's fused and capturable updates want the count on the parameter's device.
        is_beside = key != COUNT or defaults.get("fused") or defaults.get("capturable")
        device = parameter.device if is_beside else torch.device("cpu")
        return memory.placeholder(shape, dtype, device).detach()

    def _sources(self) -> list[object]:
        """Returns the objects whose replacement may change which tensors are the moments."""
        return [self._optimizer.structure, *(x.state for x in self._optimizer.users.optimizers)]

    def _remember(self) -> None:
        self._seen, states = self._sources(), [x.state for x in self._optimizer.users.optimizers]
        self._snapshot = Snapshot([x for state in states for x in (state, *state.values())])

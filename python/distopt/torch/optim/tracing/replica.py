"""A copy of an optimizer for its step to run on, and what that step reads and writes in Python.

The optimizer's attributes and its groups are *holders*. Each number that a holder has, by itself or
in a tuple, is a hyperparameter. All else that the step can read is a constant of the trace, which
a fingerprint watches. What the step assigns to a holder, as by `group["step"] += 1`, is an *effect*
that the host repeats after each step.
"""

import collections
import functools
import itertools
import pickle
import random
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer

from distopt.torch.optim.tracing.graph import Untraceable
from distopt.torch.optim.tracing.numbers import Formula, Number, Numbers, is_number
from distopt.torch.optim.tracing.shadows import Code
from distopt.torch.optim.tracing.tensors import mapped

Holder = dict[str, Any]
# Maps the number of a holder and a key to a value, which may be or hold formulas.
Effects = dict[tuple[int, str], Any]

# These switches choose only how PyTorch runs an update.
_IMPLEMENTATIONS = ("foreach", "fused", "capturable")
# PyTorch and its schedulers keep these attributes for themselves.
_BOOKKEEPING = ("step", "_opt_called", "_warned_capturable_if_run_uncaptured")
_NOT_SETTINGS = {*_BOOKKEEPING, "state", "param_groups"}
_PLAIN = (int, float, str, bytes, type(None), torch.dtype, torch.device, np.generic)
# These objects keep their contents outside of attributes.
_PICKLED = (np.ndarray, np.random.Generator, np.random.RandomState, random.Random)
_OPAQUE = (Number, torch.Tensor, type, FunctionType, ModuleType)


def holders_of(optimizer: Optimizer) -> list[Holder]:
    return [vars(optimizer), *optimizer.param_groups]


def fingerprint_of(optimizer: Optimizer, code: Code) -> Hashable:
    """Returns what changes with all that the step can read, but its hyperparameters and state."""
    fingerprint = _fingerprinter(optimizer, code)

    def masked(value: Any) -> Hashable:
        if type(value) in (tuple, list) and all(map(_is_hyperparameter, value)):
            return len(value)
        return Number if _is_hyperparameter(value) else fingerprint(value)

    held = tuple(
        tuple(
            (key, masked(x))
            for key, x in _settings_in(holder, number)
            if number or key in code.names
        )
        for number, holder in enumerate(holders_of(optimizer))
    )
    with torch._C.DisableTorchFunctionSubclass():
        parameters = tuple(
            tuple((id(p), p.shape, p.dtype, fingerprint(vars(p) or None)) for p in group["params"])
            for group in optimizer.param_groups
        )
    return held, parameters, fingerprint(code.variables())


def _fingerprinter(optimizer: Optimizer, code: Code) -> Callable[[Any], Hashable]:
    def fingerprint(value: Any, around: frozenset[int]) -> Hashable:
        if issubclass(type(value), (*_PLAIN, itertools.count)):
            return repr(value)
        if id(value) in around or issubclass(type(value), _OPAQUE):
            return id(value)
        around |= {id(value)}
        if isinstance(value, dict):
            return tuple(fingerprint(x, around) for pair in value.items() for x in pair)
        if isinstance(value, list | tuple | set | frozenset | collections.deque):
            return tuple(fingerprint(item, around) for item in value)
        if isinstance(value, MethodType):
            return fingerprint((value.__func__, value.__self__), around)
        if isinstance(value, functools.partial):
            return fingerprint((value.func, value.args, value.keywords), around)
        if isinstance(value, _PICKLED):
            return pickle.dumps(value)
        # Of any other object, such as a configuration, the step reads only what its code names.
        attributes = getattr(value, "__dict__", {})
        names = attributes.keys() & code.names - {*_BOOKKEEPING * isinstance(value, Optimizer)}
        return id(value), tuple(fingerprint(attributes[name], around) for name in sorted(names))

    own = frozenset(map(id, (optimizer, optimizer.state, optimizer.param_groups)))
    return lambda value: fingerprint(value, own)


class Replica:
    """`optimizer` is the copy. It has the user's own parameters, and an empty state."""

    def __init__(self, original: Optimizer, numbers: Numbers, code: Code) -> None:
        self._original, self._numbers = original, numbers
        self._copies: dict[int, Any] = {id(original.state): collections.defaultdict(dict)}
        self.optimizer: Optimizer = self._copied(original)
        for number, holder in enumerate(holders_of(self.optimizer)):
            for key, value in _settings_in(holder, number):
                holder[key] = self._symbolic(value, number, key)
        for group in self.optimizer.param_groups:
            group |= {key: False for key in _IMPLEMENTATIONS if key in group}
        self._before = [dict(holder) for holder in holders_of(self.optimizer)]
        self._fingerprint = _fingerprinter(self.optimizer, code)
        self._fingerprints = {
            (number, key): self._fingerprint(value)
            for number, holder in enumerate(self._before)
            for key, value in holder.items()
        }

    def effects(self) -> Effects:
        """Returns what the step has assigned, and refuses any other change."""
        effects: Effects = {}
        holders = holders_of(self.optimizer)
        if len(holders) != len(self._before):
            raise Untraceable("adds or removes a group of parameters")
        for number, (holder, before) in enumerate(zip(holders, self._before, strict=True)):
            for key in sorted({*holder, *before}.difference(() if number else _BOOKKEEPING)):
                value = holder.get(key)
                old = self._fingerprints.get((number, key))
                if key in holder and self._fingerprint(value) == old:
                    continue
                if key not in holder or value is before.get(key, self) or not _is_on_host(value):
                    name = f'a group\'s "{key}"' if number else f'its attribute "{key}"'
                    raise Untraceable(
                        f"changes {name} in a way that distopt cannot repeat; keep tensors, and "
                        "numbers that depend on data, in optimizer.state[parameter]"
                    )
                effects[number, key] = mapped(_source_of, int | float, value)
        return effects

    def _copied(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        copy: Any
        if isinstance(value, Optimizer):
            copy = self._copies[id(value)] = object.__new__(type(value))
            vars(copy).update({k: self._copied(x) for k, x in vars(value).items() if k != "step"})
        elif isinstance(value, dict):
            copy = self._copies[id(value)] = value.copy()
            copy.update({key: self._copied(item) for key, item in value.items()})
        elif isinstance(value, list):
            copy = self._copies[id(value)] = []
            copy += map(self._copied, value)
        elif isinstance(value, set | collections.deque):
            copy = self._copies[id(value)] = value.copy()
        return self._copies.get(id(value), value)

    def _symbolic(self, value: Any, *place: Any) -> Any:
        if type(value) in (tuple, list) and all(map(_is_hyperparameter, value)):
            return type(value)(self._symbolic(x, *place, i) for i, x in enumerate(value))
        if not _is_hyperparameter(value):
            return value
        return Number(self._numbers, self._numbers.formula(_look_up, self._original, *place))


def evaluate(effects: Effects) -> Effects:
    known: dict[Formula, Any] = {}
    evaluated: Effects = mapped(lambda formula: formula.evaluate(known), Formula, effects)
    return evaluated


def _look_up(optimizer: Optimizer, number: int, *keys: Any) -> Any:
    value: Any = optimizer.param_groups[number - 1] if number else vars(optimizer)
    for key in keys:
        value = value[key]
    return value.item() if isinstance(value, torch.Tensor) else value


def _settings_in(holder: Holder, number: int) -> Iterator[tuple[str, Any]]:
    skipped = ("params",) if number else _NOT_SETTINGS
    return ((key, value) for key, value in list(holder.items()) if key not in skipped)


def _is_hyperparameter(value: object) -> bool:
    if type(value) is torch.Tensor:
        return value.numel() == 1 and not value.requires_grad
    return is_number(value) and not isinstance(value, bool)


def _is_on_host(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_on_host, value))
    return isinstance(value.source, Formula) if type(value) is Number else isinstance(value, _PLAIN)


def _source_of(value: Any) -> Any:
    return value.source if type(value) is Number else value

"""Refuses the sources of values that no graph can follow: host random generators and iterators.

Such a source would be read once, while the model is traced, and each step would then repeat that
one value.
"""

import contextlib
import itertools
import operator
import pickle
import queue
import random
import sys
import threading
import weakref
from collections.abc import Callable, Container, Iterator
from functools import partial
from io import IOBase
from typing import Any
from unittest import mock

import numpy as np
import torch

from distopt.torch.host.nodes import Node
from distopt.torch.source import origins
from distopt.torch.source.problems import Problems

_ADVICE = "draw with PyTorch, or put the numbers in the batch"
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_HARMLESS = ("getstate", "get_state", "seed", "setstate", "set_state")
_SEEDING = ("manual_seed", "seed", "set_rng_state")
_ANY_DRAW = 0.5
# Called in these ways, a function draws one number from [0, 1).
_UNIT_DRAWS: dict[str, list[tuple[int, ...]]] = {
    "random": [()],
    "rand": [()],
    "uniform": [(), (0, 1)],
}


class GeneratorWatch(contextlib.ExitStack):
    """Watches the generators.

    Another thread, such as a data loader's, may draw from them meanwhile.

    It does not use `Patches`, whose wrappers ignore other threads: their draws change the global
    states, and must not be blamed on the model.
    """

    def __init__(self, problems: Problems) -> None:
        super().__init__()
        self._problems = problems
        self._thread = threading.get_ident()
        self._states: dict[Node, bytes] = {}
        self._lengths: dict[Node, int] = {}
        # The sources whose advance cannot be detected, each with the message that refuses it.
        self._hidden: dict[Node, str] = {}
        # A library may draw from the global generators without calling a watched function.
        self._global_states: bytes | None = _global_states()

    def __enter__(self) -> "GeneratorWatch":
        for module, owner in ((random, "Python's random"), (np.random, "NumPy's random")):
            for name, function in list(vars(module).items()):
                is_draw = isinstance(getattr(function, "__self__", None), _GENERATORS)
                if is_draw and name not in _HARMLESS:
                    watched = self._watched(function, name, owner)
                    self.enter_context(mock.patch.object(module, name, watched))
        entropy = self._watched(np.random.bit_generator.randbits, "default_rng", "NumPy's random")  # type: ignore[attr-defined]
        self.enter_context(mock.patch.object(np.random.bit_generator, "randbits", entropy))
        for module, name in itertools.product((torch, torch.random), _SEEDING):
            self.enter_context(mock.patch.object(module, name, self._seeding(name)))
        return self

    def note(self, node: Node) -> None:
        """Inspects an object before the traced code can use it."""
        kind = type(node.value)
        if issubclass(kind, weakref.ProxyTypes):
            return
        if issubclass(kind, queue.SimpleQueue):
            self._hidden[node] = f'the queue "{node.path}"; store the values in an attribute'
        elif issubclass(kind, random.SystemRandom):
            self._hidden[node] = f'the random generator "{node.path}"; {_ADVICE}'
        elif issubclass(kind, _GENERATORS):
            self._states[node] = pickle.dumps(node.value)
        elif hasattr(kind, "__length_hint__"):
            self._lengths[node] = operator.length_hint(node.value)
        elif issubclass(kind, Iterator) and not (kind.__dictoffset__ or issubclass(kind, IOBase)):
            self._hidden[node] = _refusal_of_iterator(node)

    def check(self, used: Container[Node]) -> None:
        for node, what in self._hidden.items():
            if node in used:
                self._problems.add(what)
        if self._global_states not in (None, _global_states()):
            self._problems.add(f"Python's or NumPy's random generator, in a library; {_ADVICE}")
        for node, length in self._lengths.items():
            if operator.length_hint(node.value) != length:
                self._problems.add(_refusal_of_iterator(node))
        for node, state in self._states.items():
            if pickle.dumps(node.value) != state:
                self._problems.add(f'the random generator "{node.path}"; {_ADVICE}')

    def _seeding(self, name: str) -> Callable[..., Any]:
        function = getattr(torch, name)

        def seed(*args: Any, **kwargs: Any) -> Any:
            is_tracers = sys._getframe(1).f_globals["__name__"].startswith("torch._")
            if threading.get_ident() != self._thread or is_tracers:
                return function(*args, **kwargs)
            what = f"torch.{name}(); the plan's seed decides all random numbers"
            self._problems.add(what, origins.of_caller())
            return None

        return seed

    def _watched(self, function: Callable[..., Any], name: str, owner: str) -> Callable[..., Any]:
        def draw(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread:
                self._global_states = None
                return function(*args, **kwargs)
            what = f"{owner} generator, through {name}(); {_ADVICE}"
            refuse = partial(self._problems.add, what, origins.of_caller())
            is_plain = not kwargs and all(type(arg) in (int, float) for arg in args)
            if is_plain and args in _UNIT_DRAWS.get(name, []):
                return _UnitDraw(refuse)
            refuse()
            self._global_states = None
            return function(*args, **kwargs)

        return draw


def _refusal_of_iterator(node: Node) -> str:
    return f'the iterator "{node.path}"; put its values in the batch'


def _global_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))


class _UnitDraw:
    """A draw from [0, 1), which is harmless if it is only compared with a rate of 0 or 1."""

    def __init__(self, refuse: Callable[[], None]) -> None:
        self._refuse = refuse

    def __float__(self) -> float:
        self._refuse()
        return _ANY_DRAW

    def _compare(self, comparison: Callable[[Any, Any], Any], rate: Any) -> Any:
        if isinstance(rate, int | float) and (rate <= 0 or rate >= 1):
            return comparison(_ANY_DRAW, rate)
        return comparison(float(self), rate)


def _define_operators() -> None:
    for name in ("lt", "le", "gt", "ge"):
        function = getattr(operator, name)
        setattr(_UnitDraw, f"__{name}__", lambda self, x, f=function: self._compare(f, x))
    for name in ("add", "sub", "mul", "truediv", "pow"):
        function = getattr(operator, name)
        setattr(_UnitDraw, f"__{name}__", lambda self, x, f=function: f(float(self), x))
        setattr(_UnitDraw, f"__r{name}__", lambda self, x, f=function: f(x, float(self)))


_define_operators()

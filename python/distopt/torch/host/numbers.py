"""Symbols for the Python numbers that change between steps.

A symbol behaves like its number, and records the formula that computes it. With `t = self.step`:

    scale = 1 / (1 + t)    # Another symbol, with the formula 1 / (1 + t).
    if t < 100:            # A guard: the trace is valid only while t < 100.
        x = x * scale      # A setting: an input that the host computes before each step.

The `item()` of a traced tensor is a *deferred* symbol. Its value is known only after the step, so
the symbol can be stored or printed, also after arithmetic, but can decide only whether to raise.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from distopt.torch.host import scalars
from distopt.torch.host.history import History
from distopt.torch.host.nodes import Bindings, Node, is_integer, is_number
from distopt.torch.host.texts import INSPECTION, Texts
from distopt.torch.ir.values import Origin
from distopt.torch.source import origins
from distopt.torch.source.assertions import assume_no_raise
from distopt.torch.source.problems import Problems

Formula = Callable[[Bindings], Any]

DEFERRED_USE = (
    "a Python number that depends on data, as from item() or float(), for more than storing it, "
    "checking it, or printing it by itself or in an f-string"
)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_TESTS = {getattr(operator, name): getattr(torch, name) for name in _COMPARISONS}
_TESTS |= {getattr(math, name): getattr(torch, name) for name in ("isfinite", "isinf", "isnan")}


class Numbers:
    """The symbols of one trace."""

    def __init__(self, history: History, case: object, problems: Problems) -> None:
        """Traces with the same `case` have the same shapes."""
        self._history, self._case, self._problems = history, case, problems
        self._operands: Counter[Origin] = Counter()
        self._readings: list[Node] = []
        self.has_symbols = False
        self.settings: list[Symbol] = []
        self.texts: Texts[Symbol] = Texts(lambda: self._refuse_deferred_use(INSPECTION))
        # Whether the trace has been specialised to the exact value of some symbol.
        self.is_specialized = False
        self._guards: list[tuple[Formula, object, str]] = []

    def symbol_for(self, node: Node) -> Symbol:
        return Symbol(self, node.value, lambda bindings: bindings.get(node, node.value), node.path)

    def reading_of(self, clock: Callable[[], Any], source: str) -> Symbol:
        """Returns a symbol for a clock. Each step reads the clocks once, in the traced order."""
        readings = self._readings = [*self._readings, Node(clock, source, clock)]

        def formula(bindings: Bindings) -> Any:
            for node in readings:
                bindings.setdefault(node, node.value())
            return bindings[readings[-1]]

        return Symbol(self, clock(), formula, source)

    def operand(self, value: Any, origin: Origin) -> Any:
        """Returns a symbol for an op's float operand, if an earlier trace had another value there.

        Such a float has come by a way that no symbol can follow, such as a lookup in a table. Each
        new value needs a new trace, but the program stays the same.
        """
        if not is_number(value) or is_integer(value) or not self._history.allows_symbols:
            return value
        self._operands[origin] += 1
        path = f"operand {self._operands[origin]} {origin.describe()}"
        if not self._history.varies(f"{path} for {self._case}", value):
            return value
        return Symbol(self, value, lambda bindings: value, path)

    def item_of(self, tensor: torch.Tensor) -> Symbol:
        node = Node(tensor, "item()", tensor)
        example = 1.0 if tensor.is_floating_point() else 1
        example = True if tensor.dtype == torch.bool else example
        symbol = Symbol(self, example, lambda bindings: bindings[node].item(), node.path, (node,))
        symbol.tensor = tensor
        return symbol

    def text_of(self, tensor: torch.Tensor, show: Callable[[torch.Tensor], str]) -> str:
        node = Node(tensor, "a text", tensor)
        return self.texts.field_for(
            Symbol(self, "", lambda bindings: show(bindings[node]), node.path, (node,))
        )

    def guard(self, symbol: Symbol) -> Any:
        """Returns the symbol's value, on which the trace then depends."""
        if symbol.deferred:
            self._refuse_deferred_use()
        self._guards.append((symbol.formula, symbol.value, symbol.source))
        return symbol.value

    def broken_guard(self, bindings: Bindings) -> str | None:
        """Returns the path of a number that would now send the forward pass down another branch."""
        for formula, outcome, source in self._guards:
            try:
                if formula(bindings) != outcome:
                    return source
            except (ArithmeticError, ValueError):
                return source
        return None

    def _refuse_deferred_use(self, what: str = DEFERRED_USE) -> None:
        self._problems.on_use_of_data()
        self._problems.add(what, origins.of_caller())


class Symbol:
    def __init__(
        self,
        numbers: Numbers,
        value: Any,
        formula: Formula,
        source: str,
        deferred: tuple[Node, ...] = (),
    ) -> None:
        self.value, self.formula = value, formula
        # The traced tensors whose values the formula needs, which only the step computes.
        self.deferred = deferred
        # The traced tensor whose `item()` this symbol is, if any.
        self.tensor: torch.Tensor | None = None
        # The path of a number that the symbol is computed from, for messages.
        self.source = source
        self._numbers = numbers
        numbers.has_symbols = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(symbol, float)` hold."""
        return type(self.value)

    def derive(self, function: Callable[..., Any], *operands: Any) -> Symbol:
        formulas = [_formula_of(operand) for operand in operands]
        value = function(*(x.value if type(x) is Symbol else x for x in operands))

        def formula(bindings: Bindings) -> Any:
            return function(*(each(bindings) for each in formulas))

        deferred = {node: None for x in operands if type(x) is Symbol for node in x.deferred}
        return Symbol(self._numbers, value, formula, self.source, tuple(deferred))

    def decide(self, function: Callable[..., Any], *operands: Any) -> Any:
        tensors = [x.tensor if type(x) is Symbol else x for x in operands]
        if function in _TESTS and all(x is not None for x in tensors):
            # The comparison may belong to a check of the data, which the program itself must make.
            doubles = (torch.as_tensor(x, dtype=torch.float64) for x in tensors)
            return self._numbers.item_of(_TESTS[function](*doubles))
        return self._numbers.guard(self.derive(function, *operands))

    def specialize(self) -> Any:
        self._numbers.is_specialized = True
        return self._numbers.guard(self)

    def to_tensor(self, dtype: torch.dtype) -> torch.Tensor:
        is_integral = self.decide(is_integer, self)
        self._numbers.settings.append(self)
        stored = torch.int64 if is_integral else torch.float64
        return scalars.SETTING(len(self._numbers.settings) - 1, stored).to(dtype)  # type: ignore[no-any-return]

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return scalars.call(function, args, kwargs or {}, Symbol)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(map(_is_scalar, operands)):
            result = self.derive(ufunc, *operands)
            return result if is_number(result.value) else self._numbers.guard(result)
        plain = (x.specialize() if type(x) is Symbol else x for x in operands)
        return getattr(ufunc, method)(*plain, **options)

    def __array__(self, *args: Any, **options: Any) -> Any:
        return np.array(self.specialize(), *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.value, name):
            raise AttributeError(name)
        if name == "item":
            return lambda: self.derive(type(self.value).item, self)
        return getattr(self.specialize(), name)

    def __deepcopy__(self, memo: object) -> Symbol:
        return self

    def __bool__(self) -> bool:
        if self.tensor is not None and (outcome := assume_no_raise(self.tensor)) is not None:
            return outcome
        return bool(self.decide(bool, self))

    def __round__(self, digits: int | None = None) -> Symbol:
        return self.derive(round, self, digits)

    def __divmod__(self, other: Any) -> tuple[Symbol, Symbol]:
        return self.derive(operator.floordiv, self, other), self.derive(operator.mod, self, other)

    def __format__(self, specification: str) -> str:
        return self._text(format, specification)

    def __repr__(self) -> str:
        return self._text(repr)

    def __str__(self) -> str:
        return self._text(str)

    def _text(self, show: Callable[..., str], *options: str) -> str:
        if self.deferred:
            return self._numbers.texts.field_for(self.derive(show, self, *options))
        return show(self.specialize(), *options)


def _formula_of(operand: Any) -> Formula:
    return operand.formula if type(operand) is Symbol else lambda bindings: operand


def _is_scalar(operand: object) -> bool:
    return type(operand) in (Symbol, bool) or is_number(operand)


def _binary(function: Callable[[Any, Any], Any], *, decides: bool = False) -> Callable[..., Any]:
    def method(self: Symbol, other: Any) -> Any:
        if _is_scalar(other):
            return (self.decide if decides else self.derive)(function, self, other)
        # A tensor takes the symbol as it is. A list that is repeated needs its value.
        is_plain = isinstance(other, list | tuple | str | np.ndarray | complex)
        return function(self.specialize(), other) if is_plain else NotImplemented

    return method


def _define_operators() -> None:
    def define(name: str, method: Callable[..., Any]) -> None:
        setattr(Symbol, f"__{name}__", method)

    for name in (*_ARITHMETIC, "and", "or", "xor", "lshift", "rshift"):
        function = getattr(operator, f"__{name}__")
        define(name, _binary(function))
        define(f"r{name}", _binary(lambda a, b, function=function: function(b, a)))  # type: ignore[misc]
    for name in _COMPARISONS:
        define(name, _binary(getattr(operator, name), decides=True))
    for function in (operator.neg, operator.pos, abs, math.floor, math.ceil, math.trunc):
        define(function.__name__, lambda self, function=function: self.derive(function, self))
    for function in (float, int, operator.index, hash):
        define(function.__name__, lambda self, function=function: function(self.specialize()))


_define_operators()

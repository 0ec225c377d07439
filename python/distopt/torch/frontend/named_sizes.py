"""Turns the symbolic sizes of a captured graph into numbers and formulas."""

import functools
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy import functions

from distopt.torch.capture.batch_sizes import SizeGuards, expression_of
from distopt.torch.ir import nn, sizes
from distopt.torch.ir.sizes import Formula, NeedsStaticSize, Size
from distopt.torch.ir.values import Shape, Value

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool

_ON_SIZES: dict[type, Any] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    functions.Max: max,
    functions.Min: min,
}
# For each comparison, what must not be negative, given by how much the left side is larger.
_CONDITIONS: dict[str, Callable[[Size], list[Size]]] = {
    "==": lambda excess: [excess, -excess],
    "!=": lambda excess: [excess - 1 if sizes.is_known_at_most(0, excess) else excess * excess - 1],
    ">=": lambda excess: [excess],
    ">": lambda excess: [excess - 1],
    "<=": lambda excess: [-excess],
    "<": lambda excess: [-excess - 1],
}
_ON_FLOATS: dict[type, str] = {
    sympy.Add: "add",
    sympy.Mul: "mul",
    functions.IntTrueDiv: "div",
    functions.FloatTrueDiv: "div",
    functions.FloatPow: "pow",
}


@dataclass(frozen=True)
class RunTimeNumber:
    """A float or a truth value that depends on sizes, as `length ** -0.5` does."""

    build: Callable[[], Value]
    symbols: set[str]


class NamedSizes:
    """Names each symbol for the first dim of the batch that has it, as `input_ids.1`.

    The symbols that are `fixed` have their values in the example.
    """

    def __init__(self, inputs: Mapping[str, Node], fixed: Collection[str]) -> None:
        self._sizes: dict[sympy.Expr, Size] = {}
        self._examples: dict[sympy.Symbol, int] = {}
        # By its name, each symbol of PyTorch's with the factor by which that is larger than ours.
        self._symbols: dict[str, tuple[sympy.Symbol, int]] = {}
        self.conditions = set[Formula]()
        for key, node in inputs.items():
            for dim, size in enumerate(node.meta["val"].shape):
                is_symbol = isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
                if is_symbol and size.node.expr not in self._sizes:
                    self._add(f"{re.sub(r'[^A-Za-z0-9_]|^(?=[0-9])', '_', key)}.{dim}", size, fixed)
        self.free = self._symbols.keys() - set(fixed)

    def _add(self, name: str, size: torch.SymInt, fixed: Collection[str]) -> None:
        symbol, example, shape_env = size.node.expr, size.node.hint, size.node.shape_env
        assert isinstance(example, int)
        assert shape_env
        while name in self._symbols:
            name = "_" + name
        remainders = (each.args for each in shape_env.divisible)
        factor = math.lcm(*(int(n) for x, n in remainders if x == symbol and n.is_Integer))
        self._symbols[name], self._examples[symbol] = (symbol, factor), example
        formula = sizes.symbol(name, example // factor) * factor
        self._sizes[symbol] = example if name in fixed else formula

    def is_known(self, number: object) -> bool:
        """Whether it is a symbolic number that follows from the batch's shapes, not its data."""
        return (
            isinstance(number, Symbolic) and number.node.expr.free_symbols <= self._examples.keys()
        )

    def shape_of(self, tensor: torch.Tensor) -> Shape | None:
        """Returns nothing for a shape that depends on data."""
        if not all(type(size) is int or self.is_known(size) for size in tensor.shape):
            return None
        return tuple(self._size_of(expression_of(n)) for n in tensor.shape)

    def number_of(self, number: Symbolic) -> Size | float | RunTimeNumber:
        expression = number.node.expr
        if isinstance(number, torch.SymInt) or not self._free_in(expression):
            kind = {torch.SymFloat: float, torch.SymBool: bool}.get(type(number))
            return kind(self._in_example(expression)) if kind else self._size_of(expression)
        return RunTimeNumber(
            functools.partial(self._float_of, expression), set(self._free_in(expression))
        )

    def _in_example(self, expression: sympy.Basic) -> Any:
        return expression.xreplace({x: sympy.Integer(n) for x, n in self._examples.items()})

    def _free_in(self, expression: sympy.Basic) -> dict[str, int]:
        return sizes.symbols_of(*(self._sizes[each] for each in expression.free_symbols))

    def _size_of(self, expression: sympy.Expr) -> Size:
        if expression not in self._sizes:
            if not self._free_in(expression):
                size: Size = int(self._in_example(expression))
            elif expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
                size = math.prod([self._size_of(expression.base)] * int(expression.exp))
            elif (function := _ON_SIZES.get(type(expression))) and expression.is_integer:
                size = functools.reduce(function, map(self._size_of, expression.args))
            else:
                raise NeedsStaticSize(self._free_in(expression))
            self._sizes[expression] = size
        return self._sizes[expression]

    def _float_of(self, expression: sympy.Basic) -> Value:
        """Builds a scalar of f64, in which Python computes."""
        if not self._free_in(expression):
            return nn.full((), float(self._in_example(expression)), torch.float64)
        if expression.is_integer:
            return nn.convert(self._size_of(expression), torch.float64)
        if isinstance(expression, functions.ToFloat):
            return self._float_of(expression.args[0])
        if type(expression).__name__ == "OpaqueUnaryFn_sqrt":
            return nn.sqrt(self._float_of(expression.args[0]))
        if type(expression) not in _ON_FLOATS:
            raise NeedsStaticSize(self._free_in(expression))
        combine = functools.partial(nn.binary, _ON_FLOATS[type(expression)])
        return functools.reduce(combine, map(self._float_of, expression.args))

    def assume(self, guard: sympy.Basic) -> None:
        """Makes a guard that holds in the example into conditions."""
        if not self._free_in(guard):
            return
        if isinstance(guard, sympy.And | sympy.Or):
            holding = [part for part in guard.args if self._in_example(part)]
            for part in holding if isinstance(guard, sympy.And) else holding[:1]:
                self.assume(part)
            return
        if not isinstance(guard, sympy.Rel) or not (guard.lhs - guard.rhs).is_integer:
            raise NeedsStaticSize(self._free_in(guard))
        excess = self._size_of(guard.lhs) - self._size_of(guard.rhs)
        for condition in _CONDITIONS[guard.rel_op](excess):
            if isinstance(condition, Formula) and not sizes.is_known_at_most(0, condition):
                self.conditions.add(condition)

    def values_for(
        self, guards: SizeGuards, shapes: Sequence[Sequence[int]]
    ) -> dict[str, int] | None:
        """Returns the free symbols' values, if the trace and its translation hold for a batch."""
        given = guards.values_for(shapes)
        if given is None:
            return None
        values = {name: given[x] // factor for name, (x, factor) in self._symbols.items()}
        holds = all(
            sizes.evaluate(self._sizes[symbol], values) == given[symbol]
            for symbol in self._examples
        ) and all(sizes.evaluate(condition, values) >= 0 for condition in self.conditions)
        return {name: values[name] for name in sorted(self.free)} if holds else None

"""The Python numbers of a traced step.

decay = 1 - lr * weight_decay     # A formula, which the host evaluates before each step.
if weight_decay != 0:             # A guard: the trace is valid only while this holds.
bias = 1 - beta ** step.item()    # A scalar of the program, in f64 as Python computes it.
if bias > 0.5:                    # A branch on data, both of whose sides are traced.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from distopt.torch.ir import nn, sizes
from distopt.torch.ir.values import Argument, Op, Type, Value
from distopt.torch.optim.tracing.graph import Untraceable, constant_of
from distopt.torch.optim.tracing.tensors import Recorder, Term, Traced, common_owner, leaves, mapped

Tensor = torch.Tensor

NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or")
_REAL = "sqrt exp expm1 log log1p log2 log10 sin cos tan tanh atan erf isnan isinf isfinite pow"
# What each function of numbers is on tensors, by its name. These take their operands as floats.
_ON_FLOATS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in (*_REAL.split(), "copysign", "fmod")},
    "floor": lambda x: x.floor().long(),
    "ceil": lambda x: x.ceil().long(),
    "round": lambda x: x.round().long(),
    "trunc": lambda x: x.long(),
    "log": lambda x, base=None: x.log() if base is None else x.log() / base.log(),
    "int": lambda x: x.long(),
    "float": lambda x: x,
    "fabs": torch.abs,
    "truediv": torch.div,
}
_UFUNCS: dict[Any, Callable[..., Any]] = {
    **{np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul},
    **{np.divide: operator.truediv, np.power: operator.pow, np.absolute: abs},
    **{np.minimum: min, np.maximum: max},
}


@dataclass(frozen=True, eq=False)
class Formula:
    """A number that follows from hyperparameters. An operand is a formula or a constant."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]

    def evaluate(self, known: dict[Formula, Any]) -> Any:
        if self not in known:
            values = (x.evaluate(known) if isinstance(x, Formula) else x for x in self.operands)
            known[self] = self.function(*values)
        return known[self]


class Numbers:
    """The formulas of one trace. `decide` answers a parameter's condition on data."""

    def __init__(
        self, recorder: Recorder, prefix: str, decide: Callable[[int, Value], bool]
    ) -> None:
        self.recorder = recorder
        # The value that each of these formulas must keep for the trace to be valid.
        self.guards: dict[Formula, Any] = {}
        # The formulas that the program takes, with their settings' names.
        self.settings: dict[tuple[Formula, torch.dtype], str] = {}
        self._prefix, self._decide = prefix, decide
        self._formulas: dict[Hashable, Formula] = {}
        self._values: dict[Formula, Any] = {}
        self._scalars: dict[Hashable, Value] = {}
        self._tensors: dict[Value, Formula] = {}

    def formula(self, function: Callable[..., Any], *operands: Any) -> Formula:
        key = (function, operands, tuple(map(type, operands)))
        formula = self._formulas.setdefault(key, Formula(function, operands))
        self.value_of(formula)
        return formula

    def value_of(self, formula: Formula) -> Any:
        return formula.evaluate(self._values)

    def guard(self, formula: Formula) -> Any:
        return self.guards.setdefault(formula, self.value_of(formula))

    def setting(self, formula: Formula, dtype: torch.dtype) -> Value:
        if dtype != torch.float64:
            self.guard(self.formula(type, formula))
        name = self.settings.setdefault((formula, dtype), f"{self._prefix}{len(self.settings)}")
        return self.recorder.graph.argument(name, "setting", Type((), dtype))

    def item(self, tensor: Traced) -> Any:
        value = self.recorder.read(tensor).value
        if math.prod(value.shape) != 1:
            raise RuntimeError(f"a tensor of shape {list(value.shape)} is used as a number")
        if constant_of(value) is not None:
            return torch.ops.aten._local_scalar_dense(tensor)
        scalar = nn.convert(nn.reshape(value, ()), NUMBER_TYPES[kind_of(value)])
        return Number(self, self.recorder.graph.add(scalar), tensor.cell.root.owner)

    def truth(self, scalar: Value, owner: int | None) -> bool:
        if owner is None:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                return bool(self.guard(self.formula(bool, self._on_host(scalar))))
        return self._decide(owner, self.recorder.graph.add(nn.convert(scalar, torch.bool)))

    def computed(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Number:
        """Applies a function in the program. Parameters share the work, as they do for tensors."""
        key = (function, *(x.source if type(x) is Number else repr(x) for x in operands))
        if key not in self._scalars:
            self._scalars[key] = self.recorder.read(_on_tensors(function, operands)).value
        owner = common_owner(*(x.owner for x in operands if type(x) is Number))
        return Number(self, self._scalars[key], owner)

    def _on_host(self, value: Value) -> Formula:
        """Returns the formula of a tensor that the step has made of its hyperparameters."""
        if value not in self._tensors:
            self._tensors[value] = self.formula(*self._recipe_for(value))
        return self._tensors[value]

    def _recipe_for(self, value: Value) -> tuple[Any, ...]:
        def typed(x: Any) -> Tensor:
            return torch.as_tensor(x, dtype=value.dtype, device="cpu").reshape(
                sizes.numbers(value.shape)
            )

        if isinstance(value, Argument):
            return typed, next(x for (x, _), name in self.settings.items() if name == value.name)
        if (known := constant_of(value)) is not None:
            return (lambda: typed(known),)
        if isinstance(value, Op) and value.name in ("convert", "reshape"):
            return typed, self._on_host(value.operands[0])
        if value not in self.recorder.calls:
            raise Untraceable("branches on a tensor that belongs to none of its parameters")
        op, *arguments = self.recorder.calls[value]

        def run(*tensors: Tensor) -> Any:
            given = iter(tensors)
            args, kwargs = mapped(lambda _: next(given), Term, arguments)
            return op(*args, **kwargs)

        return run, *(self._on_host(term.value) for term in leaves(arguments, Term))


class Number:
    """`source` is a formula, or a scalar of the program that belongs to the parameter `owner`."""

    def __init__(self, numbers: Numbers, source: Formula | Value, owner: int | None = None) -> None:
        self.numbers, self.source, self.owner = numbers, source, owner
        self._kind = kind_of(numbers.value_of(source) if isinstance(source, Formula) else source)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(number, float)` hold."""
        return self._kind

    def to_tensor(self, dtype: torch.dtype) -> Tensor:
        scalar, recorder = self.source, self.numbers.recorder
        if isinstance(scalar, Formula):
            is_float = dtype.is_floating_point or self._kind is float
            scalar = self.numbers.setting(scalar, torch.float64 if is_float else torch.int64)
        return recorder.tensor(recorder.graph.add(nn.convert(scalar, dtype)), self.owner)

    def specialize(self) -> Any:
        if isinstance(self.source, Value):
            raise Untraceable(
                "needs a number that depends on data, or on the parameter's count of steps, for "
                "more than arithmetic, comparisons and math's functions"
            )
        return self.numbers.guard(self.source)

    def item(self) -> Number:
        """A hyperparameter that is held in a tensor is a number too."""
        return self

    @classmethod
    def __torch_function__(cls, *call: Any, **options: Any) -> Any:
        """PyTorch takes any object with this method for a number. `Calls` handles the call."""
        return NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or not all(map(is_number, operands)):
            return NotImplemented
        return call(_UFUNCS.get(ufunc, ufunc), *operands)

    def __bool__(self) -> bool:
        if isinstance(self.source, Value):
            return self.numbers.truth(self.source, self.owner)
        return bool(self.numbers.guard(self.numbers.formula(bool, self.source)))

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        is_known = isinstance(self.source, Formula)
        return repr(self.numbers.value_of(self.source)) if is_known else "..."  # type: ignore[arg-type]


def is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def kind_of(value: Any) -> type:
    """Returns the Python type of a number, or of a tensor's elements."""
    if isinstance(value, Value | Tensor):
        return (
            float if value.dtype.is_floating_point else bool if value.dtype == torch.bool else int
        )
    if isinstance(value, bool | np.bool_):
        return bool
    return int if isinstance(value, int | np.integer) else float


def as_tensor(operand: Any, dtype: torch.dtype | None = None) -> Tensor:
    """By default, the tensor has the type in which Python holds the number."""
    dtype = dtype or NUMBER_TYPES[kind_of(operand)]
    if type(operand) is Number:
        return operand.to_tensor(dtype)
    return torch.scalar_tensor(kind_of(operand)(operand), dtype=dtype)


def call(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies a function of numbers to operands that may be symbolic."""
    symbols = [x for x in operands if type(x) is Number]
    if not symbols:
        return function(*operands)
    numbers = symbols[0].numbers
    if any(isinstance(x.source, Value) for x in symbols):
        return numbers.computed(function, operands)
    formula = numbers.formula(function, *(x.source if type(x) is Number else x for x in operands))
    is_scalar = is_number(numbers.value_of(formula))
    return Number(numbers, formula) if is_scalar else numbers.guard(formula)


def _on_tensors(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    name, kinds = function.__name__.strip("_"), set(map(kind_of, operands))
    kind = float if float in kinds or name in _ON_FLOATS else int
    dtype = torch.bool if kinds == {bool} and name in ("and", "or") else NUMBER_TYPES[kind]
    tensors = [as_tensor(x, dtype) for x in operands]
    if name in _ON_FLOATS and not (name == "round" and len(operands) > 1):
        return _ON_FLOATS[name](*tensors)
    if function in (min, max):
        return extreme(function, *tensors)
    if name in (*_ARITHMETIC, *_COMPARISONS, "neg", "pos", "abs"):
        return function(*tensors)
    raise Untraceable(f"applies {name} to a number that depends on data")


def extreme(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Computes `min` or `max` as Python does, which keeps the first operand beside a NaN."""
    for other in others:
        first = torch.where(other < first if function is min else other > first, other, first)
    return first


def _define_operators() -> None:
    def define(name: str, function: Callable[..., Any], *, swaps: bool = False) -> None:
        def method(self: Number, *others: Any) -> Any:
            if not all(map(is_number, others)):
                return NotImplemented
            return call(function, *others, self) if swaps else call(function, self, *others)

        setattr(Number, f"__{name}__", method)

    for name in (*_ARITHMETIC, *_COMPARISONS, "neg", "pos", "abs"):
        define(name, getattr(operator, f"__{name}__"))
    for name in _ARITHMETIC:
        define(f"r{name}", getattr(operator, f"__{name}__"), swaps=True)
    for function in (round, math.floor, math.ceil, math.trunc):
        define(function.__name__, function)
    for exact in (float, int, operator.index, hash):
        setattr(Number, f"__{exact.__name__}__", lambda self, f=exact: f(self.specialize()))


_define_operators()

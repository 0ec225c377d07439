"""Versions of built-in functions, and of those of `math`, that take traced values."""

import math
from collections.abc import Callable
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from distopt.torch.host.nodes import is_number, is_tensor
from distopt.torch.host.numbers import Symbol

# The types of what follows from a named size, each with the type that it has in eager PyTorch.
SIZE_TYPES: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def _symbolic(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*operands: Any, **options: Any) -> Any:
        operands = tuple(x.item() if is_tensor(x) and x.numel() == 1 else x for x in operands)
        symbols = [x for x in operands if type(x) is Symbol]
        if not symbols or options or not all(type(x) is Symbol or is_number(x) for x in operands):
            return function(*operands, **options)
        result = symbols[0].derive(function, *operands)
        return result if is_number(result.value) else symbols[0].decide(function, *operands)

    return call


class _ActsAsType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, type)

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        kind = type(*arguments, **options)
        traced = {FakeTensor: torch.Tensor, Symbol: arguments[0].__class__}
        return (traced | SIZE_TYPES).get(kind, kind)


class _EagerType(metaclass=_ActsAsType):
    """Gives the type that a traced value has in eager PyTorch."""


def _is_instance(value: object, kinds: Any) -> bool:
    if type(value) in SIZE_TYPES:
        return issubclass(SIZE_TYPES[type(value)], kinds)
    return kinds is not FakeTensor and isinstance(value, kinds)


def _length(value: Any) -> Any:
    """`len` itself would make a tensor's number of rows a constant of the trace."""
    if type(value) is FakeTensor and value.ndim > 0:
        return value.shape[0]
    return len(value)


EAGER_BUILTINS = {"type": _EagerType, "isinstance": _is_instance, "len": _length}
SHADOWED_TYPES = {"float": _symbolic(float), "int": _symbolic(int)}

_FUNCTIONS = [each for each in vars(math).values() if isinstance(each, BuiltinFunctionType)]
_SHADOWS: dict[int, object] = {id(each): _symbolic(each) for each in _FUNCTIONS}
_SHADOWS[id(math)] = SimpleNamespace(
    **{name: _SHADOWS.get(id(item), item) for name, item in vars(math).items()}
)


def shadow_of(value: object) -> object | None:
    """Returns what the traced code gets in place of a global variable's value, if anything."""
    return _SHADOWS.get(id(value))

"""Versions of `float`, `int` and the functions of `math` that take symbols and give symbols."""

import math
from collections.abc import Callable
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

from distopt.frontend.host.nodes import is_number
from distopt.frontend.host.numbers import Symbol


def _symbolic(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*operands: Any, **options: Any) -> Any:
        symbols = [x for x in operands if type(x) is Symbol]
        if not symbols or options or not all(type(x) is Symbol or is_number(x) for x in operands):
            return function(*operands, **options)
        result = symbols[0].derive(function, *operands)
        return result if is_number(result.value) else symbols[0].decide(function, *operands)

    return call


SHADOWED_TYPES = {"float": _symbolic(float), "int": _symbolic(int)}

_FUNCTIONS = [each for each in vars(math).values() if isinstance(each, BuiltinFunctionType)]
_SHADOWS: dict[int, object] = {id(each): _symbolic(each) for each in _FUNCTIONS}
_SHADOWS[id(math)] = SimpleNamespace(
    **{name: _SHADOWS.get(id(item), item) for name, item in vars(math).items()}
)


def shadow_of(value: object) -> object | None:
    """What stands in for a global variable's value, if anything."""
    return _SHADOWS.get(id(value))

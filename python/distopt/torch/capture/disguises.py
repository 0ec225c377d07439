"""Makes the symbols of a trace act as the numbers that the model would see in eager PyTorch.

Otherwise a model that asks for a size's type, or that catches the error of a symbol that is no
key of a dict, would silently take another path.
"""

import contextlib
import functools
import operator
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, cast
from unittest import mock

import numpy as np
import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._sympy.functions import FloatPow, FloatTrueDiv, IntTrueDiv, ToFloat

from distopt.torch.capture.batch_sizes import expression_of
from distopt.torch.host.patches import Patches
from distopt.torch.host.shadows import SIZE_TYPES
from distopt.torch.source.code import is_standard, package_of

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_PRODUCTS = (sympy.Symbol, sympy.Mul, FloatPow, FloatTrueDiv, IntTrueDiv, ToFloat)
_DIVISIONS = (
    *("__truediv__", "__floordiv__", "__mod__", "__pow__"),
    *("__rtruediv__", "__rfloordiv__", "__rmod__"),
)


def disguise_symbols(patches: Patches, on_number: Callable[[], None]) -> None:
    """Where a symbol cannot do what a number does, it becomes its number, with a guard.

    `on_number` is called when it has done so as a text or a key.
    """
    for kind, number in SIZE_TYPES.items():
        patches.enter_context(mock.patch.object(kind, "__getattribute__", _attributes_of(number)))
        for name, function in (("__repr__", repr), ("__hash__", hash), ("__format__", format)):
            handler = functools.partial(_on_the_number, number, function, on_number)
            patches.take_over(kind, name, handler, _is_the_models)
        for name in _COMPARISONS if number is not bool else ():
            patches.take_over(kind, name, _compare, _is_the_models)
        for name in filter(vars(kind).__contains__, _DIVISIONS):
            handler = functools.partial(_divide, name)
            patches.take_over(kind, name, handler, _is_the_models)


def _attributes_of(number: type) -> Callable[[Any, str], object]:
    own = {"__class__", "__array__", *(name for name in dir(number) if name[0] != "_")}

    def attribute(symbol: Any, name: str) -> object:
        if name not in own or not _is_the_models(sys._getframe(1)):
            return object.__getattribute__(symbol, name)
        if name == "__class__":
            return number
        if name == "__array__":
            return np.asarray(number(symbol)).__array__
        with contextlib.suppress(AttributeError):
            return object.__getattribute__(symbol, name)
        return getattr(number(symbol), name)

    return attribute


def _on_the_number(
    number: type,
    function: Callable[..., Any],
    on_number: Callable[[], None],
    original: Callable[..., Any],
    size: Any,
    *rest: Any,
) -> Any:
    if not size.node.has_hint():
        return original(size, *rest)
    if size.node.expr.free_symbols:
        on_number()
    return function(number(size), *rest)


def _divide(name: str, original: Callable[..., Any], size: Any, other: Any, *rest: Any) -> Any:
    """Guards on whether the divisor is zero, for which Python raises and a formula does not."""
    if name == "__pow__":
        divisor = size if type(other) in (int, float) and other < 0 else None
    else:
        divisor = size if name.startswith("__r") else other
    is_of_numbers = type(other) in (int, float, bool, *SIZE_TYPES)
    if is_of_numbers and _can_be_zero(divisor) and _compare(operator.eq, divisor, 0) is True:
        raise ZeroDivisionError("division by zero")
    return original(size, other, *rest)


def _can_be_zero(divisor: Any) -> bool:
    """Each symbol is at least 1, so a product of their powers needs no guard."""
    return type(divisor) in SIZE_TYPES and not all(
        isinstance(part, _PRODUCTS) or (part.is_Number and not part.is_zero)
        for part in sympy.preorder_traversal(divisor.node.expr)
    )


def _compare(original: Callable[..., Any], size: Any, other: object) -> Any:
    """The outcome is `True` or `False` itself, unless it depends on data."""
    outcome = original(size, other)
    return bool(outcome) if type(outcome) is torch.SymBool and outcome.node.has_hint() else outcome


def defer_contiguity(patches: Patches) -> None:
    """Has `contiguous` guard on the sizes only if a later write shows whether it has copied.

    A slice of all rows is contiguous if there is one row, which would otherwise need its own trace.
    """

    def contiguous(original: Callable[..., Any], tensor: torch.Tensor, **options: Any) -> Any:
        with torch._C.DisableTorchFunction():
            is_view, version = _is_contiguous(tensor), tensor._version
        if options or not is_view.free_symbols:
            return original(tensor, **options)
        shape_env = cast("FakeTensor", tensor).fake_mode.shape_env
        assert shape_env
        if is_view.xreplace(shape_env.backed_var_to_val):
            return original(tensor)
        copy = tensor.clone(memory_format=torch.contiguous_format)

        @patches.callback
        def guard_if_written() -> None:
            with torch._C.DisableTorchFunction():
                if (tensor._version, copy._version) != (version, 0):
                    shape_env.evaluate_expr(is_view)

        return copy

    patches.take_over(torch.Tensor, "contiguous", contiguous, _is_the_models)


def _is_contiguous(tensor: torch.Tensor) -> sympy.Basic:
    sizes, strides = (list(map(expression_of, each)) for each in (tensor.shape, tensor.stride()))
    return sympy.And(
        *(
            sympy.Eq(size, 1) | sympy.Eq(strides[dim], sympy.Mul(*sizes[dim + 1 :]))
            for dim, size in enumerate(sizes)
        )
    )


def _is_the_models(frame: FrameType) -> bool:
    if package_of(frame) == "torch":
        return False
    callers = (x for x, _ in traceback.walk_stack(frame) if not is_standard(x.f_code.co_filename))
    return package_of(next(callers, frame)) not in ("torch", "sympy", "distopt")

"""The table of converters, and the conventions of PyTorch that they share.

A converter takes the type that PyTorch gives the op's first result, then the op's own arguments
with a `Value` for each tensor. It returns a value, or a list with `None` for each result that it
cannot give. PyTorch decomposes the ops that have no converter. So an op needs a converter only if
it is primitive, is better left undecomposed, or has a gradient that its decomposition changes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from distopt.torch.ir import nn
from distopt.torch.ir.values import Scalar, Type, Value

aten = torch.ops.aten

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    # Whether PyTorch may evaluate the op instead, if its operands are all known.
    folds: bool
    # Whether the function gets the keyword `layout`, a tensor with the first operand's strides.
    takes_layout: bool


# Ops are keyed by name, since another library's op exists only once that library is imported.
_CONVERTERS: dict[str, Converter] = {}


def converter_of(op: object) -> Converter | None:
    return _CONVERTERS.get(str(op))


def converts(*ops: object, folds: bool = True, takes_layout: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        for op in ops:
            assert converter_of(op) is None, f"{op} has two converters"
            _CONVERTERS[str(op)] = Converter(function, folds, takes_layout)
        return function

    return register


def pointwise(*ops: object) -> Callable[[F], F]:
    """Registers a converter that takes no result type. Its operands arrive already promoted."""

    def register(function: F) -> F:
        @converts(*ops)
        def promoted(out: Type, *args: Any, **kwargs: Any) -> Value:
            dtype = working_type(out.dtype)
            operands = [nn.convert(x, dtype) if isinstance(x, Value) else x for x in args]
            return nn.convert(function(*operands, **kwargs), out.dtype)

        return function

    return register


def working_type(dtype: torch.dtype) -> torch.dtype:
    """PyTorch computes 16-bit floats in `f32` and rounds once, and `i1` has no arithmetic."""
    wider = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int32}
    return wider.get(dtype, dtype)


def widen(x: Value, dtype: torch.dtype | None = None) -> Value:
    """Converts `x` to the working type of `dtype`, or of its own dtype."""
    return nn.convert(x, working_type(dtype or x.dtype))


def finish(x: Value, out: Type) -> Value:
    """Gives a result its element type, and the dims of size 1 that `keepdim` asks for."""
    return nn.reshape(nn.convert(x, out.dtype), out.shape)


def reduced_dims(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """Normalises `dims`. None or [] means all dims. A scalar accepts 0 or -1, and has no dim."""
    if dims is None or x.rank == 0 or dims == []:
        return list(range(x.rank))
    return sorted(dim % x.rank for dim in ([dims] if isinstance(dims, int) else dims))


def with_dim(x: Value, dim: int) -> tuple[Value, int]:
    """Normalises `dim` for an op along one dim, which treats a scalar as a vector of size 1."""
    return (x, dim % x.rank) if x.rank else (nn.reshape(x, [1]), 0)


def neutral_of(operation: str, dtype: torch.dtype) -> Scalar:
    """The number that changes nothing as an operand of `add`, `mul`, `max` or `min`."""
    if operation in ("add", "mul"):
        return int(operation == "mul")
    if dtype.is_floating_point:
        return -math.inf if operation == "max" else math.inf
    return torch.iinfo(dtype).min if operation == "max" else torch.iinfo(dtype).max

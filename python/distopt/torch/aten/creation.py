"""Ops that make, copy or convert tensors.

Where a tensor lives and how it is laid out are the compiler's choices, so those arguments are
taken as `placement` and mean nothing here.
"""

import math
from typing import Any

import torch

from distopt.torch.aten.registry import aten, converts
from distopt.torch.graph.gradients import OVERWRITTEN, STOP_GRADIENT
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import Size
from distopt.torch.ir.values import Scalar, Type, Value


@converts(aten.alias.default, aten.clone.default, aten._to_copy.default)
def same(out: Type, x: Value, **placement: Any) -> Value:
    return nn.convert(x, out.dtype)


@converts(aten.copy.default)
def copy(out: Type, target: Value, source: Value, non_blocking: bool = False) -> Value:
    return nn.expand(nn.convert(source, out.dtype), out.shape)


@converts(STOP_GRADIENT)
def stop_gradient(out: Type, x: Value) -> Value:
    return nn.stop_gradient(x)


@converts(OVERWRITTEN, folds=False)
def overwritten(out: Type, old: Value, new: Value) -> Value:
    """Returns `new + (old - stop_gradient(old))`, whose second term only carries the gradient."""
    if not old.reaches_parameter:
        return nn.stop_gradient(new)
    plain = nn.stop_gradient(old)
    is_finite = nn.compare("lt", nn.unary("abs", plain), math.inf)
    return nn.add(nn.stop_gradient(new), nn.select(is_finite, nn.sub(old, plain), 0))


@converts(aten.arange.default, aten.arange.start, aten.arange.start_step)
def arange(out: Type, *numbers: Size, **placement: Any) -> Value:
    """Only a range that depends on a size gets here. Any other is evaluated."""
    start, step = numbers[0] if len(numbers) > 1 else 0, numbers[2] if len(numbers) > 2 else 1
    is_whole = all(isinstance(number, Size) for number in numbers)
    line = nn.convert(nn.positions(out.shape[0]), torch.int64 if is_whole else torch.float64)
    line = line if step == 1 else nn.mul(line, step)
    return nn.convert(line if start == 0 else nn.add(line, start), out.dtype)


@converts(aten.scalar_tensor.default)
def scalar_tensor(out: Type, value: Size, **placement: Any) -> Value:
    return nn.full((), value, out.dtype)


@converts(aten.full.default)
def full(out: Type, sizes: list[int], value: Scalar, **placement: Any) -> Value:
    return nn.full(out.shape, value, out.dtype)


@converts(aten.full_like.default, aten.fill.Scalar)
def full_like(out: Type, x: Value, value: Scalar, **placement: Any) -> Value:
    return nn.full(out.shape, value, out.dtype)


@converts(
    aten.empty.memory_format,
    aten.empty_like.default,
    aten.empty_strided.default,
    aten.empty_permuted.default,
    folds=False,
)
def empty(out: Type, *sizes: Any, **placement: Any) -> Value:
    """Returns zeros, so that no uninitialised memory gets into the program."""
    return nn.full(out.shape, 0, out.dtype)

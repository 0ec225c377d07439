"""Ops that make, copy or convert tensors.

Where a tensor lives and how it is laid out are the compiler's choices, so those arguments are
taken as `placement` and mean nothing here.
"""

from typing import Any

import torch

from distopt.frontend import nn
from distopt.frontend.aten.registry import aten, converts, working_type
from distopt.frontend.gradients import STOP_GRADIENT
from distopt.frontend.ir import Op, Scalar, Type, Value
from distopt.frontend.problems import Unsupported


@converts(aten.alias.default, aten.clone.default, aten._to_copy.default)
def same(out: Type, x: Value, **placement: Any) -> Value:
    return nn.convert(x, out.dtype)


@converts(aten.copy.default)
def copy(out: Type, target: Value, source: Value, non_blocking: bool = False) -> Value:
    return nn.expand(nn.convert(source, out.dtype), out.shape)


@converts(STOP_GRADIENT)
def stop_gradient(out: Type, x: Value) -> Value:
    return nn.stop_gradient(x)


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
    """Zeros, so that no stray memory gets into the program."""
    return nn.full(out.shape, 0, out.dtype)


@converts(aten.rand.default, aten.rand_like.default)
def rand(out: Type, size: Any, **placement: Any) -> Value:
    return Op("random", [], out.shape, out.dtype, stream=None)


@converts(aten.bernoulli.p, aten.bernoulli.default)
def bernoulli(
    out: Type, x: Value, p: float | None = None, generator: torch.Generator | None = None
) -> Value:
    if generator is not None:
        raise Unsupported("with a generator; the plan's seed decides all random numbers")
    dtype = torch.promote_types(working_type(out.dtype), torch.float32)
    uniform = rand(Type(out.shape, dtype), out.shape)
    chance = nn.convert(x if p is None else p, dtype)
    return nn.convert(nn.compare("lt", uniform, chance), out.dtype)

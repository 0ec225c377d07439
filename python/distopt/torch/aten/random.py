"""Random numbers, which are all derived from uniform numbers that the plan's seed decides."""

import math
from typing import Any

import torch

from distopt.torch.aten.registry import aten, converts, working_type
from distopt.torch.ir import nn
from distopt.torch.ir.nn import Operand
from distopt.torch.ir.values import Bound, Op, Shape, Type, Value
from distopt.torch.source.problems import Unsupported

# Up to this many integers can be drawn from one `f64` with no measurable bias.
_LARGEST_RANGE = 2**32


def _uniform(shape: Shape, dtype: torch.dtype, options: dict[str, Any]) -> Value:
    """Returns numbers in [0, 1), with at least the precision of `f32`."""
    if options.get("generator") is not None:
        raise Unsupported("with a generator; the plan's seed decides all random numbers")
    return Op(
        "random", [], shape, torch.promote_types(working_type(dtype), torch.float32), stream=None
    )


@converts(aten.rand.default, aten.rand_like.default)
def rand(out: Type, size: Any, **options: Any) -> Value:
    return Op("random", [], out.shape, out.dtype, stream=None)


@converts(aten.uniform.default)
def uniform(out: Type, x: Value, low: float = 0, high: float = 1, **options: Any) -> Value:
    return _placed(_uniform(out.shape, out.dtype, options), low, high - low, out)


@converts(aten.bernoulli.p, aten.bernoulli.default)
def bernoulli(out: Type, x: Value, p: float | None = None, **options: Any) -> Value:
    drawn = _uniform(out.shape, out.dtype, options)
    chance = nn.convert(x if p is None else p, drawn.dtype)
    return nn.convert(nn.compare("lt", drawn, chance), out.dtype)


@converts(aten.exponential.default)
def exponential(out: Type, x: Value, rate: float = 1, **options: Any) -> Value:
    """The result is never zero, since Gumbel noise takes its logarithm."""
    drawn = nn.div(_exponential(out, options), rate)
    return nn.convert(nn.binary("max", drawn, torch.finfo(out.dtype).tiny), out.dtype)


@converts(aten.randn.default, aten.randn_like.default)
def randn(out: Type, size: Any, **options: Any) -> Value:
    return nn.convert(_standard_normal(out, options), out.dtype)


@converts(aten.normal_functional.default)
def fill_normal(out: Type, x: Value, mean: float = 0, std: float = 1, **options: Any) -> Value:
    return normal(out, mean, std, **options)


@converts(
    aten.normal.Tensor_Tensor,
    aten.normal.Tensor_float,
    aten.normal.float_Tensor,
    aten.normal.float_float,
)
def normal(out: Type, mean: Operand, std: Operand = 1, *size: Any, **options: Any) -> Value:
    """PyTorch gives the mean and the deviation no gradient."""
    return nn.stop_gradient(_placed(_standard_normal(out, options), mean, std, out))


@converts(aten.randint.default, aten.randint_like.default)
def randint_below(out: Type, *arguments: Any, **options: Any) -> Value:
    (high,) = (each for each in arguments if isinstance(each, int))
    return randint(out, 0, high, **options)


@converts(aten.randint.low, aten.randint_like.low_dtype)
def randint(out: Type, *arguments: Any, **options: Any) -> Value:
    low, high = (each for each in arguments if isinstance(each, int))
    if high - low > _LARGEST_RANGE:
        raise Unsupported(f"from more than {_LARGEST_RANGE} numbers")
    drawn = nn.mul(_uniform(out.shape, torch.float64, options), high - low)
    integers = nn.convert(drawn, torch.int64)
    integers.promise = Bound(high - low)
    return nn.convert(nn.add(integers, low), out.dtype)


@converts(aten.randperm.default)
def randperm(out: Type, size: int, **options: Any) -> Value:
    keys = [_uniform(out.shape, torch.float64, options)]
    return nn.convert(Op("argsort", keys, out.shape, torch.int64, dim=0), out.dtype)


def _placed(drawn: Value, offset: Operand, scale: Operand, out: Type) -> Value:
    offset, scale = nn.convert(offset, drawn.dtype), nn.convert(scale, drawn.dtype)
    return nn.convert(nn.add(nn.mul(drawn, scale), offset), out.dtype)


def _exponential(out: Type, options: dict[str, Any]) -> Value:
    return nn.neg(nn.log1p(nn.neg(_uniform(out.shape, out.dtype, options))))


def _standard_normal(out: Type, options: dict[str, Any]) -> Value:
    """Uses the Box-Muller transform."""
    angle = nn.mul(_uniform(out.shape, out.dtype, options), 2 * math.pi)
    return nn.mul(nn.sqrt(nn.mul(_exponential(out, options), 2)), nn.unary("cos", angle))

"""Elementwise arithmetic and the elementary functions."""

import math
from functools import partial

from distopt.torch.aten.checks import unless
from distopt.torch.aten.registry import aten, pointwise
from distopt.torch.ir import nn
from distopt.torch.ir.nn import Operand
from distopt.torch.ir.sizes import Formula, number
from distopt.torch.ir.values import BITS, Known, Op, Scalar, Value
from distopt.torch.source.problems import Unsupported

# Up to this exponent, repeated squaring is faster than `pow` and as exact.
_LARGEST_EXPANDED_POWER = 8

# These ops have the same names in ATen and in `nn`.
_FUNCTIONS = "neg abs exp expm1 log log1p sqrt rsqrt sin cos tanh erf erfc sigmoid"

for _name in _FUNCTIONS.split():
    pointwise(getattr(aten, _name).default)(partial(nn.unary, _name))

# The imaginary part of a conjugate is such a view.
pointwise(aten._neg_view.default)(nn.neg)
pointwise(aten.maximum.default)(partial(nn.binary, "max"))
pointwise(aten.minimum.default)(partial(nn.binary, "min"))


def scaled(x: Value, factor: Scalar) -> Value:
    return x if factor == 1 else nn.mul(x, factor)


def _times(y: Operand, alpha: Scalar) -> Operand:
    if isinstance(y, Value):
        return scaled(y, alpha)
    if isinstance(y, Formula):
        return y * alpha if isinstance(alpha, int) else number(y) * alpha
    return y * alpha


@pointwise(aten.add.Tensor, aten.add.Scalar)
def add(x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    return nn.add(x, _times(y, alpha))


@pointwise(aten.sub.Tensor, aten.sub.Scalar)
def sub(x: Operand, y: Operand, alpha: Scalar = 1) -> Value:
    return nn.sub(x, _times(y, alpha))


@pointwise(aten.mul.Tensor, aten.mul.Scalar)
def mul(x: Operand, y: Operand) -> Value:
    return x if isinstance(x, Value) and y == 1 else nn.mul(x, y)


def _divisor(x: Operand, y: Operand) -> Operand:
    """Returns `y`. PyTorch raises if integers are divided by zero."""
    if not isinstance(y, Value):
        if y == 0 and isinstance(x, Value) and not x.dtype.is_floating_point:
            raise Unsupported("of integers by zero")
        return y
    if y.dtype.is_floating_point:
        return y
    is_zero = Known(y.tensor == 0) if isinstance(y, Known) else nn.compare("eq", y, 0)
    return unless(is_zero, y, "an integer is divided by zero")


@pointwise(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def div(x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    y = _divisor(x, y)
    quotient = nn.div(x, y)
    if rounding_mode != "floor":
        return trunc(quotient) if rounding_mode == "trunc" else quotient
    # Subtracting the remainder first keeps a rounded quotient from crossing an integer.
    rest = nn.binary("rem", x, y)
    floored = nn.div(nn.sub(x, rest), y)
    floored = nn.select(_wraps(rest, y), nn.sub(floored, 1), floored)
    if not floored.dtype.is_floating_point:
        return floored
    is_by_zero = nn.compare("eq", nn.convert(y, floored.dtype), 0)
    return floor(nn.select(is_by_zero, quotient, nn.add(floored, 0.5)))


@pointwise(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(x: Operand, y: Operand) -> Value:
    """The result has the dividend's sign."""
    return nn.binary("rem", x, _divisor(x, y))


@pointwise(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(x: Operand, y: Operand) -> Value:
    """The result has the divisor's sign."""
    rest = fmod(x, y)
    return nn.select(_wraps(rest, y), nn.add(rest, y), rest)


def _wraps(rest: Value, divisor: Operand) -> Value:
    """Whether a division that rounds down leaves another remainder than one that truncates."""
    if not isinstance(divisor, Value) and divisor > 0:
        return nn.compare("lt", rest, 0)
    is_negative = nn.compare("lt", nn.convert(divisor, rest.dtype), 0)
    signs_differ = nn.binary("xor", nn.compare("lt", rest, 0), is_negative)
    return nn.binary("and", nn.compare("ne", rest, 0), signs_differ)


@pointwise(aten.reciprocal.default)
def reciprocal(x: Value) -> Value:
    return nn.div(1, x)


@pointwise(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(x: Operand, exponent: Operand) -> Value:
    if isinstance(x, Value) and not isinstance(exponent, Value):
        is_float = x.dtype.is_floating_point
        if abs(exponent) == 0.5:
            return nn.unary("sqrt" if exponent > 0 else "rsqrt", x)
        if exponent == 0:
            return nn.full(x.shape, 1, x.dtype)
        if exponent % 1 == 0 and (abs(exponent) <= _LARGEST_EXPANDED_POWER or not is_float):
            product = _multiply_out(x, int(abs(exponent)))
            return product if exponent > 0 else reciprocal(product)
    result = nn.binary("pow", x, exponent)
    if not result.dtype.is_floating_point:
        raise Unsupported("with a tensor of integers as the exponent")
    return result


def _multiply_out(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    root = _multiply_out(x, exponent // 2)
    square = nn.mul(root, root)
    return nn.mul(square, x) if exponent % 2 else square


@pointwise(aten.floor.default)
def floor(x: Value) -> Value:
    return nn.unary("floor", x) if x.dtype.is_floating_point else x


@pointwise(aten.ceil.default)
def ceil(x: Value) -> Value:
    return nn.neg(floor(nn.neg(x))) if x.dtype.is_floating_point else x


@pointwise(aten.trunc.default)
def trunc(x: Value) -> Value:
    return nn.select(nn.compare("lt", x, 0), ceil(x), floor(x)) if x.dtype.is_floating_point else x


@pointwise(aten.round.default)
def round_half_to_even(x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    below = floor(x)
    fraction = nn.sub(x, below)
    is_odd = nn.compare("ne", nn.binary("rem", below, 2), 0)
    goes_up = nn.select(is_odd, nn.compare("ge", fraction, 0.5), nn.compare("gt", fraction, 0.5))
    return nn.select(goes_up, nn.add(below, 1), below)


@pointwise(aten.sign.default)
def sign(x: Value) -> Value:
    positive, negative = (nn.convert(nn.compare(order, x, 0), x.dtype) for order in ("gt", "lt"))
    return nn.sub(positive, negative)


@pointwise(aten.clamp.default)
def clamp(x: Value, low: Scalar | None = None, high: Scalar | None = None) -> Value:
    """At a limit `x` has no gradient."""
    for order, limit in (("le", low), ("ge", high)):
        if isinstance(limit, float) and math.isnan(limit):
            return nn.full(x.shape, limit, x.dtype)
        if limit is not None:
            x = nn.select(nn.compare(order, x, limit), limit, x)
    return x


@pointwise(aten.clamp.Tensor)
def clamp_between(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """At a limit, `x` and the limit share the gradient, unless the two limits are equal."""
    raised = x if low is None else nn.binary("max", x, low)
    clamped = raised if high is None else nn.binary("min", raised, high)
    if low is None or high is None or not x.dtype.is_floating_point:
        return clamped
    pinned = nn.select(nn.compare("lt", x, low), low, nn.select(nn.compare("gt", x, high), high, x))
    return nn.select(nn.compare("eq", low, high), pinned, clamped)


@pointwise(aten.log2.default)
def log2(x: Value) -> Value:
    return nn.div(nn.log(x), math.log(2))


@pointwise(aten.log10.default)
def log10(x: Value) -> Value:
    return nn.div(nn.log(x), math.log(10))


@pointwise(aten.exp2.default)
def exp2(x: Value) -> Value:
    return nn.binary("pow", 2, x)


@pointwise(aten.round.decimals)
def round_to_decimals(x: Value, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    there, back = (nn.mul, nn.div) if decimals >= 0 else (nn.div, nn.mul)
    return back(round_half_to_even(there(x, scale)), scale)


@pointwise(aten.fmax.default)
def fmax(x: Value, y: Value) -> Value:
    return nn.select(nn.binary("or", nn.compare("ge", x, y), nn.compare("ne", y, y)), x, y)


@pointwise(aten.fmin.default)
def fmin(x: Value, y: Value) -> Value:
    return nn.select(nn.binary("or", nn.compare("le", x, y), nn.compare("ne", y, y)), x, y)


@pointwise(aten.copysign.Tensor, aten.copysign.Scalar)
def copysign(x: Value, y: Operand) -> Value:
    magnitude = nn.unary("abs", x)
    return nn.select(has_sign(nn.convert(y, x.dtype)), nn.neg(magnitude), magnitude)


def has_sign(x: Value) -> Value:
    """Reads the sign bit, so that -0 counts as negative."""
    if x.dtype.is_floating_point:
        x = Op("bitcast", [x], x.shape, BITS[x.dtype.itemsize])
    return nn.compare("lt", x, 0)

"""The trigonometric and hyperbolic functions, in forms that neither cancel nor overflow early."""

import math
from functools import partial

from distopt.torch.aten.registry import aten, pointwise
from distopt.torch.ir import nn
from distopt.torch.ir.values import Value

# Past this, 1 vanishes beside the square of an `f64`, and that square still fits an `f32`.
_HUGE = 2.0**30

atan2 = pointwise(aten.atan2.default)(partial(nn.binary, "atan2"))


@pointwise(aten.tan.default)
def tan(x: Value) -> Value:
    return nn.div(nn.unary("sin", x), nn.unary("cos", x))


@pointwise(aten.atan.default)
def atan(x: Value) -> Value:
    return atan2(x, 1)


@pointwise(aten.asin.default)
def asin(x: Value) -> Value:
    return atan2(x, _other_leg(x))


@pointwise(aten.acos.default)
def acos(x: Value) -> Value:
    return atan2(_other_leg(x), x)


def _other_leg(x: Value) -> Value:
    return nn.sqrt(nn.mul(nn.sub(1, x), nn.add(1, x)))


@pointwise(aten.hypot.default)
def hypot(x: Value, y: Value) -> Value:
    larger = nn.stop_gradient(nn.binary("max", nn.unary("abs", x), nn.unary("abs", y)))
    is_ordinary = nn.binary("and", nn.compare("gt", larger, 0), nn.compare("lt", larger, math.inf))
    scale = nn.select(is_ordinary, larger, 1)
    x, y = nn.div(x, scale), nn.div(y, scale)
    return nn.mul(nn.sqrt(nn.add(nn.mul(x, x), nn.mul(y, y))), scale)


@pointwise(aten.sinh.default)
def sinh(x: Value) -> Value:
    """As `2 sinh(x/2) cosh(x/2)`."""
    up, down = nn.expm1(nn.mul(x, 0.5)), nn.expm1(nn.mul(x, -0.5))
    return nn.mul(nn.mul(nn.sub(up, down), 0.5), nn.add(nn.add(up, down), 2))


@pointwise(aten.cosh.default)
def cosh(x: Value) -> Value:
    roots = (nn.exp(nn.mul(x, half)) for half in (0.5, -0.5))
    return nn.add(*(nn.mul(nn.mul(root, 0.5), root) for root in roots))


@pointwise(aten.atanh.default)
def atanh(x: Value) -> Value:
    return nn.mul(nn.sub(nn.log1p(x), nn.log1p(nn.neg(x))), 0.5)


@pointwise(aten.asinh.default)
def asinh(x: Value) -> Value:
    """The sign is a factor, since `abs` has no gradient at zero."""
    sign = nn.select(nn.compare("lt", x, 0), nn.full((), -1, x.dtype), 1)
    size = nn.mul(x, sign)
    small = _unless_huge(size)
    square = nn.mul(small, small)
    curve = nn.log1p(nn.add(small, nn.div(square, nn.add(nn.sqrt(nn.add(square, 1)), 1))))
    return nn.mul(_or_logarithm(size, curve), sign)


@pointwise(aten.acosh.default)
def acosh(x: Value) -> Value:
    above = nn.sub(_unless_huge(x), 1)
    return _or_logarithm(x, nn.log1p(nn.add(above, nn.sqrt(nn.mul(above, nn.add(above, 2))))))


# In these two, the branch that is not taken sees a harmless 2, or its gradient could be NaN.


def _unless_huge(x: Value) -> Value:
    return nn.select(nn.compare("gt", x, _HUGE), 2, x)


def _or_logarithm(x: Value, curve: Value) -> Value:
    """`log(2x)` where `x` is huge, and `curve` elsewhere."""
    is_huge = nn.compare("gt", x, _HUGE)
    return nn.select(is_huge, nn.add(nn.log(nn.select(is_huge, x, 2)), math.log(2)), curve)

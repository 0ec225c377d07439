"""The trigonometric and hyperbolic functions. All but `hypot` are ops of `nn`."""

import math
from functools import partial

from distopt.torch.aten.registry import aten, pointwise
from distopt.torch.ir import nn
from distopt.torch.ir.values import Value

for _name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"):
    pointwise(getattr(aten, _name).default)(partial(nn.unary, _name))
pointwise(aten.atan2.default)(partial(nn.binary, "atan2"))


@pointwise(aten.hypot.default)
def hypot(x: Value, y: Value) -> Value:
    """Scales both legs by the larger one, so that their squares do not overflow."""
    larger = nn.stop_gradient(nn.binary("max", nn.unary("abs", x), nn.unary("abs", y)))
    is_ordinary = nn.binary("and", nn.compare("gt", larger, 0), nn.compare("lt", larger, math.inf))
    scale = nn.select(is_ordinary, larger, 1)
    x, y = nn.div(x, scale), nn.div(y, scale)
    return nn.mul(nn.sqrt(nn.add(nn.mul(x, x), nn.mul(y, y))), scale)

"""Activation functions, with PyTorch's gradients at their kinks."""

from distopt.torch.aten.arithmetic import clamp, scaled
from distopt.torch.aten.registry import aten, converts, finish, pointwise, widen, with_dim
from distopt.torch.ir import nn
from distopt.torch.ir.values import Scalar, Type, Value


@pointwise(aten.relu.default)
def relu(x: Value) -> Value:
    return nn.select(nn.compare("le", x, 0), 0, x)


@pointwise(aten.leaky_relu.default)
def leaky_relu(x: Value, slope: Scalar = 0.01) -> Value:
    return nn.select(nn.compare("gt", x, 0), x, nn.mul(x, slope))


@pointwise(aten.hardtanh.default)
def hardtanh(x: Value, low: Scalar = -1, high: Scalar = 1) -> Value:
    return clamp(x, low, high)


@pointwise(aten.hardsigmoid.default)
def hardsigmoid(x: Value) -> Value:
    return nn.div(hardtanh(nn.add(x, 3), 0, 6), 6)


@pointwise(aten.hardswish.default)
def hardswish(x: Value) -> Value:
    return nn.mul(x, hardsigmoid(x))


# In `elu` and `softplus`, the branch that is not taken gets zero as its input, because an overflow
# there would make the gradient NaN.


@pointwise(aten.elu.default)
def elu(x: Value, alpha: Scalar = 1, scale: Scalar = 1, input_scale: Scalar = 1) -> Value:
    is_positive = nn.compare("gt", x, 0)
    curve = nn.expm1(scaled(nn.select(is_positive, 0, x), input_scale))
    return nn.select(is_positive, scaled(x, scale), scaled(curve, alpha * scale))


@pointwise(aten.softplus.default)
def softplus(x: Value, beta: Scalar = 1, threshold: Scalar = 20) -> Value:
    steeper = scaled(x, beta)
    is_linear = nn.compare("gt", steeper, threshold)
    curve = nn.log1p(nn.exp(nn.select(is_linear, 0, steeper)))
    return nn.select(is_linear, x, scaled(curve, 1 / beta))


@pointwise(aten.celu.default)
def celu(x: Value, alpha: Scalar = 1) -> Value:
    return elu(x, alpha, input_scale=1 / alpha)


@pointwise(aten.mish.default)
def mish(x: Value) -> Value:
    return nn.mul(x, nn.unary("tanh", softplus(x)))


@pointwise(aten.silu.default)
def silu(x: Value) -> Value:
    return nn.unary("silu", x)


@pointwise(aten.gelu.default)
def gelu(x: Value, approximate: str = "none") -> Value:
    return nn.unary("gelu", x, tanh=approximate == "tanh")


@converts(aten._softmax.default)
def softmax(out: Type, x: Value, dim: int, half_to_float: bool) -> Value:
    x, dim = with_dim(widen(x), dim)
    return finish(nn.unary("softmax", x, dim=dim, masked=False), out)


@converts(aten._safe_softmax.default)
def masked_softmax(out: Type, x: Value, dim: int, dtype: object = None) -> Value:
    x, dim = with_dim(widen(x, out.dtype), dim)
    return finish(nn.unary("softmax", x, dim=dim, masked=True), out)


@converts(aten._log_softmax.default)
def log_softmax(out: Type, x: Value, dim: int, half_to_float: bool) -> Value:
    return finish(log_probabilities(*with_dim(widen(x), dim)), out)


def log_probabilities(x: Value, dim: int) -> Value:
    normalizer = nn.along("logsumexp", x, dim, normalizer=True)
    return nn.sub(x, nn.restore(normalizer, x.shape, [dim]))

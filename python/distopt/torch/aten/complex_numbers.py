"""Complex tensors, each as a pair of real tensors.

The gradient of a real loss by the two parts is PyTorch's gradient by the complex tensor, so the
pair needs no differentiation of its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map

from distopt.torch.aten.reductions import norm
from distopt.torch.aten.registry import aten
from distopt.torch.graph.gradients import STOP_GRADIENT
from distopt.torch.ir import nn
from distopt.torch.ir.values import Known, Type, Value
from distopt.torch.source.problems import Unsupported

# These ops are linear over the reals in their floats, and so apply to each part alone.
_FOR_EACH_PART = {
    *(aten.alias, aten.clone, aten.copy, aten.view, aten._unsafe_view, aten.unsqueeze),
    *(aten.squeeze, aten.permute, aten.expand, aten.repeat, aten.slice, aten.select, aten.flip),
    *(aten.split_with_sizes, aten.roll, aten.cat, aten.stack, aten.slice_scatter, aten.gather),
    *(aten.select_scatter, aten.index, aten.index_select, aten.where, aten.neg, aten.sum),
    *(aten.mean, aten.cumsum, STOP_GRADIENT.overloadpacket),
}


class Pair(Value):
    def __init__(self, real: Value, imaginary: Value) -> None:
        shape = nn.broadcast_shapes(real.shape, imaginary.shape)
        super().__init__(shape, real.dtype.to_complex())
        self.parts = [nn.expand(real, shape), nn.expand(imaginary, shape)]


def convert(
    op: Any, of_reals: Callable[..., Any] | None, out: Type, *args: Any, **kwargs: Any
) -> Any:
    """Converts an op that takes or gives complex tensors. `of_reals` is its usual converter."""
    packet, dtype = getattr(op, "overloadpacket", None), out.dtype.to_real()
    if packet in _FOR_EACH_PART and of_reals and out.dtype.is_complex:

        def part(number: int, x: Any) -> Any:
            has_parts = isinstance(x, Value) and (x.dtype.is_complex or x.dtype.is_floating_point)
            return _parts(x, dtype)[number] if has_parts else x

        each = (tree_map(partial(part, number), args) for number in range(2))
        return tree_map(Pair, *(of_reals(Type(out.shape, dtype), *x, **kwargs) for x in each))
    if packet is aten._to_copy and dtype.is_floating_point:
        real, imaginary = _parts(args[0], dtype)
        return Pair(real, imaginary) if out.dtype.is_complex else real
    if packet not in _FORMULAS or not dtype.is_floating_point:
        raise Unsupported("on complex numbers")
    return _FORMULAS[packet](dtype, *args, **kwargs)


def _parts(x: Any, dtype: torch.dtype) -> list[Value]:
    parts: list[Any]
    if isinstance(x, Known) and x.dtype.is_complex:
        tensor = x.tensor.resolve_conj()
        parts = [Known(tensor.real), Known(tensor.imag)]
    elif isinstance(x, Pair):
        parts = x.parts
    elif isinstance(x, complex):
        parts = [x.real, x.imag]
    elif isinstance(x, Value) and x.dtype.is_complex:
        # This is the placeholder for the result of a refused op.
        parts = [Value(x.shape, dtype)] * 2
    else:
        parts = [x, nn.full(getattr(x, "shape", ()), 0, dtype)]
    return [nn.convert(part, dtype) for part in parts]


def _is_complex(x: Any) -> bool:
    return isinstance(x, complex) or (isinstance(x, Value) and x.dtype.is_complex)


def _from_last_dim(dtype: torch.dtype, x: Value) -> Value:
    return Pair(*(nn.reshape(nn.window(x, x.rank - 1, i, 1), x.shape[:-1]) for i in range(2)))


def _along_last_dim(dtype: torch.dtype, x: Value) -> Value:
    return nn.concat([nn.reshape(part, (*x.shape, 1)) for part in _parts(x, dtype)], x.rank)


def _polar(dtype: torch.dtype, length: Value, angle: Value) -> Value:
    return Pair(*(nn.mul(length, nn.unary(name, angle)) for name in ("cos", "sin")))


def _conjugate(dtype: torch.dtype, x: Any) -> Value:
    real, imaginary = _parts(x, dtype)
    return Pair(real, nn.neg(imaginary))


def _sum(name: str, dtype: torch.dtype, x: Any, y: Any, alpha: Any = 1) -> Value:
    y = y if alpha == 1 else _product(dtype, y, alpha)
    return Pair(*map(partial(nn.binary, name), _parts(x, dtype), _parts(y, dtype)))


def _product(dtype: torch.dtype, x: Any, y: Any) -> Value:
    x, y = (x, y) if _is_complex(x) else (y, x)
    (a, b), (c, d) = _parts(x, dtype), _parts(y, dtype)
    if not _is_complex(y):
        return Pair(nn.mul(a, c), nn.mul(b, c))
    return Pair(nn.sub(nn.mul(a, c), nn.mul(b, d)), nn.add(nn.mul(a, d), nn.mul(b, c)))


def _quotient(dtype: torch.dtype, x: Any, y: Any) -> Value:
    divisor, imaginary = _parts(y, dtype)
    if _is_complex(y):
        # Dividing by the larger part first keeps the squares from overflowing.
        scale = nn.stop_gradient(nn.binary("max", *(nn.unary("abs", z) for z in _parts(y, dtype))))
        c, d = nn.div(divisor, scale), nn.div(imaginary, scale)
        x = _product(dtype, x, Pair(c, nn.neg(d)))
        divisor = nn.mul(nn.add(nn.mul(c, c), nn.mul(d, d)), scale)
    return Pair(*(nn.div(part, divisor) for part in _parts(x, dtype)))


def _exponential(dtype: torch.dtype, x: Value) -> Value:
    real, imaginary = _parts(x, dtype)
    return _polar(dtype, nn.exp(real), imaginary)


def _length(dtype: torch.dtype, x: Value) -> Value:
    return norm(Type(x.shape, dtype), _along_last_dim(dtype, x), 2, [-1])


_FORMULAS: dict[Any, Callable[..., Value]] = {
    aten.view_as_complex: _from_last_dim,
    aten.view_as_real: _along_last_dim,
    aten.complex: lambda dtype, real, imaginary: Pair(real, imaginary),
    aten.polar: _polar,
    aten._conj: _conjugate,
    aten._conj_physical: _conjugate,
    aten.add: partial(_sum, "add"),
    aten.sub: partial(_sum, "sub"),
    aten.mul: _product,
    aten.div: _quotient,
    aten.exp: _exponential,
    aten.abs: _length,
}

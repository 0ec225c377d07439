"""Comparisons, logical and bitwise ops, and choices between tensors."""

import math
from functools import partial

import torch

from distopt.torch.aten.arithmetic import has_sign
from distopt.torch.aten.registry import aten, converts, widen
from distopt.torch.ir import nn
from distopt.torch.ir.nn import Operand
from distopt.torch.ir.sizes import Formula, example_of
from distopt.torch.ir.values import Scalar, Type, Value


def compare(comparison: str, out: Type, x: Value, y: Operand) -> Value:
    dtype = torch.result_type(_example(x), _example(y))
    operands = [nn.convert(operand, dtype) for operand in (x, y)]
    # As a signed integer, true would be below false.
    if dtype == torch.bool:
        operands = [nn.convert(operand, torch.int8) for operand in operands]
    return nn.compare(comparison, *operands)


def _example(x: Operand) -> torch.Tensor | Scalar:
    if isinstance(x, Value):
        return torch.empty([1] * x.rank, dtype=x.dtype, device="meta")
    return example_of(x) if isinstance(x, Formula) else x


def combine(name: str, out: Type, x: Operand, y: Operand) -> Value:
    """Logical ops are bitwise ops whose result, and so whose operands, are `i1`."""
    return nn.binary(name, nn.convert(x, out.dtype), nn.convert(y, out.dtype))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _packet = getattr(aten, _name)
    converts(_packet.Tensor, _packet.Scalar)(partial(compare, _name))

for _name in ("and", "or", "xor"):
    _bitwise, _logical = getattr(aten, f"bitwise_{_name}"), getattr(aten, f"logical_{_name}")
    _forms = _bitwise.Tensor, _bitwise.Scalar, _bitwise.Scalar_Tensor, _logical.default
    converts(*_forms)(partial(combine, _name))

for _name, _function, _operator in (
    ("shl", aten.bitwise_left_shift, aten.__lshift__),
    ("sar", aten.bitwise_right_shift, aten.__rshift__),
):
    converts(_function.Tensor, _function.Tensor_Scalar, _function.Scalar_Tensor)(
        partial(combine, _name)
    )
    converts(_operator.Tensor, _operator.Scalar)(partial(combine, _name))


@converts(aten.bitwise_not.default, aten.logical_not.default)
def complement(out: Type, x: Value) -> Value:
    return nn.unary("not", nn.convert(x, out.dtype))


@converts(aten.isnan.default)
def isnan(out: Type, x: Value) -> Value:
    return nn.compare("ne", x, x)


@converts(aten.signbit.default)
def signbit(out: Type, x: Value) -> Value:
    return has_sign(widen(x))


@converts(aten.isinf.default)
def isinf(out: Type, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return nn.full(out.shape, False, torch.bool)
    return nn.compare("eq", nn.unary("abs", x), math.inf)


@converts(aten.where.self)
def where(out: Type, condition: Value, x: Value, y: Value) -> Value:
    return nn.select(condition, nn.convert(x, out.dtype), nn.convert(y, out.dtype))

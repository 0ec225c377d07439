"""Scaled dot-product attention. The compiler finds the structure of its mask."""

import math

import torch

from distopt.torch.aten.registry import aten, converts
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import Size
from distopt.torch.ir.values import Attribute, Op, Type, Value


@converts(aten.scaled_dot_product_attention.default)
def attention(
    out: Type,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    leading = out.shape[:-2]
    if enable_gqa:
        key, value = _repeat_heads(key, leading[-1]), _repeat_heads(value, leading[-1])
    operands = [
        nn.expand(nn.convert(x, out.dtype), leading + x.shape[-2:]) for x in (query, key, value)
    ]
    if mask is not None:
        mask = nn.expand(mask, (*leading, query.shape[-2], key.shape[-2]))
        operands.append(mask if mask.dtype == torch.bool else nn.convert(mask, out.dtype))
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1])
    attributes: dict[str, Attribute] = {"scale": float(scale), "causal": bool(is_causal)}
    if dropout_p:
        attributes |= {"dropout": float(dropout_p), "stream": None}
    return Op("attention", operands, out.shape, out.dtype, **attributes)


def _repeat_heads(x: Value, heads: Size) -> Value:
    *batch, own, rows, columns = x.shape
    grouped = (*batch, own, heads // own, rows, columns)
    return nn.reshape(nn.restore(x, grouped, [len(batch) + 1]), (*batch, heads, rows, columns))

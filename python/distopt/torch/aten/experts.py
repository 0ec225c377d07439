"""The grouped matmul of a mixture of experts, whose rows are sorted by expert."""

import torch

from distopt.torch.aten.registry import aten, converts
from distopt.torch.ir import nn
from distopt.torch.ir.values import Op, Type, Value
from distopt.torch.source.problems import Unsupported


@converts(aten._grouped_mm.default, "transformers.grouped_mm_fallback.default")
def grouped_matmul(
    out: Type,
    x: Value,
    weights: Value,
    ends: Value | None = None,
    bias: Value | None = None,
    out_dtype: object = None,
) -> Value:
    """`x` is [rows, k], `weights` is [experts, k, n], and an expert's rows stop before its end."""
    if ends is None or bias is not None or (x.rank, weights.rank) != (2, 3):
        raise Unsupported("other than of rows, matrices and offsets")
    operands = [x, weights, nn.convert(ends, torch.int64)]
    product = Op("grouped_matmul", operands, out.shape, x.dtype, spec="pk,*kn->pn")
    return nn.convert(product, out.dtype)

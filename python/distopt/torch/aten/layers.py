"""Embeddings, normalisation and dropout."""

import math

import torch

from distopt.torch.aten.checks import in_range
from distopt.torch.aten.registry import aten, converts, finish, widen
from distopt.torch.ir import nn
from distopt.torch.ir.values import Op, Shape, Type, Value
from distopt.torch.source.problems import Unsupported


@converts(aten.embedding.default)
def embedding(
    out: Type,
    table: Value,
    ids: Value,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    if scale_grad_by_freq or sparse:
        raise Unsupported(f"with {'sparse' if sparse else 'scale_grad_by_freq'}=True")
    ids = in_range(ids, table.shape[0], "an embedding")
    if not table.dtype.is_floating_point:
        raise Unsupported("of a table of integers; index the table instead")
    padding = padding_idx if padding_idx >= 0 else None
    return Op("embedding", [table, ids], out.shape, out.dtype, padding=padding)


@converts(aten.layer_norm.default)
def layer_norm(
    out: Type,
    x: Value,
    normalized_shape: list[int],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    rows = x.shape[: -len(normalized_shape)]
    normalized = _normalize("layer_norm", x, rows, eps)
    return finish(_affine(normalized, weight, bias, len(rows)), out)


@converts(aten.rms_norm.default)
def rms_norm(
    out: Type,
    x: Value,
    normalized_shape: list[int],
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    x, rows = widen(x), x.shape[: -len(normalized_shape)]
    normalized = _normalize("rms_norm", x, rows, torch.finfo(x.dtype).eps if eps is None else eps)
    return finish(_affine(normalized, weight, None, len(rows)), out)


@converts(aten.group_norm.default)
def group_norm(
    out: Type,
    x: Value,
    groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    normalized = _normalize("layer_norm", x, (x.shape[0], groups), eps)
    return finish(_affine(normalized, weight, bias, 1), out)


@converts(aten._native_batch_norm_legit_no_training.default)
def frozen_batch_norm(
    out: Type,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> list[Value | None]:
    x = widen(x)
    centred = _affine(x, None, nn.neg(mean), 1)
    scale = nn.unary("rsqrt", nn.add(nn.convert(variance, x.dtype), eps))
    return [finish(_affine(_affine(centred, scale, None, 1), weight, bias, 1), out), None, None]


def _normalize(name: str, x: Value, rows: Shape, eps: float) -> Value:
    """Normalises each slice of `x`, whose leading dims are reshaped to `rows`."""
    flat = nn.reshape(widen(x), (*rows, math.prod(x.shape) // math.prod(rows)))
    return nn.reshape(nn.unary(name, flat, epsilon=float(eps)), x.shape)


def _affine(x: Value, gain: Value | None, bias: Value | None, first_dim: int) -> Value:
    """The gain and the bias align with the dims of `x` from `first_dim` on."""
    for name, operand in (("mul", gain), ("add", bias)):
        if operand is not None:
            dims = range(first_dim, first_dim + operand.rank)
            x = nn.binary(name, x, nn.spread(nn.convert(operand, x.dtype), x.shape, dims))
    return x


@converts(aten.native_dropout.default)
def dropout(out: Type, x: Value, rate: float, train: bool | None) -> list[Value | None]:
    if rate == 0 or train is False:
        return [x, None]
    return [nn.unary("dropout", x, rate=float(rate), stream=None), None]

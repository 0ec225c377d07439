"""Checks of operands' values, for the cases in which PyTorch's ops raise."""

import torch

from distopt.torch.ir import nn
from distopt.torch.ir.ramps import ramp_of
from distopt.torch.ir.sizes import Size
from distopt.torch.ir.values import Bound, Check, Known, Value
from distopt.torch.source.problems import Unsupported


def checked(value: Value, subject: Value, bound: Bound, message: str) -> Value:
    """Returns `value`, whose users fail the step unless `subject` is within `bound`."""
    subject = nn.convert(subject, torch.int64)
    if not isinstance(subject, Known):
        return Check(value, subject, bound, message)
    for integer in reversed(subject.tensor.unique().tolist()):
        if not bound.lowest <= integer < bound.limit and integer != bound.ignored:
            raise Unsupported(f"where {message.replace('{}', str(integer), 1)}")
    return value


def unless(is_invalid: Value, value: Value, message: str) -> Value:
    """Returns `value`, whose users fail the step if any element of `is_invalid` is true."""
    return checked(value, is_invalid, Bound(1), message)


def in_range(
    index: Value, size: Size, op: str, *, ignored: int | None = None, wraps: bool = False
) -> Value:
    """Returns checked indices for the IR. If `wraps`, a negative index counts from the end."""
    index = nn.convert(index, torch.int64)
    if size == 0 and 0 not in index.shape:
        raise Unsupported("on a dim of size 0")
    message = f"the index {{}} of {op} is outside a dim of size {size}"
    if isinstance(size, int):
        index = checked(index, index, Bound(size, ignored, -size if wraps else 0), message)
    elif (ramp := ramp_of(index)) and ramp.is_within(index.shape, size):
        return index
    else:
        is_valid = nn.binary(
            "and", nn.compare("ge", index, -size if wraps else 0), nn.compare("lt", index, size)
        )
        if ignored is not None:
            is_valid = nn.binary("or", is_valid, nn.compare("eq", index, ignored))
        index = checked(index, nn.select(is_valid, 0, index), Bound(1), message)
        if isinstance(index, Check):
            index.named_size = size
    if not wraps:
        return index
    if isinstance(index, Known) and isinstance(size, int):
        return Known(index.tensor + size * (index.tensor < 0))
    return nn.select(nn.compare("lt", index, 0), nn.add(index, size), index)

"""Finds tensors that have elements in the same memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from distopt.torch.storage.memory import is_placeholder


class _Span(NamedTuple):
    # Each storage on the meta device is an address space of its own.
    space: int
    begin: int
    end: int
    number: int


def sharing_pairs(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    """Their positions, the lower first. No tensor's values are fetched for this."""
    with torch._C.DisableTorchFunction():
        return list(_sharing_pairs(tensors))


def _sharing_pairs(tensors: Sequence[torch.Tensor]) -> Iterator[tuple[int, int]]:
    spans = [_span(x, i) for i, x in enumerate(tensors) if x.numel() and not is_placeholder(x)]
    reaching: list[_Span] = []
    for span in sorted(spans):
        reaching = [each for each in reaching if each.space == span.space and each.end > span.begin]
        for earlier in reaching:
            if _meet(tensors[earlier.number], tensors[span.number], span.begin - earlier.begin):
                yield min(earlier.number, span.number), max(earlier.number, span.number)
        reaching.append(span)


def _span(tensor: torch.Tensor, number: int) -> _Span:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    space, begin = 0, tensor.data_ptr()
    if tensor.is_meta:
        space = tensor.untyped_storage()._cdata
        begin = int(tensor.storage_offset()) * tensor.itemsize
    return _Span(space, begin, begin + (last + 1) * tensor.itemsize, number)


def _meet(earlier: torch.Tensor, later: torch.Tensor, distance: int) -> bool:
    """`later` begins within `earlier`, but may lie between its elements, as columns do."""
    if distance == 0 or earlier.is_contiguous() or earlier.itemsize != later.itemsize:
        return True
    return bool(torch.isin(_offsets(later) + distance // later.itemsize, _offsets(earlier)).any())


def _offsets(tensor: torch.Tensor) -> torch.Tensor:
    offsets = torch.zeros((), dtype=torch.int64, device="cpu")
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = offsets[..., None] + torch.arange(size, device="cpu") * stride
    return offsets

"""Finds tensors that have elements in the same memory.

A sweep over the tensors' address ranges finds the candidates, and their elements' offsets then
decide. The ranges of `x[:, 0]` and `x[:, 1]` overlap, for example, but they share no element.
"""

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
    """Returns the overlapping pairs as indices, the lower first. No tensor's values are fetched."""
    with torch._C.DisableTorchFunction():
        return list(_sharing_pairs(tensors))


def _sharing_pairs(tensors: Sequence[torch.Tensor]) -> Iterator[tuple[int, int]]:
    spans = [_span(x, i) for i, x in enumerate(tensors) if x.numel() and not is_placeholder(x)]
    reaching: list[_Span] = []
    for span in sorted(spans):
        reaching = [each for each in reaching if each.space == span.space and each.end > span.begin]
        for earlier in reaching:
            if _overlap(tensors[earlier.number], tensors[span.number], span.begin - earlier.begin):
                yield min(earlier.number, span.number), max(earlier.number, span.number)
        reaching.append(span)


def _span(tensor: torch.Tensor, number: int) -> _Span:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    space, begin = 0, tensor.data_ptr()
    if tensor.is_meta:
        space = tensor.untyped_storage()._cdata
        begin = int(tensor.storage_offset()) * tensor.itemsize
    return _Span(space, begin, begin + (last + 1) * tensor.itemsize, number)


def _overlap(earlier: torch.Tensor, later: torch.Tensor, distance: int) -> bool:
    """Whether two tensors share an element. `later` begins `distance` bytes into `earlier`."""
    if distance == 0 or earlier.is_contiguous() or earlier.itemsize != later.itemsize:
        return True
    return bool(torch.isin(_offsets(later) + distance // later.itemsize, _offsets(earlier)).any())


def _offsets(tensor: torch.Tensor) -> torch.Tensor:
    offsets = torch.zeros((), dtype=torch.int64, device="cpu")
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        offsets = offsets[..., None] + torch.arange(size, device="cpu") * stride
    return offsets

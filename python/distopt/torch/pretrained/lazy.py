"""Tensors that compute a box of their values when it is read.

An op that only moves elements gives another lazy tensor, which passes a box on to its operands.
So with `w1` and `w3` as lists of 8 experts' matrices in a file,

    torch.cat([torch.stack(w1), torch.stack(w3)], 1).read((range(2, 3), range(16), range(64)))

reads the first 16 rows of `w1[2]` and nothing else. Any other op reads all of its operands.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch.utils._pytree import tree_map_only

from distopt.torch.ranks.boxes import Box, index_of, shape_of, whole, within

Tensor = torch.Tensor
aten = torch.ops.aten


class LazyTensor(Tensor):
    # Returns the values of a box that is not empty, on the CPU.
    read: Callable[[Box], Tensor]

    def __new__(
        cls,
        shape: Sequence[int],
        dtype: torch.dtype,
        read: Callable[[Box], Tensor],
        device: torch.device | str = "cpu",
    ) -> Self:
        tensor = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=torch.device(device))
        tensor.read = read
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if rule := _RULES.get(op):
            return rule(*args, **kwargs)
        args, kwargs = tree_map_only(LazyTensor, values_of, (args, kwargs))
        return op(*args, **kwargs | ({"device": "cpu"} if kwargs.get("device") else {}))

    def with_shape(self, shape: Sequence[int], read: Callable[[Box], Tensor]) -> "LazyTensor":
        return LazyTensor(shape, self.dtype, read, self.device)


def as_lazy(tensor: Tensor) -> LazyTensor:
    if isinstance(tensor, LazyTensor):
        return tensor
    return LazyTensor(tensor.shape, tensor.dtype, lambda box: tensor.detach()[index_of(box)].cpu())


def values_of(tensor: LazyTensor) -> Tensor:
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return tensor.read(whole(tensor.shape)).clone()


def _replaced(items: Sequence[Any], dim: int, *others: Any) -> tuple[Any, ...]:
    dim %= len(items)
    return (*items[:dim], *others, *items[dim + 1 :])


def _copy(x: LazyTensor, dtype: torch.dtype | None = None, **_: Any) -> LazyTensor:
    dtype = dtype or x.dtype
    return LazyTensor(x.shape, dtype, lambda box: x.read(box).to(dtype), x.device)


def _permute(x: LazyTensor, dims: Sequence[int]) -> LazyTensor:
    dims = [dim % x.ndim for dim in dims]

    def read(box: Box) -> Tensor:
        return x.read(tuple(box[dims.index(dim)] for dim in range(x.ndim))).permute(dims)

    return x.with_shape([x.shape[dim] for dim in dims], read)


def _transpose(x: LazyTensor, first: int, second: int) -> LazyTensor:
    return _permute(x, _replaced(_replaced(range(x.ndim), first, second), second, first))


def _slice(
    x: LazyTensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> LazyTensor:
    taken = range(x.shape[dim])[start:end:step]

    def read(box: Box) -> Tensor:
        run = taken[box[dim].start : box[dim].stop]
        covering = x.read(_replaced(box, dim, range(run[0], run[-1] + 1)))
        return covering[_replaced([slice(None)] * x.ndim, dim, slice(None, None, step))]

    return x.with_shape(_replaced(x.shape, dim, len(taken)), read)


def _select(x: LazyTensor, dim: int, index: int) -> LazyTensor:
    index = range(x.shape[dim])[index]
    return _squeeze(_slice(x, dim, index, index + 1), dim)


def _split(x: LazyTensor, size: int, dim: int = 0) -> list[LazyTensor]:
    return [_slice(x, dim, start, start + size) for start in range(0, x.shape[dim], size)]


def _split_with_sizes(x: LazyTensor, sizes: Sequence[int], dim: int = 0) -> list[LazyTensor]:
    if sum(sizes) != x.shape[dim]:
        raise ValueError(f"{x.shape[dim]} elements cannot be split into {list(sizes)}")
    return [_slice(x, dim, *ends) for ends in itertools.pairwise(itertools.accumulate([0, *sizes]))]


def _unbind(x: LazyTensor, dim: int = 0) -> list[LazyTensor]:
    return [_select(x, dim, index) for index in range(x.shape[dim])]


def _squeeze(x: LazyTensor, dim: int) -> LazyTensor:
    return _view(x, _replaced(x.shape, dim) if x.shape[dim] == 1 else x.shape)


def _unsqueeze(x: LazyTensor, dim: int) -> LazyTensor:
    dim %= x.ndim + 1
    return _view(x, [*x.shape[:dim], 1, *x.shape[dim:]])


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> LazyTensor:
    parts = list(map(as_lazy, tensors))
    if len({_replaced(part.shape, dim) for part in parts}) > 1:
        raise ValueError(f"the shapes {sorted({(*x.shape,) for x in parts})} cannot be joined")
    dtype = parts[0].dtype
    for part in parts:
        dtype = torch.promote_types(dtype, part.dtype)
    starts = list(itertools.accumulate((part.shape[dim] for part in parts), initial=0))

    def read(box: Box) -> Tensor:
        run, found = box[dim], []
        for i in range(bisect.bisect(starts, run[0]) - 1, bisect.bisect(starts, run[-1])):
            own = range(parts[i].shape[dim])[max(run.start - starts[i], 0) : run.stop - starts[i]]
            found += [parts[i].read(_replaced(box, dim, own)).to(dtype)] if own else []
        return torch.cat(found, dim) if len(found) > 1 else found[0]

    return LazyTensor(_replaced(parts[0].shape, dim, starts[-1]), dtype, read, parts[0].device)


def _stack(tensors: Sequence[Tensor], dim: int = 0) -> LazyTensor:
    return _cat([_unsqueeze(as_lazy(tensor), dim) for tensor in tensors], dim)


def _view(x: LazyTensor, sizes: Sequence[int]) -> LazyTensor:
    """Reads the smallest box that covers the wanted one in the first dim of each group of dims."""
    known = math.prod(size for size in sizes if size >= 0)
    shape = [size if size >= 0 else x.numel() // known for size in sizes]
    if math.prod(shape) != x.numel():
        raise ValueError(f"the shape {list(x.shape)} cannot be viewed as {list(sizes)}")

    def read(box: Box) -> Tensor:
        source, covered = list(whole(x.shape)), list(whole(shape))
        counts, places = [], []
        for old, new in _groups(x.shape, shape):
            old_row, new_row = (
                math.prod(s[d] for d in g[1:]) for s, g in ((x.shape, old), (shape, new))
            )
            run = covered[new[0]] = box[new[0]]
            start, stop = run.start * new_row, run.stop * new_row
            rows = source[old[0]] = range(start // old_row, -(-stop // old_row))
            counts.append(len(rows) * old_row)
            places.append(slice(start - rows.start * old_row, stop - rows.start * old_row))
        values = x.read(tuple(source)).reshape(counts)[tuple(places)]
        return values.reshape(shape_of(tuple(covered)))[within(box, tuple(covered))]

    return x.with_shape(shape, read)


def _groups(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """Pairs the runs of dims that hold the same elements in two shapes, without dims of size 1.

    For [6, 1, 4] and [2, 3, 4], those are the dims [0] with [0, 1], and [2] with [2].
    """
    befores = [[math.prod(shape[:dim]) for dim in range(len(shape) + 1)] for shape in (old, new)]

    def dims_between(side: int, low: int, high: int) -> list[int]:
        steps = enumerate(itertools.pairwise(befores[side]))
        return [dim for dim, (before, after) in steps if low <= before < after <= high]

    borders = itertools.pairwise(sorted({*befores[0]} & {*befores[1]}))
    return [(dims_between(0, *ends), dims_between(1, *ends)) for ends in borders]


_RULES: dict[Any, Callable[..., Any]] = {
    aten._to_copy.default: _copy,
    aten.alias.default: _copy,
    aten.cat.default: _cat,
    aten.clone.default: _copy,
    aten.detach.default: _copy,
    aten.permute.default: _permute,
    aten.select.int: _select,
    aten.slice.Tensor: _slice,
    aten.split.Tensor: _split,
    aten.split_with_sizes.default: _split_with_sizes,
    aten.squeeze.dim: _squeeze,
    aten.stack.default: _stack,
    aten.transpose.int: _transpose,
    aten.unbind.int: _unbind,
    aten.unsqueeze.default: _unsqueeze,
    aten.view.default: _view,
}

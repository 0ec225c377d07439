"""Builds `nn` ops. The dialect needs explicit shapes and types, which these functions supply."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from distopt.torch.ir.sizes import (
    Formula,
    Size,
    is_static,
    number,
    numbers,
)
from distopt.torch.ir.values import (
    Attribute,
    Comparison,
    Dense,
    Known,
    Op,
    Reduction,
    Scalar,
    ScatterKind,
    Shape,
    Value,
)

Operand = Value | Scalar | Formula


def full(shape: Sequence[Size], value: Scalar | Formula, dtype: torch.dtype) -> Value:
    if isinstance(value, Formula):
        return expand(convert(Op("named_size", [], (), torch.int64, size=value), dtype), shape)
    return expand(Known(scalar(value, dtype)), shape)


def scalar(value: Scalar, dtype: torch.dtype) -> torch.Tensor:
    exact = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else torch.int64)
    return exact.to(dtype)


def convert(x: Operand, dtype: torch.dtype) -> Value:
    if not isinstance(x, Value):
        return full((), x, dtype)
    if x.dtype == dtype:
        return x
    if isinstance(x, Known):
        return Known(x.tensor.to(dtype))
    return Op("convert", [x], x.shape, dtype)


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    if x.shape == tuple(shape):
        return x
    if math.prod(x.shape) != math.prod(shape):
        # PyTorch lets some ops pass on sizes that are equal only in the example.
        raise ValueError(f"a tensor of shape {x.shape} cannot take the shape {tuple(shape)}")
    if isinstance(x, Known):
        return Known(x.tensor.reshape(numbers(shape)))
    if isinstance(x, Op) and x.name == "reshape":
        return reshape(x.operands[0], shape)
    return Op("reshape", [x], tuple(shape), x.dtype)


def transpose(x: Value, permutation: Sequence[int]) -> Value:
    if list(permutation) == list(range(x.rank)):
        return x
    if isinstance(x, Known):
        return Known(x.tensor.permute(tuple(permutation)))
    shape = [x.shape[dim] for dim in permutation]
    return Op("transpose", [x], shape, x.dtype, permutation=list(permutation))


def move_last(x: Value, dim: int) -> Value:
    return transpose(x, [*(other for other in range(x.rank) if other != dim), dim])


def spread(x: Value, shape: Sequence[Size], dims: Iterable[int]) -> Value:
    """Broadcasts so that dim `i` becomes dim `dims[i]`; dims of size 1 stretch."""
    kept = [dim for dim, size in zip(dims, x.shape, strict=True) if size == shape[dim]]
    if all(size == 1 or dim in kept for dim, size in enumerate(shape)):
        return reshape(x, shape)
    if isinstance(x, Known) and not is_static(shape) and x.tensor.numel() == 1:
        return Op("constant", [], shape, x.dtype, value=Dense(x.tensor.reshape(()), ()))
    if isinstance(x, Known) and is_static(shape):
        aligned = [size if dim in kept else 1 for dim, size in enumerate(shape)]
        return Known(x.tensor.reshape(numbers(aligned)).expand(numbers(shape)))
    squeezed = reshape(x, [shape[dim] for dim in kept])
    return Op("broadcast", [squeezed], tuple(shape), x.dtype, dims=kept)


def expand(x: Value, shape: Sequence[Size]) -> Value:
    """Broadcasts as PyTorch does, with the last dims aligned."""
    return spread(x, shape, range(len(shape) - x.rank, len(shape)))


def restore(x: Value, shape: Shape, reduced: Sequence[int]) -> Value:
    """Broadcasts a result of `reduce` back to the shape of its input."""
    return spread(x, shape, (dim for dim in range(len(shape)) if dim not in reduced))


def window(x: Value, dim: int, start: Size, size: Size, step: int = 1) -> Value:
    """Slices `size` elements along one dim."""
    if (start, size, step) == (0, x.shape[dim], 1):
        return x
    shape, starts, steps = list(x.shape), list[Size]([0] * x.rank), [1] * x.rank
    shape[dim], starts[dim], steps[dim] = size, start, step
    if size == 0:
        return full(shape, 0, x.dtype)
    return Op("slice", [x], shape, x.dtype, starts=starts, steps=steps)


def pad(x: Value, shape: Shape, starts: Sequence[Size], steps: list[int], value: Scalar) -> Value:
    if x.shape == shape:
        return x
    element = scalar(value, x.dtype)
    return Op("pad", [x], shape, x.dtype, starts=list(starts), steps=steps, value=element)


@dataclass(frozen=True)
class Slide:
    """Along one dim, a window's taps lie at `start + position * step + tap * spacing`."""

    positions: Size
    taps: int
    start: int = 0
    step: int = 1
    spacing: int = 1

    def places(self) -> torch.Tensor:
        """Returns the index of each [position, tap]."""
        firsts = self.start + self.step * torch.arange(number(self.positions))
        return firsts[:, None] + self.spacing * torch.arange(self.taps)

    def tiles(self, size: Size) -> bool:
        """Whether the windows take each element of the dim once, in order."""
        return torch.equal(self.places().flatten(), torch.arange(number(size)))


def windows(x: Value, slides: Sequence[Slide], outside: Scalar = 0) -> Value:
    """Slides along the last dims, which become positions. A dim of taps follows for each."""
    first = x.rank - len(slides)
    if all(map(Slide.tiles, slides, x.shape[first:])):
        sizes = [size for slide in slides for size in (slide.positions, slide.taps)]
        tiled = reshape(x, [*x.shape[:first], *sizes])
        pairs = range(first, tiled.rank)
        return transpose(tiled, [*range(first), *pairs[::2], *pairs[1::2]])
    return Op(
        "windows",
        [x],
        [*x.shape[:first], *(s.positions for s in slides), *(s.taps for s in slides)],
        x.dtype,
        dims=list(range(first, x.rank)),
        starts=[slide.start for slide in slides],
        steps=[slide.step for slide in slides],
        spacings=[slide.spacing for slide in slides],
        value=scalar(outside, x.dtype),
    )


def flatten(x: Value, first: int = 0) -> Value:
    """Merges the dims from `first` on into one dim."""
    return reshape(x, [*x.shape[:first], math.prod(x.shape[first:])])


def positions(size: Size) -> Value:
    if isinstance(size, Formula):
        return Op("iota", [], (size,), torch.int64, dim=0)
    return Known(torch.arange(number(size)))


def concat(inputs: Sequence[Value], dim: int) -> Value:
    pieces = [x for x in inputs if x.shape[dim]]
    if len(pieces) == 1:
        return pieces[0]
    shape = list(pieces[0].shape)
    shape[dim] = sum(piece.shape[dim] for piece in pieces)
    return Op("concat", pieces, shape, pieces[0].dtype, dim=dim)


def reduce(reduction: str, x: Value, dims: Iterable[int]) -> Value:
    reduced = sorted(dims)
    if not reduced:
        return x
    shape = [size for dim, size in enumerate(x.shape) if dim not in reduced]
    return Op("reduce", [x], shape, x.dtype, reduction=Reduction(reduction), dims=reduced)


def scatter(kind: str, spec: str, table: Value, updates: Value, indices: Sequence[Value]) -> Value:
    operands = [table, updates, *indices]
    return Op("scatter", operands, table.shape, table.dtype, kind=ScatterKind(kind), spec=spec)


def along(
    name: str, x: Value, dim: int, dtype: torch.dtype | None = None, **attributes: Attribute
) -> Value:
    """An op that removes one dim."""
    return Op(
        name, [x], x.shape[:dim] + x.shape[dim + 1 :], dtype or x.dtype, dim=dim, **attributes
    )


def unary(name: str, x: Value, **attributes: Attribute) -> Value:
    """An op that keeps its operand's type."""
    return Op(name, [x], x.shape, x.dtype, **attributes)


def binary(name: str, lhs: Operand, rhs: Operand) -> Value:
    operands = _align(lhs, rhs)
    return Op(name, operands, operands[0].shape, operands[0].dtype)


def compare(comparison: str, lhs: Operand, rhs: Operand) -> Value:
    operands = _align(lhs, rhs)
    return Op("compare", operands, operands[0].shape, torch.bool, comparison=Comparison(comparison))


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    choices = _align(if_true, if_false, shape=condition.shape)
    shape = choices[0].shape
    return Op("select", [expand(condition, shape), *choices], shape, choices[0].dtype)


def stop_gradient(x: Value) -> Value:
    return unary("stop_gradient", x) if x.reaches_parameter else x


def broadcast_shapes(*shapes: Shape) -> Shape:
    aligned = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(_broadcast_size(*set(sizes) - {1}) for sizes in aligned)[::-1]


def _broadcast_size(size: Size = 1) -> Size:
    """It is an error if the sizes other than 1 are not all the same."""
    return size


def _align(*operands: Operand, shape: Shape = ()) -> list[Value]:
    """Broadcasts operands to one shape. A scalar takes the element type that the tensors share."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    (dtype,) = {tensor.dtype for tensor in tensors}
    common = broadcast_shapes(shape, *(tensor.shape for tensor in tensors))
    return [expand(convert(operand, dtype), common) for operand in operands]


add = partial(binary, "add")
sub = partial(binary, "sub")
mul = partial(binary, "mul")
div = partial(binary, "div")
neg = partial(unary, "neg")
exp = partial(unary, "exp")
expm1 = partial(unary, "expm1")
log = partial(unary, "log")
log1p = partial(unary, "log1p")
sqrt = partial(unary, "sqrt")
total = partial(reduce, "sum")

"""Convolutions, as a matmul of the input's windows and the kernel."""

from collections.abc import Sequence

from distopt.torch.aten.indexing import add_at
from distopt.torch.aten.products import contract
from distopt.torch.aten.registry import aten, converts, with_dim
from distopt.torch.ir import nn
from distopt.torch.ir.values import Known, Shape, Type, Value


def slides(
    positions: Sequence[int],
    taps: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
) -> list[nn.Slide]:
    """As in PyTorch, a list of one number stands for all dims."""

    def on(dim: int, numbers: Sequence[int]) -> int:
        return numbers[dim % len(numbers)]

    return [
        nn.Slide(count, on(dim, taps), -on(dim, padding), on(dim, strides), on(dim, dilations))
        for dim, count in enumerate(positions)
    ]


@converts(aten.convolution.default)
def convolution(
    out: Type,
    x: Value,
    kernel: Value,
    bias: Value | None,
    strides: list[int],
    padding: list[int],
    dilations: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Value:
    """The letters are batch, group, input and output channels; then positions and taps."""
    sizes = (x if transposed else out).shape[2:]
    along = slides(sizes, kernel.shape[2:], strides, padding, dilations)
    at, taps, g = "PQR"[: len(sizes)], "xyz"[: len(sizes)], "g" * (groups > 1)
    x, kernel = _grouped(x, 1, groups), _grouped(kernel, 0, groups)
    if transposed:
        parts = contract((x, f"b{g}i{at}"), (kernel, f"{g}io{taps}"), f"b{g}o{at}{taps}")
        result = _overlapped(parts, along, out.shape[2:])
    else:
        windows = nn.windows(x, along)
        result = contract((windows, f"b{g}i{at}{taps}"), (kernel, f"{g}oi{taps}"), f"b{g}o{at}")
    result = nn.reshape(result, out.shape)
    return result if bias is None else nn.add(result, nn.spread(bias, out.shape, [1]))


def _grouped(x: Value, dim: int, groups: int) -> Value:
    if groups == 1:
        return x
    return nn.reshape(x, [*x.shape[:dim], groups, x.shape[dim] // groups, *x.shape[dim + 1 :]])


def _overlapped(windows: Value, along: list[nn.Slide], sizes: Shape) -> Value:
    """The transpose of `nn.windows`: adds each tap to its place."""
    first = windows.rank - 2 * len(along)
    places = [
        nn.spread(Known(slide.places()), windows.shape[first:], [dim, len(along) + dim])
        for dim, slide in enumerate(along)
    ]
    return add_at((*windows.shape[:first], *sizes), [*[None] * first, *places], windows)


@converts(aten.unfold.default)
def unfold(out: Type, x: Value, dim: int, size: int, step: int) -> Value:
    x, dim = with_dim(x, dim)
    slide = nn.Slide((x.shape[dim] - size) // step + 1, size, step=step)
    windows = nn.windows(nn.move_last(x, dim), [slide])
    order = [*range(dim), x.rank - 1, *range(dim, x.rank - 1), x.rank]
    return nn.reshape(nn.transpose(windows, order), out.shape)

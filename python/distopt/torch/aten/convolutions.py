"""Convolutions, and `unfold`, which gives the windows that a convolution multiplies."""

from collections.abc import Sequence

from distopt.torch.aten.registry import aten, converts, with_dim
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import Size, numbers
from distopt.torch.ir.values import Op, Type, Value


def slides(
    positions: Sequence[Size],
    taps: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
) -> list[nn.Slide]:
    """Returns a slide for each dim. As in PyTorch, a list of one number stands for all dims."""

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
    """The result's type accounts for `output_padding`, and for the padding at the far ends."""
    positions = (x if transposed else out).shape[2:]
    along = slides(positions, numbers(kernel.shape[2:]), strides, padding, dilations)
    spatial = "dhw"[-len(along) :]
    result = Op(
        "convolution",
        [x, kernel],
        out.shape,
        x.dtype,
        spec=f"nc{spatial},{'co' if transposed else 'oc'}{spatial}->no{spatial}",
        starts=[slide.start for slide in along],
        steps=[slide.step for slide in along],
        spacings=[slide.spacing for slide in along],
        dilations=[1] * len(along),
        feature_groups=groups,
        transposed=transposed,
    )
    return result if bias is None else nn.add(result, nn.spread(bias, out.shape, [1]))


@converts(aten.unfold.default)
def unfold(out: Type, x: Value, dim: int, size: int, step: int) -> Value:
    x, dim = with_dim(x, dim)
    slide = nn.Slide((x.shape[dim] - size) // step + 1, size, step=step)
    windows = nn.windows(nn.move_last(x, dim), [slide])
    order = [*range(dim), x.rank - 1, *range(dim, x.rank - 1), x.rank]
    return nn.reshape(nn.transpose(windows, order), out.shape)

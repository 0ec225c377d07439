"""Convolutions, pooling and resampling."""

import pytest
import torch
from torch.nn import functional as fn

from expressions import assert_matches_pytorch, cases, normal

LINE, IMAGE, VOLUME = normal(2, 4, 9), normal(2, 4, 7, 6), normal(1, 2, 4, 5, 4)


def small(*shape):
    return normal(*shape) / 4


@cases(
    conv1d=(lambda x, w, b: fn.conv1d(x, w, b, 2, 1, 2), LINE, small(3, 4, 3), normal(3)),
    conv2d=(
        lambda x, w: (fn.conv2d(x, w, None, (2, 1), (0, 2)), fn.conv2d(x, w, padding="same")),
        IMAGE,
        small(3, 4, 3, 3),
    ),
    conv3d=(fn.conv3d, VOLUME, small(3, 2, 2, 3, 1)),
    grouped=(lambda x, w: fn.conv2d(x, w, groups=2), IMAGE, small(6, 2, 2, 3)),
    depthwise=(lambda x, w: fn.conv1d(x, w, padding=3, groups=4), LINE, small(4, 1, 4)),
    transposed=(
        lambda x, w, b: fn.conv_transpose2d(x, w, b, 2, 1, (1, 0), 2, (1, 2)),
        IMAGE,
        small(4, 3, 3, 2),
        normal(6),
    ),
    unfold=(
        lambda x: (x.unfold(2, 3, 2), fn.fold(fn.unfold(x, 2, padding=1), (7, 6), 2, padding=1)),
        IMAGE,
    ),
)
def test_convolutions(case):
    assert_matches_pytorch(*case)


@cases(
    average=(
        lambda x: (
            fn.avg_pool2d(x, 2),
            fn.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            fn.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            fn.avg_pool2d(x, (2, 3), divisor_override=5),
        ),
        IMAGE,
    ),
    largest=(
        lambda x: (
            *fn.max_pool2d(x, 3, 2, 1, return_indices=True),
            fn.max_pool2d(x, 2, dilation=2, ceil_mode=True),
        ),
        IMAGE,
    ),
    undone=(lambda x: fn.max_unpool2d(*fn.max_pool2d(x, 3, 1, return_indices=True), 3, 1), IMAGE),
    ties=(lambda x: fn.max_pool2d(x.relu() + 0 * x, 2), IMAGE),
    adaptive=(
        lambda x: (
            fn.adaptive_avg_pool2d(x, (3, 4)),
            fn.adaptive_avg_pool2d(x, (7, 2)),
            *fn.adaptive_max_pool2d(x, (4, 5), return_indices=True),
        ),
        IMAGE,
    ),
    lines=(lambda x: (fn.avg_pool1d(x, 2), fn.max_pool1d(x, 3), fn.lp_pool1d(x, 2, 2)), LINE),
    volumes=(
        lambda x: (fn.avg_pool3d(x, 2), fn.max_pool3d(x, 2, 1), fn.adaptive_avg_pool3d(x, 3)),
        VOLUME,
    ),
)
def test_pooling(case):
    assert_matches_pytorch(*case)


@cases(
    interpolate=(
        lambda x: [
            fn.interpolate(x, (9, 4), mode=mode) for mode in ("nearest", "bilinear", "bicubic")
        ],
        IMAGE,
    ),
    grid=(lambda x, at: fn.grid_sample(x, at, align_corners=False), IMAGE, small(2, 3, 3, 2)),
    shuffle=(lambda x: fn.pixel_shuffle(x, 2), IMAGE),
    edges=(
        lambda x: [fn.pad(x, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular")],
        IMAGE,
    ),
)
def test_resampling(case):
    assert_matches_pytorch(*case)


@pytest.mark.parametrize("style", ["colwise", "rowwise"])
def test_a_convolution_takes_a_style(style):
    styles = {"parallelize_plan": {"x1": style}}
    assert_matches_pytorch(
        lambda x, w: torch.tanh(fn.conv2d(x, w, padding=1)),
        IMAGE,
        small(6, 4, 3, 3),
        mesh={"mp": 2},
        mp_config=styles,
    )

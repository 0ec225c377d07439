"""Arithmetic, logic and activations."""

import math

import pytest
import torch
from torch.nn import functional as fn

from expressions import assert_matches_pytorch, cases, integers, normal

pytestmark = pytest.mark.quick

X, ROW, POSITIVE = normal(3, 5), normal(5), normal(3, 5).abs() + 0.5
# Every point at which one of the functions has a kink or a step.
KINKS = torch.tensor([-3.5, -3, -2.5, -1.5, -1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2.5, 3, 6, 7])
INTEGERS = torch.tensor([-7, -6, -1, 0, 1, 5, 6, 7])
DIVISORS = torch.tensor([[-3], [2], [3]])


@cases(
    signs=(lambda x: (-x, x.abs(), x.sign()), KINKS),
    exponentials=(lambda x: (x.exp(), x.exp2(), x.expm1(), x.sinh(), x.cosh(), x.tanh()), X),
    logarithms=(lambda x: (x.log(), x.log2(), x.log10(), x.log1p()), POSITIVE),
    near_zero=(lambda x: ((x * 1e-7).log1p() * 1e7, (x * 1e-7).expm1() * 1e7), X),
    roots=(lambda x: (x.sqrt(), x.rsqrt(), x.reciprocal()), POSITIVE),
    waves=(lambda x: (x.sin(), x.cos(), (x / 4).tan()), X),
    steps=(lambda x: (x.erf(), x.sigmoid()), X),
    rounding=(lambda x: (x.floor(), x.ceil(), x.trunc(), x.round(), x.frac()), KINKS),
    sums=(lambda x, y: (x + y, x - y, 2 - x, x.add(y, alpha=3), x.sub(2, alpha=0.5)), X, ROW),
    products=(lambda x, y: (x * y, x * 1, y / x, x / 3, 3 / x), POSITIVE, ROW),
    stretched=(lambda x, y, z: x * y + z, normal(3, 1, 5), normal(4, 1), normal()),
    fused=(lambda x, y: (x.addcmul(x, y, value=2), x.lerp(y, 0.3), x.square()), X, ROW),
    integral_exponents=(lambda x: [x**n for n in (0, 1, 2, 3.0, 5)], KINKS / 4),
    other_powers=(lambda x: [x**n for n in (-2, -1, -0.5, 0.5, 1.5, 11)], POSITIVE / 2 + 0.25),
    tensor_powers=(lambda x, y: (x**y, 2**y), POSITIVE, ROW),
    integer_powers=(lambda i: (i**2, i**3, (i**11) % 1000), INTEGERS),
    remainders=(lambda x, y: (x % y, x.fmod(y), x % -2, x.fmod(2)), KINKS, DIVISORS + 0.25),
    rounded_quotients=(
        lambda x: [x.div(-0.75, rounding_mode=way) for way in ("floor", "trunc")],
        KINKS,
    ),
    integer_quotients=(
        lambda i, j: (i // j, i % j, i.fmod(j), i.div(j, rounding_mode="trunc"), i / j, 9 % j),
        INTEGERS,
        DIVISORS,
    ),
    quotients_at_the_edges=(
        lambda i, j: [(i // y).nan_to_num(1, 2, 3) for y in (j * 0.0, j * math.inf, 0.0)],
        INTEGERS,
        DIVISORS,
    ),
    clamps_to_nan=(
        lambda i: [(i / 2).clamp(*x).isnan() for x in ((i / i, None), (None, i / i))],
        INTEGERS,
    ),
    before_overflow=(lambda i: ((i * 89.0).cosh() / 1e38, (i * 89.0).sinh() / 1e38), INTEGERS[2:5]),
    extrema_share_ties=(lambda x, y: (x.maximum(y), x.minimum(y)), KINKS, KINKS.abs()),
    clamps=(lambda x: (x.clamp(-1, 3), x.clamp(min=0), x.clamp(max=0.5), x.clamp(3, 1)), KINKS),
    tensor_clamps=(lambda x, y: x.clamp(y, y + 2), KINKS, torch.tensor([[-1.0], [0.5]])),
    equal_limits=(lambda x, y, z: x.clamp(y, z), KINKS, torch.ones(1), torch.ones(1)),
)
def test_arithmetic(case):
    assert_matches_pytorch(*case)


@cases(
    comparisons=(lambda x, y: (x < y, x <= y, x == y, x != y, x >= y, x > 1), KINKS, KINKS.abs()),
    ordered_truths=(lambda i: ((i > 0) > (i > 5), (i > 0) <= (i < 6)), INTEGERS),
    logical=(
        lambda i: (
            i.logical_and(i > 0),
            i.logical_or(i > 0),
            i.logical_xor(i > 0),
            i.logical_not(),
        ),
        INTEGERS,
    ),
    masks=(lambda i: ((i > 0) & (i < 6), (i > 5) | (i < 0), (i > 0) ^ (i > 5), ~(i > 0)), INTEGERS),
    bitwise=(lambda i, j: (i & j, i & 6, i | 4, i ^ j, i ^ 5, ~i), INTEGERS, DIVISORS),
    where=(lambda x, y: (torch.where(x > 0, x, y), torch.where(y > 0, 2, x)), X, ROW),
    masked_fill=(lambda x, i: x.masked_fill(i > 0, -math.inf).exp(), X, integers(0, 2, 5)),
    not_finite=(
        lambda i: ((i / 0).isnan(), (i / 0).isinf(), (i / 0).isfinite(), i.isinf()),
        INTEGERS,
    ),
    nan_to_num=(lambda i: (i / 0).nan_to_num(1, 2, 3), INTEGERS),
    triangles=(lambda x: (x.tril(), x.triu(2), x.tril(-1)), X),
)
def test_logic(case):
    assert_matches_pytorch(*case)


@cases(
    integer_and_float=(lambda i: (i + 0.5, i * 2, i < 0.5, i.sin(), i.clamp(0.5, 5.5)), INTEGERS),
    narrow_and_wide=(lambda i, j: (i + j, i * 50, i == j), INTEGERS.to(torch.int8), DIVISORS.int()),
    truths=(lambda i: ((i > 0) + (i > 5), (i > 0) * (i > 5), (i > 0) + 2, (i > 0) * 0.5), INTEGERS),
    scalar_tensor=(lambda x, y: (x * y, x > y), X, normal(dtype=torch.float64)),
    double=(lambda x, y: (x * y).exp(), X, normal(5, dtype=torch.float64)),
    casts=(lambda x: (x.long(), x.bool(), x.half(), x.bfloat16(), x.double()), KINKS),
    half_rounds_once=(lambda i: (i.half() / 1024) * 1e5, INTEGERS),
    bfloat16=(lambda x: (x * 0.1).tanh(), normal(3, 5, dtype=torch.bfloat16)),
)
def test_type_promotion(case):
    assert_matches_pytorch(*case)


@cases(
    rectifiers=(lambda x: (x.relu(), fn.leaky_relu(x), fn.leaky_relu(x, 0.3), fn.relu6(x)), KINKS),
    hard=(lambda x: (fn.hardtanh(x), fn.hardsigmoid(x), fn.hardswish(x)), KINKS),
    thresholds=(lambda x: (fn.threshold(x, 1, 9), fn.hardshrink(x), fn.softshrink(x)), KINKS),
    exponential=(lambda x: (fn.elu(x), fn.selu(x), fn.celu(x, 2)), KINKS),
    soft=(lambda x: (fn.softplus(x), fn.softplus(x, 2, 5), fn.mish(x), fn.logsigmoid(x)), KINKS),
    far_out=(lambda x: (fn.elu(x), fn.softplus(x), fn.mish(x)), torch.tensor([-200.0, 200])),
    gated=(lambda x: (fn.silu(x), fn.gelu(x), fn.gelu(x, approximate="tanh")), KINKS),
    glu=(fn.glu, normal(3, 6)),
    prelu=(fn.prelu, X, ROW),
    softmax=(lambda x: (x.softmax(0), x.softmax(-1), x[0, 0].softmax(0)), X),
    masked_softmax=(lambda x: torch._safe_softmax(x + torch.ones(3, 5).tril(-1).log(), 1), X),
    log_softmax=(lambda x: (x.log_softmax(0), x.log_softmax(-1)), X),
    in_place=(lambda x: (x * 2).add_(x).mul_(3).relu_(), X),
)
def test_activations(case):
    assert_matches_pytorch(*case)

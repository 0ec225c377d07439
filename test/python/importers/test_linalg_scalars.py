"""The scalar ops in the bodies of `linalg` ops, against PyTorch."""

import math

import pytest
import torch

from linalg_programs import BACKENDS, SHARDINGS, checker, kernel_checker


@pytest.fixture(params=BACKENDS)
def check_kernels(request, tmp_path):
    return kernel_checker(tmp_path, request.param)


def test_comparisons_with_nan(check_kernels):
    values = torch.tensor([1, 2, math.nan, -math.inf])
    x, y = values.repeat(4), values.repeat_interleave(4)
    nan = x.isnan() | y.isnan()
    ordered = {"eq": x == y, "ne": (x != y) & ~nan, "lt": x < y, "le": x <= y}
    ordered |= {"gt": x > y, "ge": x >= y}
    expected = {"ord": ~nan, "uno": nan}
    for name, holds in ordered.items():
        expected |= {f"o{name}": holds, f"u{name}": holds | nan}
    body = "\n".join(f"%{name} = arith.cmpf {name}, %x, %y : !x" for name in expected)
    body += """
      %most = arith.maxnumf %x, %y : !x
      %least = arith.minnumf %x, %y : !x
      %low = arith.constant dense<0.0> : !x
      %high = arith.constant dense<1.5> : !x
      %clamped = math.clampf %x to [%low, %high] : !x
      %nan = math.isnan %x : !x
      %inf = math.isinf %x : !x
      %finite = math.isfinite %x : !x
    """
    expected |= {"most": x.fmax(y), "least": x.fmin(y), "nan": x.isnan(), "inf": x.isinf()}
    check_kernels(body, {"x": x, "y": y}, finite=x.isfinite(), clamped=x.clamp(0, 1.5), **expected)


def test_integers_and_their_casts(check_kernels):
    x = torch.tensor([7, -7, 7, -7, 6, -128], dtype=torch.int8)
    y = torch.tensor([2, 2, -2, -2, -3, -1], dtype=torch.int8)
    body = """
      %floor = arith.floordivsi %x, %y : !x
      %ceil = arith.ceildivsi %x, %y : !x
      %rest = arith.remsi %x, %y : !x
      %most = arith.maxui %x, %y : !x
      %unsigned = arith.extui %x : !x to !unsigned
      %float = arith.uitofp %x : !x to !float
      %odd = arith.trunci %x : !x to !odd
      %mask = arith.extsi %odd : !odd to !mask
      %bit = arith.uitofp %odd : !odd to !bit
    """
    wide, by, odd = x.int(), y.int(), x % 2 == 1
    check_kernels(
        body,
        {"x": x, "y": y},
        floor=(wide // by).to(torch.int8),
        ceil=(-(-wide // by)).to(torch.int8),
        rest=wide.fmod(by).to(torch.int8),
        most=(wide % 256).maximum(by % 256).to(torch.int8),
        unsigned=wide % 256,
        float=(wide % 256).float(),
        odd=odd,
        mask=-odd.int(),
        bit=odd.float(),
    )


def test_a_division_by_zero_does_not_end_the_process(check_kernels):
    x = torch.tensor([7, -7], dtype=torch.int32)
    check_kernels("%r = arith.divsi %x, %y : !x", {"x": x, "y": torch.zeros_like(x)}, r=x)


def test_16_bit_floats_are_rounded_after_each_scalar_op(check_kernels):
    x = torch.tensor([1.0, 3.0], dtype=torch.bfloat16)
    body = """
      %r = linalg.map ins(%x : !x) outs(%x : !x) (%in: bf16, %unused: bf16) {
        %big = arith.constant 256.0 : bf16
        %0 = arith.addf %in, %big : bf16
        %1 = arith.subf %0, %big : bf16
        linalg.yield %1 : bf16
      }
    """
    check_kernels(body, {"x": x}, r=x + 256 - 256)


def test_math_functions(tmp_path):
    x = torch.linspace(0.1, 0.9, 7)
    names = "acos asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor log log10"
    names += " log1p log2 rsqrt sin sinh sqrt tan tanh trunc"
    body = "\n".join(f"%{name} = math.{name} %x : !x" for name in names.split())
    expected = {name: getattr(torch, name)(x) for name in names.split()}
    checker(tmp_path, SHARDINGS["replicated"])(body, {"x": x}, **expected)

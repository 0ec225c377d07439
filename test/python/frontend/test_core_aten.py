"""PyTorch's core operator set, beyond the families that have tests of their own."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as fn
from transformers.integrations import moe  # noqa: F401  It registers an op.

import distopt
from distopt.torch.aten import converter_of, decompositions
from expressions import Expression, assert_matches_pytorch, cases, integers, normal

X, ROWS = normal(4, 5), integers(0, 4, 3, 5)
WITH_ZEROS = X * (integers(0, 5, 4, 5) > 0)
ENDS = torch.tensor([5, 5, 6, 12], dtype=torch.int32)

NEVER_CONVERTED = {
    # PyTorch evaluates these ops, or rewrites them as it exports.
    *("resize_", "sym_numel", "sym_storage_offset"),
    "_native_batch_norm_legit",
    # These ops work on complex numbers, or give shapes that depend on data.
    *("_fft_r2c", "_fft_c2r", "_local_scalar_dense", "nonzero"),
}


def test_every_core_op_is_converted_or_decomposed():
    schemas = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("aten::")]
    packets = ((getattr(torch.ops.aten, s.name[6:], None), s.overload_name) for s in schemas)
    ops = [getattr(packet, name or "default", None) for packet, name in packets if name != "out"]
    core = [op for op in ops if torch.Tag.core in getattr(op, "tags", ())]
    rules = decompositions()
    left = {op.overloadpacket.__name__ for op in core if op not in rules and not converter_of(op)}
    assert len(core) > 150
    assert {name for name in left if not name.endswith("_backward")} == NEVER_CONVERTED


def reduced(x, source, index, **options):
    kinds = ("sum", "mean", "prod", "amax", "amin")
    return [x.scatter_reduce(0, index, source, kind, **options) for kind in kinds]


def bags(table, ids):
    starts = torch.tensor([0, 2, 2, 9])
    modes = ("sum", "mean", "max")
    return [fn.embedding_bag(ids.flatten(), table, starts, mode=mode) for mode in modes]


@cases(
    arcs=(lambda x: [f(x.tanh() * 0.9) for f in (torch.asin, torch.acos, torch.atanh)], X),
    unbounded=(lambda x: (x.atan(), x.asinh(), (x * 1e12).asinh(), (x.abs() + 1.1).acosh()), X),
    two_legs=(lambda x, y: (x.atan2(y), x.hypot(y)), X, normal(5)),
    products=(lambda x: (x.prod(), x.prod(1), x.prod(0, keepdim=True), x.cumprod(1)), WITH_ZEROS),
    distances=(
        lambda x, y: (torch.cdist(x, y, 1), torch.cdist(x, y), fn.pdist(x)),
        X,
        normal(3, 5),
    ),
    scatter_reduce=(reduced, X, normal(3, 5), ROWS),
    without_self=(lambda *all: reduced(*all, include_self=False), X, normal(3, 5), ROWS),
    masked_rows=(lambda x, y: x.masked_scatter(x[..., :1] > 0, y), X, normal(101)),
    masked_scatter=(lambda x, y: x.masked_scatter(x > 0, y), X, normal(20)),
    diagonal_scatter=(lambda x, y: x.diagonal_scatter(y, 2), X, normal(3)),
    as_strided=(lambda x: (x * 2).as_strided((3, 3), (2, 1), 4), X),
    bags=(bags, X, ROWS),
    histogram=(lambda x: (x.detach().histc(4, -1, 1), x), X),
    buckets=(lambda x: (torch.bucketize(x, torch.tensor([-1, 0, 0.5])), x), X),
    statistics=(lambda x: torch.native_layer_norm(x, [5], None, None, 1e-5), X),
    instance_norm=(fn.instance_norm, normal(2, 3, 7)),
    grouped_matmul=(
        torch.ops.transformers.grouped_mm_fallback,
        normal(12, 8),
        normal(4, 8, 3),
        ENDS,
    ),
    grouped_bfloat16=(
        lambda x, w, ends: torch._grouped_mm(x.bfloat16(), w.bfloat16(), ends),
        integers(-2, 3, 12, 8),
        integers(-3, 4, 4, 8, 8),
        ENDS,
    ),
)
def test_values_and_gradients(case):
    assert_matches_pytorch(*case)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (torch.randn_like, 0, 1),
        (lambda x: torch.normal(x.detach() + 2, 3), 2, 3),
        (lambda x: torch.empty_like(x).uniform_(1, 4), 2.5, 3 / math.sqrt(12)),
        (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.5),
        (lambda x: torch.randint(3, 7, x.shape), 4.5, math.sqrt(1.25)),
        (lambda x: torch.randperm(len(x)) / len(x), 0.5, 1 / math.sqrt(12)),
    ],
    ids=["randn", "normal", "uniform", "exponential", "randint", "randperm"],
)
def test_a_distribution(draw, mean, deviation):
    model = Expression(draw, [torch.zeros(20_000)])
    nn.init.zeros_(model.probes[0])
    with distopt.parallelize(model, torch.optim.SGD(model.probes, lr=1), {}, mesh={}) as trainer:
        trainer.step()
        drawn = -trainer.state_dict()["probes.0"]
    assert drawn.mean().item() == pytest.approx(mean, abs=0.04 * deviation)
    assert drawn.std().item() == pytest.approx(deviation, rel=0.04)

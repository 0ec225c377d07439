"""Users' own `torch.library` ops, which the ranks call on their shards."""

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import distopt
from models import Applying, Regression, regression_batches
from reference import assert_trains_like_pytorch, sgd

COLUMN_ROW = {"parallelize_plan": {"layers.0": "colwise", "layers.2": "rowwise"}}
# The shapes on which the ranks have called the ops.
seen = []


@torch.library.custom_op("own::norm", mutates_args=())
def norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, eps: float = 1e-6) -> Tensor:
    """NumPy does the work, so that no tracer can see it."""
    seen.append(tuple(x.shape))
    values = x.detach().numpy()
    scaled = torch.from_numpy(values / np.sqrt(np.mean(values**2, -1, keepdims=True) + eps))
    return scaled * weight + (0 if bias is None else bias)


@torch.library.custom_op("own::norm_backward", mutates_args=())
def norm_backward(gradient: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    scale = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    unit, weighted = x * scale, gradient * weight
    of_x = scale * (weighted - unit * (weighted * unit).mean(-1, keepdim=True))
    return of_x, (gradient * unit).flatten(0, -2).sum(0)


def save_for_norm(ctx, inputs, keyword_only_inputs, output):
    ctx.save_for_backward(inputs[0] * 1, inputs[1])
    ctx.eps = keyword_only_inputs["eps"]


norm.register_fake(lambda x, *_, **__: torch.empty_like(x))
norm_backward.register_fake(lambda _, x, weight, eps: (x.clone(), weight.clone()))
norm.register_autograd(
    lambda ctx, gradient: norm_backward(gradient, *ctx.saved_tensors, ctx.eps),
    setup_context=save_for_norm,
)
distopt.register_rule(norm, "... _, _, _ -> ... _")
distopt.register_rule(torch.ops.own.norm_backward, "... _, ... _, _ -> ... _, _")


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width))

    def forward(self, x):
        return torch.ops.own.norm(x, self.weight, eps=0.01)


def around(layer):
    return Regression(nn.Linear(6, 10), layer, nn.Linear(10, 3))


@pytest.mark.quick
def test_the_ranks_call_an_op_and_its_backward_op_on_their_rows():
    model, batch = around(Norm(10)), regression_batches(rows=8)[0]
    with distopt.parallelize(model, sgd(model), batch, mesh={"dp": 2}, micro_batches=2) as trainer:
        seen.clear()
        trainer.step(**batch)
    assert seen == [(2, 10)] * 4


@pytest.mark.parametrize(
    "plan",
    [
        {"mesh": {"dp": 2, "mp": 2}, "mp_config": COLUMN_ROW, "recompute": "layers.1"},
        {"mesh": {"dp": 3, "pp": 2}, "pp_config": {"split_spec": "layers"}},
    ],
    ids=["tensor", "pipeline"],
)
def test_an_op_trains_like_pytorch_even_where_a_rank_has_no_rows(plan):
    batches = [regression_batches(rows, 1)[0] for rows in (12, 7, 2)]
    assert_trains_like_pytorch(around(Norm(10)), batches, micro_batches=2, **plan)


@torch.library.custom_op("own::to_bytes", mutates_args=())
def to_bytes(parts: list[Tensor], scale: float) -> Tensor:
    return (sum(parts).sigmoid() * scale).to(torch.uint8)


to_bytes.register_fake(lambda parts, scale: torch.empty_like(parts[0], dtype=torch.uint8))


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return to_bytes([x, x.mean(0, keepdim=True)], 255) / 255

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def test_an_op_without_a_rule_is_replicated():
    model = around(Applying(Rounding.apply))
    assert_trains_like_pytorch(model, regression_batches(), mesh={"dp": 2}, micro_batches=2)


def define(name, function, fake=torch.empty_like):
    op = torch.library.custom_op(
        f"own::{name}", function, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    op.register_fake(fake)
    return op


def test_a_wrong_rule_is_found_before_any_step():
    op = define("centred", lambda x: x - x.mean(-1, keepdim=True))
    model = around(Applying(lambda x: x * op(x.detach())))
    distopt.register_rule(op, "b d -> b d")
    with pytest.raises(
        distopt.Error, match=r'(?s)own\.centred with a wrong rule: .*"d".*layers\.1'
    ):
        assert_trains_like_pytorch(model, regression_batches())
    distopt.register_rule(op, "b s _ -> b s _")
    with pytest.raises(distopt.Error, match='a tensor of 2 dims for the "bs_" of its rule'):
        assert_trains_like_pytorch(model, regression_batches())


@pytest.mark.parametrize(
    ("op", "rule", "message"),
    [
        (norm, "a -> a", 'must have 3 entries before "->" and 1 after it'),
        (norm, "a_, _, _ -> b_", 'has "b" in a result, but in no argument'),
        (norm, "aa, _, _ -> a_", "may hold different small letters"),
        (torch.ops.aten.relu, "a -> a", "only a custom op of torch.library takes a rule"),
    ],
)
def test_a_malformed_rule(op, rule, message):
    with pytest.raises(distopt.Error, match=message):
        distopt.register_rule(op, rule)


def test_an_op_without_a_gradient_is_named():
    op = define("plain", torch.clone)
    model = around(Applying(lambda x: op(x)))
    with pytest.raises(distopt.Error, match=r"own::plain.* has no gradient"):
        assert_trains_like_pytorch(model, regression_batches())


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("raising", lambda x: 1 / 0, r"own::raising\(x=_\) has failed: ZeroDivisionError"),
        ("short", lambda x: x[:1].clone(), r"returned torch.float32 \[1, 10\] where its fake"),
    ],
)
def test_a_failure_on_a_rank(name, function, message):
    op, batch = define(name, function), regression_batches()[0]
    model = around(Applying(lambda x: x * op(x.detach())))
    with (
        distopt.parallelize(model, None, batch, mesh={"dp": 2}) as trainer,
        pytest.raises(distopt.Error, match=message),
    ):
        trainer.step(**batch)

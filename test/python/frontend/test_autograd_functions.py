"""A `torch.autograd.Function` keeps its own backward pass."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import Function
from torch.nn import functional as fn

import distopt
from expressions import assert_matches_pytorch, cases, integers, ir_of, normal
from models import Regression, regression_batches
from reference import assert_trains_like_pytorch, sgd, step_in_pytorch

X, Y = normal(4, 6), normal(6)


def function(forward, backward, **others):
    """Returns `apply`, bound before any capture as in a user's module."""
    methods = {"forward": forward, "backward": backward, **others}
    return type("Own", (Function,), {k: staticmethod(v) for k, v in methods.items()}).apply


def saving(context, *tensors, result):
    context.save_for_backward(*tensors)
    return result


rounded = function(lambda ctx, x: x.round(), lambda ctx, g: g)
clipped = function(lambda ctx, x: x, lambda ctx, g: g.clamp(-0.02, 0.02))
by_norm = function(lambda ctx, x: x.clone(), lambda ctx, g: g / (g.norm() + 0.1))
with_penalty = function(lambda ctx, x, loss: x, lambda ctx, g: (g, g.new_ones(())))


class Scaled(Function):
    @staticmethod
    def forward(x, y, factor=3.0):
        return x * y, "text", (x > 0).long(), x + y, x.detach().cos()

    @staticmethod
    def setup_context(context, inputs, outputs):
        x, y, context.factor = inputs
        context.save_for_backward(x, None, y)
        context.mark_non_differentiable(outputs[-1])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, of_product, _text, _signs, of_sum, _cosines):
        x, _, y = context.saved_tensors
        of_x = of_product * y * context.factor + of_sum.tanh()
        return of_x, (of_product * x if context.needs_input_grad[1] else None), None


class Doubled(Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(context, gradient):
        return gradient * 5


class Unfilled(Function):
    @staticmethod
    def forward(context, x):
        context.set_materialize_grads(False)
        return x.sin(), x.cos()

    @staticmethod
    def backward(context, first, second):
        return first * 7 if second is None else first + second


class Linear(Function):
    @staticmethod
    def forward(context, x, weight, bias):
        context.save_for_backward(x, weight)
        return fn.linear(x, weight, bias)

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return gradient @ weight, 2 * gradient.T @ x, gradient.sum(0)


def written_through_a_view(x):
    y = x * 3
    Doubled.apply(y[1:])
    return y


picked = function(
    lambda ctx, x, i: saving(ctx, i, result=x[i]),
    lambda ctx, g: (g.new_zeros(4, 6).index_add_(0, ctx.saved_tensors[0] + 1, g), None),
)
nested = function(lambda ctx, x: rounded(x) * x, lambda ctx, g: clipped(g).mul_(3))
blocked = function(lambda ctx, x, y: x * y, lambda ctx, g: (g, None))
never = function(lambda ctx, x: x.exp(), Function.backward)


@cases(
    straight_through=(lambda x: rounded(x * 3) * x, X),
    not_linear=(lambda x: (clipped(x) * x, by_norm(x)), X),
    setup_context=(lambda x, y: [z for z in Scaled.apply(x, y) if torch.is_tensor(z)], X, Y),
    unused_output=(lambda x, y: Scaled.apply(x, y.detach(), factor=0.5)[0], X, Y),
    in_place=(lambda x: (Doubled.apply(x + 1), written_through_a_view(x)), X),
    unfilled=(lambda x: (Unfilled.apply(x)[0], *Unfilled.apply(x)), X),
    random=(
        function(lambda ctx, x: x + 1, lambda ctx, g: g * torch.rand_like(g).add(2).floor()),
        X,
    ),
    indices=(picked, X, integers(0, 3, 5)),
    nested=(lambda x: nested(nested(x)), X),
    none=(lambda x, y: blocked(x, with_penalty(y, y.square().sum())), X, Y),
    not_reached=(lambda x: never(x).detach() * x + torch.no_grad()(never)(x), X),
)
def test_gradients(case):
    assert_matches_pytorch(*case)


class Layer(nn.Linear):
    def forward(self, x):
        x = with_penalty(x, x.square().mean())
        return clipped(Linear.apply(x, self.weight, self.bias)).tanh()


class Quantised(nn.Linear):
    def forward(self, x):
        return fn.linear(x, rounded(self.weight * 8) / 8, self.bias)


def network():
    return Regression(Layer(6, 8), Quantised(8, 8), Layer(8, 3))


STAGES = {"split_spec": {"layers.1": "beginning"}}
STYLES = {"parallelize_plan": {"layers.0": "colwise", "layers.1": "rowwise"}}


@pytest.mark.parametrize(
    "plan",
    [
        {"mesh": {"dp": 2, "mp": 2}, "dp_config": {"sharding_level": 3}, "recompute": "layers.*"},
        {"mesh": {"pp": 2, "mp": 2}, "micro_batches": 3, "mp_config": STYLES}
        | {"pp_config": STAGES | {"schedule": "zbh1"}},
    ],
    ids=["sharded", "pipelined"],
)
def test_under_a_plan(plan):
    assert_trains_like_pytorch(network(), regression_batches(), **plan)


def test_a_backward_pass_does_not_see_the_loss_scale():
    model, batch = Regression(Layer(6, 3)), regression_batches()[0]
    twin = copy.deepcopy(model)
    step_in_pytorch(twin, sgd(twin), batch)
    plan = {"mesh": {"dp": 2}, "precision": "f16", "loss_scale": 1024}
    with distopt.parallelize(model, sgd(model), batch, **plan) as trainer:
        trainer.step(**batch)
        assert trainer.evaluate(**batch) == pytest.approx(twin(**batch).item(), rel=1e-2)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=1e-4)


class Applied(nn.Linear):
    def __init__(self, to_weight=lambda x: x, to_output=lambda x: x):
        super().__init__(6, 3)
        self.to_weight, self.to_output = to_weight, to_output

    def forward(self, x):
        return self.to_output(fn.linear(x, self.to_weight(self.weight), self.bias))


@pytest.mark.parametrize(
    "place", [{"to_weight": clipped}, {"to_output": by_norm}], ids=["weight", "rows"]
)
def test_a_function_of_the_whole_batchs_gradient(place):
    model, batches = Regression(Applied(**place)), regression_batches()
    assert_trains_like_pytorch(model, batches, mesh={"dp": 2})
    assert_trains_like_pytorch(model, batches, micro_batches=2)


def test_micro_batches_cannot_give_a_layer_the_norm_of_all_rows():
    model = Regression(nn.Linear(6, 6), nn.Tanh(), Applied(to_output=by_norm), nn.Linear(3, 3))
    with pytest.raises(distopt.Error, match="needs the global batch"):
        distopt.estimate(model, sgd(model), regression_batches()[0], mesh={}, micro_batches=2)


def test_a_parameter_that_gets_none_does_not_decay():
    model = Regression(Applied(to_weight=function(lambda ctx, w: w + 1, lambda ctx, g: None)))
    assert_trains_like_pytorch(
        model, regression_batches(), lambda m: torch.optim.SGD(m.parameters(), 0.1, weight_decay=1)
    )


def overwritten_after_saving(x):
    y = x * 2
    result = function(lambda ctx, z: saving(ctx, z, result=z + 1), lambda ctx, g: g)(y)
    return result + y.add_(1)


def with_a_later_tensor(x):
    later = []
    y = function(lambda ctx, z: z + 1, lambda ctx, g: g * later[0])(x)
    later.append(y.sin())
    return y


def printing(context, gradient):
    print(gradient.sum())
    return gradient


REFUSED = {
    "returns 2 gradients for 1 arguments": function(lambda ctx, x: x + 1, lambda ctx, g: (g, g)),
    r"no gradient of the shape \[4, 6\]": function(lambda ctx, x: x + 1, lambda ctx, g: g.T),
    "a saved tensor that was written in place": overwritten_after_saving,
    "reads a tensor of a later op": with_a_later_tensor,
    "aten.lgamma": function(lambda ctx, x: x + 1, lambda ctx, g: g.lgamma()),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_refused(message, tmp_path):
    with pytest.raises(distopt.Error, match=rf"{message}.*\n.* at test_autograd_functions.py"):
        ir_of(REFUSED[message], X, folder=tmp_path)


def test_a_gradient_cannot_leave_its_backward_pass():
    model = Regression(Applied(to_output=function(lambda ctx, x: x + 1, printing)))
    with pytest.raises(distopt.Error, match="stores, prints or checks a gradient"):
        distopt.parallelize(model, sgd(model), regression_batches()[0], mesh={})

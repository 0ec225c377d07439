"""What a model says about its own gradients."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import distopt
from expressions import assert_matches_pytorch, cases, exported, ir_of, normal
from models import Regression, regression_batches

pytestmark = pytest.mark.quick

X = normal(3, 4)


def scaled_without_gradient(x):
    with torch.no_grad():
        scale = x.abs().mean().add_(1)
    return x * scale


def passed_through(x):
    y = x * 2
    with torch.no_grad():
        scale = y.float().contiguous().mean()
    return y * scale


def nested(x):
    with torch.no_grad():
        outer = x.sin()
        with torch.enable_grad():
            inner = x.cos() * outer
    return inner * outer


def written_after_its_last_use(x):
    y = x * 2
    mean = y.detach().mean()
    y += x
    return y * mean


def with_autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        product = x.detach() @ x.detach().T
    return product * x[:, :3]


def written_without_gradient(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(min=0)
    return y


def written_through_detach(x):
    y = x * 2
    y.detach()[0].zero_()
    return y


@cases(
    detach=lambda x: x * x.detach(),
    detach_in_place=lambda x: x * x.sin().detach_(),
    data=lambda x: x * x.data,
    straight_through=lambda x: x + (x.round() - x).detach(),
    no_grad=scaled_without_gradient,
    decorated=lambda x: x * torch.no_grad()(torch.sin)(x),
    passed_through=passed_through,
    nested=nested,
    written_after_its_last_use=written_after_its_last_use,
    written_without_gradient=written_without_gradient,
    written_through_detach=written_through_detach,
    linspace=lambda x: x * torch.linspace(x[0, 0], x[0, 1], 4),
    checkpoint=lambda x: checkpoint(torch.sin, x, use_reentrant=False),
    autocast=with_autocast,
)
def test_gradient(case):
    assert_matches_pytorch(case, X)


class Teacher(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection = nn.Linear(6, 3)

    @torch.no_grad()
    def forward(self, x):
        return self.projection(x)


def test_ops_without_a_gradient_keep_their_modules(tmp_path):
    text = exported(Regression(Teacher()), regression_batches()[0], tmp_path)
    assert '{nn.module = "layers.0.projection"}' in text


def test_the_callers_grad_mode_means_nothing(tmp_path):
    with torch.no_grad():
        quiet = ir_of(scaled_without_gradient, X, folder=tmp_path)
    assert quiet == ir_of(scaled_without_gradient, X, folder=tmp_path)


def test_a_modules_backward_hook_is_refused(tmp_path):
    model = Regression()
    model.layers[1].register_full_backward_hook(lambda module, inputs, outputs: outputs)
    with pytest.raises(distopt.Error, match=r'backward hook\n.* "layers.1"'):
        exported(model, regression_batches()[0], tmp_path)


def hooked(x):
    y = x * 2
    y.register_hook(torch.neg)
    return y


def given_a_gradient_through_detach(x):
    y = x * 2
    alias = y.detach()
    alias += x
    return alias * y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (hooked, "a hook on a tensor's gradient"),
        (lambda x: x + torch.inference_mode()(torch.sin)(x), "torch.inference_mode"),
        (given_a_gradient_through_detach, "memory that a detached tensor shares"),
    ],
    ids=["hook", "inference_mode", "detached_write"],
)
def test_what_would_change_a_gradient_unseen_is_refused(function, message, tmp_path):
    with pytest.raises(distopt.Error, match=message):
        ir_of(function, X, folder=tmp_path)

"""PyTorch's global switches and modes are followed from step to step, or refused."""

import contextlib
from unittest import mock

import pytest
import torch
from torch.distributions import Distribution, Normal
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import distopt
from models import Regression, regression_batches
from reference import sgd, snapshot

pytestmark = pytest.mark.quick


class Scaled(Regression):
    def __init__(self, is_doubled):
        super().__init__()
        self.is_doubled = is_doubled

    def forward(self, x, y):
        return super().forward(x, y) * (2 if self.is_doubled() else 1)


class HalvesLinearLayers(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        return result / 2 if func is functional.linear else result


class PassesOn(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **kwargs or {})


@contextlib.contextmanager
def switched(write, value, usual):
    write(value)
    try:
        yield
    finally:
        write(usual)


SWITCHES = {
    "function_mode": (HalvesLinearLayers, lambda: False),
    "deterministic": (
        lambda: switched(torch.use_deterministic_algorithms, True, False),
        torch.are_deterministic_algorithms_enabled,
    ),
    "autocast_type": (
        lambda: switched(lambda x: torch.set_autocast_dtype("cpu", x), torch.half, torch.bfloat16),
        lambda: torch.get_autocast_dtype("cpu") == torch.half,
    ),
    "attention_kernel": (
        lambda: sdpa_kernel(SDPBackend.MATH),
        torch.backends.cuda.flash_sdp_enabled,
    ),
}


@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_holds_while_it_is_on(name):
    switch, is_doubled = SWITCHES[name]
    model, batch, losses = Scaled(is_doubled), regression_batches()[0], set()
    with switch():
        trainer = distopt.parallelize(model, None, batch, mesh={"dp": 2})
    with trainer:
        for context in contextlib.nullcontext(), switch():
            with context:
                losses.add(expected := model(**batch).item())
                assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
    assert len(losses) == 2


def test_checks_of_distributions_that_are_switched_on_later():
    class Likelihood(Regression):
        def forward(self, x, y):
            return -Normal(self.layers(x), 1.0).log_prob(y).mean()

    model, batch = Likelihood(), regression_batches()[0]
    with mock.patch.object(Distribution, "_validate_args", False):
        trainer = distopt.parallelize(model, sgd(model), batch, mesh={})
    with (
        trainer,
        mock.patch.object(Distribution, "_validate_args", True),
        pytest.raises(distopt.Error, match="its distribution constraint"),
    ):
        trainer.step(**batch | {"x": batch["x"] * torch.nan})


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        (torch.no_grad, "no_grad"),
        (torch.inference_mode, "no_grad"),
        (lambda: torch.autograd.set_detect_anomaly(True), "anomaly detection"),
        (PassesOn, "dispatch mode PassesOn"),
    ],
)
def test_a_mode_in_which_a_step_cannot_run(mode, cause):
    model, batch = Regression(), regression_batches()[0]
    first = snapshot(model)
    with distopt.parallelize(model, sgd(model), batch, mesh={}) as trainer:
        with mode(), pytest.raises(distopt.Error, match=cause):
            trainer.step(**batch)
        torch.testing.assert_close(model.state_dict(), first, rtol=0, atol=0)
        expected = model(**batch).item()
        assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)

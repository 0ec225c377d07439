"""A model's own checks of its data, which become checks that each step makes."""

import copy
import math

import pytest
import torch

import distopt
from models import Regression, regression_batches
from reference import assert_same_training, sgd, snapshot, step_in_pytorch

# The checks are compiled from text, since pytest rewrites the `assert` statements of a test.
CHECKS = {
    "assert": 'assert (x < 9).all(), f"too large: {x.max()}"',
    "assert not": "assert not (x > 9).any()",
    "raise": 'if x.max() > 9:\n        print(x.max().item())\n        raise ValueError("large")',
    "either": "if x.isnan().any() or (x > 9).any():\n        raise ValueError",
    "return": "if (x < 9).all():\n        return\n    raise ValueError",
    "item": "assert x.max().item() < 9",
    "truth of an item": "if (x > 9).any().item(): raise ValueError",
    "finite": "if not math.isfinite((9 - x).log().sum().item()): raise ValueError",
    "close": "assert torch.allclose(x, x.clamp(max=9))",
    "equal": "assert x.equal(x.clamp(max=9))",
    "in eager mode": "assert torch.compiler.is_compiling() or (x < 9).all()",
}


def checked_model(statement):
    names = {"torch": torch, "math": math}
    exec(compile(f"def check(_, x):\n    x = x[0]\n    {statement}", "checks.py", "exec"), names)
    model = Regression()
    model.layers.register_forward_pre_hook(names["check"])
    return model


@pytest.mark.parametrize("statement", CHECKS.values(), ids=CHECKS)
def test_a_step_fails_where_pytorch_raises_and_changes_nothing(statement):
    model, batch = checked_model(statement), regression_batches()[0]
    twin, start = copy.deepcopy(model), snapshot(model)
    wrong = batch | {"x": batch["x"].index_fill(0, torch.tensor(5), 10)}
    with pytest.raises((AssertionError, ValueError)):
        twin(**wrong)
    with distopt.parallelize(model, sgd(model), batch, mesh={"dp": 2}) as trainer:
        with pytest.raises(distopt.Error, match=r"own check(.|\n)*checks\.py:3"):
            trainer.step(**wrong)
        trainer.step(**batch)
    step_in_pytorch(twin, sgd(twin), batch)
    assert_same_training(model.state_dict(), twin.state_dict(), start)


def test_a_branch_that_goes_on_is_refused():
    model = checked_model("if x.max() > 9:\n        return x / 9")
    with pytest.raises(distopt.Error, match="control flow"):
        distopt.estimate(model, None, regression_batches()[0], mesh={})


def test_what_a_failing_forward_pass_has_printed_is_shown(capsys):
    model = checked_model("print(list(x.shape))\n    x.view(7)")
    with pytest.raises(distopt.Error, match="fails while it is captured"):
        distopt.estimate(model, None, regression_batches()[0], mesh={})
    assert capsys.readouterr().out == f"{list(regression_batches()[0]['x'].shape)}\n"

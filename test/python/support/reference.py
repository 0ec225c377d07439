"""Trains a model with distopt and with PyTorch on one device, and compares the two."""

import copy

import pytest
import torch

import distopt


def loss_of(model, batch):
    output = model(**batch)
    return getattr(output, "loss", output)


def sgd(model):
    """Unlike Adam, SGD shows a gradient that is off by a factor."""
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def adamw(model):
    """The large epsilon keeps rounding noise in a zero gradient from becoming an update."""
    return torch.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-3)


def snapshot(model):
    """Training changes the tensors of a `state_dict` that was taken before it."""
    return copy.deepcopy(model.state_dict())


def step_in_pytorch(model, optimizer, batch, clip_grad_norm=None):
    optimizer.zero_grad()
    loss = loss_of(model, batch)
    loss.backward()
    if clip_grad_norm:
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip_grad_norm)
    optimizer.step()
    return loss.item()


def assert_same_training(actual, expected, start, tolerance=1e-3):
    """Errors are measured against each tensor's update, which is far smaller than the tensor."""
    assert actual.keys() == expected.keys()
    updates = {name: _largest(expected[name].double() - start[name].double()) for name in start}
    for name, update in updates.items():
        rounding = 1e-6 * _largest(expected[name].double())
        bound = tolerance * (update + 0.01 * max(updates.values())) + rounding
        torch.testing.assert_close(
            actual[name], expected[name], rtol=0, atol=bound, msg=lambda m, n=name: f"{n}: {m}"
        )


def _largest(tensor):
    return tensor.abs().max().item() if tensor.numel() else 0.0


def assert_trains_like_pytorch(model, batches, make_optimizer=sgd, **plan):
    """Returns the report. The model is left as it was."""
    start, model, twin = model.state_dict(), copy.deepcopy(model), copy.deepcopy(model)
    twin_optimizer = make_optimizer(twin)
    plan.setdefault("mesh", {})
    with distopt.parallelize(model, make_optimizer(model), batches[0], **plan) as trainer:
        for batch in batches:
            expected = step_in_pytorch(twin, twin_optimizer, batch, plan.get("clip_grad_norm"))
            assert trainer.step(**batch) == pytest.approx(expected, rel=1e-5)
        assert_same_training(trainer.state_dict(), twin.state_dict(), start)
        return trainer.report

"""Compares a meta model's initial values with the tensors of the same model on the CPU."""

import math
from functools import partial

import pytest
import torch

from distopt.torch.meta import UnknownInitialValues, find_initial_values

on_meta = partial(torch.device, "meta")


def tensors_of(model):
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers()])


def assert_initialised_like(model, real, initial_values):
    """Constants must be equal, and draws must agree within five standard errors."""
    expected = tensors_of(real)
    for name, tensor in tensors_of(model).items():
        initial, want = initial_values.get(tensor), expected[name].detach()
        if isinstance(initial, torch.Tensor):
            torch.testing.assert_close(initial, want, msg=name)
        elif initial is not None:
            original = tensor if initial.original is None else initial.original
            twins = [x for key, x in tensors_of(model).items() if expected[key].equal(want)]
            assert original is twins[0] or not initial.deviation, name
            means = initial.patched(torch.full(want.shape, float(initial.mean)))
            is_drawn = initial.patched(torch.full(want.shape, math.nan)).isnan()
            errors = want.float() - means
            assert not errors[~is_drawn].any(), name
            noise = 5 * initial.deviation / math.sqrt(is_drawn.sum()) + 1e-7
            assert abs(errors[is_drawn].mean()) <= noise, name
            assert abs(errors[is_drawn].square().mean().sqrt() - initial.deviation) <= noise, name


def check(build, context=on_meta, finish=lambda model: model):
    torch.manual_seed(0)
    real = finish(build())
    with context():
        model = build()
    model = finish(model)
    initial_values = find_initial_values(model)
    assert initial_values.keys() == {
        tensor for tensor in tensors_of(model).values() if tensor.is_meta
    }
    assert_initialised_like(model, real, initial_values)


def check_refused(model, name):
    with pytest.raises(UnknownInitialValues, match="has an initialisation that") as refusal:
        find_initial_values(model)
    unknown, initial_values = set(refusal.value.unknown), refusal.value.initial_values
    assert tensors_of(model)[name] in unknown
    assert f'"{name}"' in str(refusal.value) or len(unknown) > 8
    assert unknown == {t for t in tensors_of(model).values() if t.is_meta} - initial_values.keys()


def changed(change):
    def finish(model):
        change(model)
        return model

    return finish

"""Compares the starts of a meta model with the tensors of the same model on the CPU."""

import math
from functools import partial

import pytest
import torch

from distopt.torch.meta import UnknownStarts, find_starts

on_meta = partial(torch.device, "meta")


def tensors_of(model):
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers()])


def assert_starts_like(model, real, starts):
    """Constants must be equal, and draws must agree within five standard errors."""
    expected = tensors_of(real)
    for name, tensor in tensors_of(model).items():
        start, want = starts.get(tensor), expected[name].detach()
        if isinstance(start, torch.Tensor):
            torch.testing.assert_close(start, want, msg=name)
        elif start is not None:
            original = tensor if start.original is None else start.original
            twins = [x for key, x in tensors_of(model).items() if expected[key].equal(want)]
            assert original is twins[0] or not start.deviation, name
            means = start.patched(torch.full(want.shape, float(start.mean)))
            is_drawn = start.patched(torch.full(want.shape, math.nan)).isnan()
            errors = want.float() - means
            assert not errors[~is_drawn].any(), name
            noise = 5 * start.deviation / math.sqrt(is_drawn.sum()) + 1e-7
            assert abs(errors[is_drawn].mean()) <= noise, name
            assert abs(errors[is_drawn].square().mean().sqrt() - start.deviation) <= noise, name


def check(build, context=on_meta, finish=lambda model: model):
    torch.manual_seed(0)
    real = finish(build())
    with context():
        model = build()
    model = finish(model)
    starts = find_starts(model)
    assert starts.keys() == {tensor for tensor in tensors_of(model).values() if tensor.is_meta}
    assert_starts_like(model, real, starts)


def check_refused(model, name):
    with pytest.raises(UnknownStarts, match="has an initialisation that") as refusal:
        find_starts(model)
    unknown, starts = set(refusal.value.unknown), refusal.value.starts
    assert tensors_of(model)[name] in unknown
    assert f'"{name}"' in str(refusal.value) or len(unknown) > 8
    assert unknown == {t for t in tensors_of(model).values() if t.is_meta} - starts.keys()


def changed(change):
    def finish(model):
        change(model)
        return model

    return finish

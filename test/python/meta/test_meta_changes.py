"""A meta model that is changed after its constructor starts as it would on the CPU."""

import copy
from functools import partial

import accelerate
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from distopt.torch.meta import find_initial_values, meta
from meta_checks import changed, check, check_refused, on_meta
from meta_models import (
    MODELS,
    small_llama,
    with_lora,
)


def wrap_a_layer(model):
    model.model.layers[0] = checkpoint_wrapper(model.model.layers[0])
    return model


class Adapted(nn.Module):
    def __init__(self, base, rank):
        super().__init__()
        self.base = base
        self.up = nn.Parameter(torch.zeros(base.out_features, rank))


def adapt_by_hand(model):
    for block in model.model.layers:
        for name, layer in list(block.mlp.named_children())[:2]:
            setattr(block.mlp, name, Adapted(layer, 4))
    return model


def replace_the_head(model):
    model.lm_head = nn.Linear(model.lm_head.in_features, 40, device=model.device)
    return model


def add_a_head(model):
    model.value = nn.Linear(32, 40, device=model.device)
    return model


def resize(model):
    model.resize_token_embeddings(200, mean_resizing=False)
    return model


@pytest.mark.parametrize(
    "change", [wrap_a_layer, adapt_by_hand, replace_the_head, add_a_head, resize]
)
def test_a_change_of_structure(change):
    check(small_llama, finish=change)


def replace_the_head_by_its_like(model):
    model.lm_head = nn.Linear(*reversed(model.lm_head.weight.shape), bias=False)


def set_the_head(model):
    model.set_output_embeddings(nn.Linear(*reversed(model.lm_head.weight.shape), bias=False))


def replace_a_parameter(model):
    model.lm_head.weight = nn.Parameter(torch.empty(model.lm_head.weight.shape).normal_())


def borrow_a_parameter(model):
    table = nn.Embedding(*model.lm_head.weight.shape)
    model.lm_head.weight = table.weight


def assign_data(model):
    model.lm_head.weight.data = torch.ones(model.lm_head.weight.shape)


def write_through_an_alias(model):
    values = model.lm_head.weight.data
    values[:] = 1


def write_in_a_loop(model):
    for name, parameter in model.named_parameters():
        if "head" in name:
            parameter.data *= 2


CHANGES = [
    replace_the_head_by_its_like,
    set_the_head,
    replace_a_parameter,
    borrow_a_parameter,
    assign_data,
    lambda model: model.get_parameter("lm_head.weight").data.add_(1),
    write_through_an_alias,
    write_in_a_loop,
    lambda model: model.lm_head.weight.data.zero_(),
    lambda model: nn.init.zeros_(model.lm_head.weight),
    lambda model: nn.init.ones_(model.lm_head.weight.data),
    lambda model: nn.init.trunc_normal_(model.lm_head.weight, std=0.1),
    lambda model: model.lm_head.apply(lambda layer: layer.weight.data.fill_(2)),
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("context", [on_meta, meta])
def test_a_change_in_the_block(change, context):
    check(lambda: changed(change)(small_llama()), context)


@pytest.mark.parametrize("change", CHANGES[5:])
@pytest.mark.parametrize("context", [on_meta, meta, accelerate.init_empty_weights])
def test_a_write_after_the_block(change, context):
    check(small_llama, context, changed(change))


def test_a_write_after_a_first_look():
    with on_meta():
        model = nn.Linear(8, 8)
    assert find_initial_values(model)[model.weight].deviation > 0
    model.weight.data.zero_()
    assert find_initial_values(model)[model.weight].deviation == 0


def test_a_change_to_an_adapter():
    def draw(model):
        model.model.model.layers[0].self_attn.q_proj.lora_B["default"].weight.data.normal_()

    check(lambda: with_lora(small_llama()), finish=changed(draw))


@pytest.mark.parametrize("size", [20, 200])
def test_a_resized_table_keeps_its_padding_row(size):
    def finish(model):
        model.resize_token_embeddings(size, mean_resizing=False)

    check(partial(small_llama, pad_token_id=3), finish=changed(finish))


def test_a_model_that_was_moved_is_refused():
    check_refused(small_llama().to("meta"), "model.norm.weight")
    check_refused(nn.Linear(8, 8).to("meta"), "weight")


@pytest.mark.parametrize("model", ["layers", "llama"])
def test_a_copy(model):
    check(MODELS[model], finish=copy.deepcopy)


def test_a_given_table():
    check(lambda: nn.Embedding.from_pretrained(torch.empty(4, 4).fill_(3)))


def test_a_change_before_cloning():
    def build():
        layer = nn.TransformerEncoderLayer(16, 2, batch_first=True)
        nn.init.zeros_(layer.linear2.weight)
        return nn.TransformerEncoder(layer, 2)

    check(build)

"""A model on the meta device starts as the same model does on the CPU, or is refused."""

import copy
import math
import random
import threading
from dataclasses import dataclass
from functools import partial

import accelerate
import peft
import pytest
import torch
import transformers
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from distopt.frontend.meta import UnknownStarts, find_starts, meta
from models import llama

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


@dataclass
class Config:
    width: int = 32
    depth: int = 2


class Norm(nn.Module):
    def __init__(self, width, bias):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = Norm(width, bias=True)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.register_buffer("mask", torch.tril(torch.ones(8, 8)).view(1, 8, 8))


class Gpt(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        blocks = nn.ModuleList([Block(config.width) for _ in range(config.depth)])
        self.body = nn.ModuleDict({"table": nn.Embedding(50, config.width), "blocks": blocks})
        self.head = nn.Linear(config.width, 50, bias=False)
        self.body.table.weight = self.head.weight
        self.apply(self._init_weights)
        for name, parameter in self.named_parameters():
            if name.endswith("down.weight"):
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * config.depth))
        print("parameters:", sum(parameter.numel() for parameter in self.parameters()))

    def _init_weights(self, module):
        if isinstance(module, nn.Linear | nn.Embedding):
            module.weight.data.normal_(std=0.02)
        if isinstance(module, nn.Linear) and module.bias is not None:
            module.bias.data.zero_()


class Forgetful(nn.Module):
    """It keeps none of its arguments."""

    def __init__(self, width, length, depth, scaled=True, tied=True):
        super().__init__()
        self.position = nn.Parameter(torch.randn(1, length, width) * 0.02)
        self.query = nn.Parameter(width**-0.5 * torch.randn(length, width))
        self.token = nn.Parameter(torch.zeros(length * depth, width))
        self.temperature = nn.Parameter(torch.tensor(2.5))
        self.blocks = nn.ModuleList()
        for _ in range(depth):
            self.blocks.append(Block(width))
        if scaled:
            self.scale = nn.Parameter(torch.full((width,), 0.1))
        self.table, self.head = nn.Embedding(50, width), nn.Linear(width, 50)
        if tied:
            self.head.weight = self.table.weight
        waves = torch.zeros(length, width)
        waves[:, ::2] = torch.arange(length)[:, None].sin()
        self.register_buffer("waves", waves)
        nn.init.trunc_normal_(self.token, std=0.1)
        for block in self.blocks:
            block.down.weight.data.zero_()
            nn.init.constant_(block.up.bias, 0.5)


class ZeroLinear(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.weight.data.zero_()


class Parts(nn.Module):
    def __init__(self, buffers=None, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)


class Residual(nn.Module):
    def __init__(self, depths, norm=None, zero_last=False):
        super().__init__()
        norm = norm or nn.BatchNorm2d
        self.channels = 8
        self.stage = self._stage(depths[0], norm)
        self._add_gate(depths[1])
        self.reset_parameters()
        if zero_last:
            nn.init.zeros_(self.stage[-1].weight)

    def _stage(self, depth, norm):
        layers = [nn.Conv2d(self.channels, self.channels, 3) for _ in range(depth)]
        return nn.Sequential(*layers, norm(self.channels))

    def _add_gate(self, size):
        self.gate = nn.Parameter(torch.empty(size))

    def reset_parameters(self):
        self.gate.data.fill_(3)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")


class Stack(nn.Module):
    def __init__(self, layer, depth):
        super().__init__()
        self.layers = nn.ModuleList(copy.deepcopy(layer) for _ in range(depth))


class Scorer(transformers.LlamaForCausalLM):
    def __init__(self, config, classes):
        super().__init__(config)
        self.score = nn.Linear(config.hidden_size, classes)
        self.post_init()
        self.lm_head.weight.data.mul_(3)


def pytorchs_layers():
    recurrent = nn.LSTM(8, 16), nn.MultiheadAttention(16, 2), nn.Embedding(9, 8, padding_idx=2)
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.PReLU(), *recurrent)


def bert():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    return transformers.BertForMaskedLM(config)


def small_llama(**changes):
    return llama(num_hidden_layers=1, **changes)


MODELS = {
    "layers": pytorchs_layers,
    "transformer": lambda: nn.Transformer(16, 2, 2, 2, 32, batch_first=True),
    "encoder": lambda: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(16, 2, batch_first=True), 2
    ),
    "gpt": lambda: Gpt(Config()),
    "forgetful": lambda: Forgetful(32, 8, 2),
    "forgetful_untied": lambda: Forgetful(32, 8, 2, scaled=False, tied=False),
    "parts": lambda: Parts(first=nn.Linear(8, 8), second=Block(8)),
    "residual": lambda: Residual([2, 4]),
    "subclass": lambda: ZeroLinear(8, 8),
    "clones": lambda: Stack(nn.Linear(16, 16), 2),
    "llama": partial(small_llama, tie_word_embeddings=True, pad_token_id=3),
    "llama_subclass": lambda: Scorer(small_llama().config, 20),
    "bert": bert,
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("context", [on_meta, meta])
def test_a_model_starts_as_its_constructor_says(model, context):
    check(MODELS[model], context)


@pytest.mark.parametrize("model", ["layers", "transformer", "gpt", "llama", "bert"])
def test_empty_weights(model):
    check(MODELS[model], accelerate.init_empty_weights)


@pytest.mark.parametrize("model", ["layers", "gpt", "llama"])
def test_a_cast_keeps_the_start(model):
    check(MODELS[model], finish=lambda model: model.double())


def with_lora(model, **options):
    config = peft.LoraConfig(r=8, target_modules=["q_proj", "embed_tokens"], **options)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("method", [True, False, "gaussian"])
def test_lora(method):
    adapt = partial(with_lora, init_lora_weights=method, modules_to_save=["lm_head"])
    check(small_llama, finish=adapt)
    check(lambda: adapt(small_llama()))


def test_lora_on_a_model_whose_constructor_sets_all_layers():
    config = peft.LoraConfig(r=8, target_modules=["down"])
    for name in "gpt", "forgetful":
        check(MODELS[name], finish=lambda model: peft.inject_adapter_in_model(config, model))


def test_another_kind_of_adapter():
    config = peft.LoHaConfig(target_modules=["q_proj"])
    check(small_llama, finish=lambda model: peft.get_peft_model(model, config))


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


def changed(change):
    def finish(model):
        change(model)
        return model

    return finish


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
    assert find_starts(model)[model.weight].deviation > 0
    model.weight.data.zero_()
    assert find_starts(model)[model.weight].deviation == 0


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


class Unkept(nn.Module):
    def __init__(self, deviation=0.02, zeroed=False):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(8) * deviation)
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.first.weight.data.normal_(std=deviation)
        if zeroed:
            nn.init.zeros_(self.second.weight)


@pytest.mark.parametrize("context", [on_meta, meta, accelerate.init_empty_weights])
def test_arguments_that_are_not_kept(context):
    check(partial(Unkept, 0.5, zeroed=True), context)


class Distilled(nn.Module):
    def __init__(self):
        super().__init__()
        self.student = nn.Linear(8, 8)
        self.opposite = nn.Parameter(-self.student.bias.detach())
        self.transposed = nn.Parameter(self.student.weight.detach().T.contiguous())
        self.rotation = nn.Linear(8, 8)
        nn.init.orthogonal_(self.rotation.weight)
        self.left, self.right = (nn.Parameter(half.clone()) for half in torch.randn(2, 8))
        self.guarded = nn.Linear(8, 8)
        if not self.guarded.weight.is_meta:
            nn.init.ones_(self.guarded.weight)

    def reset_parameters(self):
        nn.init.ones_(self.rotation.bias)


@pytest.mark.parametrize(
    "name", ["student.bias", "student.weight", "rotation.weight", "right", "guarded.weight"]
)
@pytest.mark.parametrize("context", [on_meta, meta])
def test_a_constructor_that_is_refused(name, context):
    with context():
        model = Distilled()
    check_refused(model, name)


def seeded_alike():
    layers = nn.ModuleList()
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        layers.append(nn.Linear(32, 32))
    for _ in range(2):
        with torch.random.fork_rng():
            layers.append(nn.Linear(32, 32))
    layers.extend(nn.Linear(32, 32) for _ in range(2))
    return layers


def with_a_copied_layer():
    model = llama()
    model.model.layers.append(copy.deepcopy(model.model.layers[0]))
    nn.init.zeros_(model.model.layers[-1].mlp.down_proj.weight)
    model.post_init()
    return model


def in_another_default_type():
    torch.set_default_dtype(torch.bfloat16)
    try:
        return Parts({"table": (torch.arange(300) / 7).float().cos()})
    finally:
        torch.set_default_dtype(torch.float32)


def rounded_on_the_way():
    return Parts({"scale": torch.full((4,), 0.1234567).bfloat16().float()})


@pytest.mark.parametrize(
    "build", [seeded_alike, with_a_copied_layer, in_another_default_type, rounded_on_the_way]
)
@pytest.mark.parametrize("context", [on_meta, meta])
def test_what_surrounds_an_op_counts(build, context):
    check(build, context)


@pytest.mark.parametrize("context", [on_meta, meta])
def test_hugging_face_initialises_a_layer_once(context):
    def finish(model):
        nn.init.zeros_(model.lm_head.weight)
        model.init_weights()
        return model

    check(llama, context, finish)


@pytest.mark.parametrize("context", [on_meta, meta])
def test_a_generator_of_the_constructor_is_refused(context):
    with context():
        model = nn.Linear(8, 8)
        nn.init.normal_(model.weight, generator=torch.Generator().manual_seed(0))
    check_refused(model, "weight")


@pytest.mark.parametrize("context", [on_meta, meta])
def test_statistics_that_a_probe_has_changed_are_refused(context):
    with context():
        model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
        model(torch.zeros(2, 8))
    check_refused(model, "1.running_var")


META = torch.device("meta")


class AsksForType(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        if self.weight.device.type != "meta":
            nn.init.zeros_(self.bias)


class ComparesDevices(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        if self.weight.device != META:
            nn.init.zeros_(self.bias)


class AsksFirst(nn.Linear):
    def __init__(self):
        is_real = torch.empty(0).device.type in ("cpu", "cuda")
        super().__init__(8, 8)
        if is_real:
            nn.init.zeros_(self.bias)


class AsksForDefault(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        if torch.get_default_device().type != "meta":
            nn.init.zeros_(self.bias)


@pytest.mark.parametrize("kind", [AsksForType, ComparesDevices, AsksFirst, AsksForDefault])
@pytest.mark.parametrize("context", [on_meta, meta])
def test_a_constructor_that_asks_for_its_device(kind, context):
    if (kind, context) == (AsksForDefault, meta):
        check(kind, context)
    else:
        with context():
            model = nn.Sequential(copy.deepcopy(kind()), nn.Linear(8, 8))
        check_refused(model, "0.bias")


class LeavesItToAReset(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(64, 64))
        if self.weight.device.type != "meta":
            self.reset_parameters()

    def reset_parameters(self):
        nn.init.normal_(self.weight, std=3)


@pytest.mark.parametrize("context", [on_meta, meta])
def test_a_constructor_that_skips_its_reset_on_the_meta_device(context):
    check(LeavesItToAReset, context)


def test_a_copy_of_a_random_tensor_that_stays_real_is_refused():
    with accelerate.init_empty_weights():
        noise = torch.randn(8)
        model = Parts({"noise": noise}, weight=nn.Parameter(noise.clone()))
    check_refused(model, "weight")


@torch.library.custom_op("tests::fill", mutates_args=["tensor"])
def fill(tensor: torch.Tensor) -> None:
    tensor.numpy().fill(1)


@torch.library.custom_op("tests::double", mutates_args=[])
def double(tensor: torch.Tensor) -> torch.Tensor:
    return 2 * tensor


def test_a_custom_op_is_refused():
    double.register_fake(torch.clone)
    model = nn.Linear(8, 8, device="meta")
    fill(model.weight.data)
    model.bias.data = double(model.bias.data)
    check_refused(model, "weight")
    check_refused(model, "bias")


def test_weights_that_are_loaded_onto_the_meta_device_are_refused(tmp_path):
    torch.save(ZeroLinear(8, 8).state_dict(), tmp_path / "weights.pt")
    model = ZeroLinear(8, 8, True, "meta")
    model.load_state_dict(torch.load(tmp_path / "weights.pt", map_location="meta"), assign=True)
    check_refused(model, "weight")


def test_pretrained_weights_that_stay_on_disk_are_not_drawn(tmp_path):
    small_llama().save_pretrained(tmp_path)
    places = {"model": "cpu", "lm_head": "disk"}
    model = transformers.LlamaForCausalLM.from_pretrained(
        tmp_path, device_map=places, offload_folder=tmp_path
    )
    check_refused(model, "lm_head.weight")


def test_a_replay_changes_nothing(capsys):
    shared = nn.Linear(8, 8)

    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            print(random.random())
            self.lock, self.shared, self.own = threading.Lock(), shared, nn.Linear(8, 8)
            nn.init.zeros_(shared.bias)

    with on_meta():
        model = Noisy()
    capsys.readouterr()
    before = random.getstate(), shared.bias._version
    assert find_starts(model).keys() == set(model.own.parameters())
    assert (random.getstate(), shared.bias._version) == before
    assert not capsys.readouterr().out


def test_a_model_that_cannot_be_copied():
    def lock(model):
        model.layers[0].lock = threading.Lock()

    check(lambda: Stack(nn.Linear(16, 16), 2), finish=changed(lock))


def test_buffers_alone():
    real = small_llama()
    model = copy.deepcopy(real).to("meta")
    starts = find_starts(model, needs_parameters=False)
    assert starts.keys() == set(model.buffers())
    assert_starts_like(model, real, starts)

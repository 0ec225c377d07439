"""A model on the meta device starts as the same model does on the CPU, or is refused."""

import copy
import random
import threading
from functools import partial

import accelerate
import peft
import pytest
import torch
import transformers
from torch import nn

from distopt.torch.meta import find_initial_values, meta
from meta_checks import assert_initialised_like, changed, check, check_refused, on_meta
from meta_models import (
    MODELS,
    Parts,
    Stack,
    ZeroLinear,
    small_llama,
    with_lora,
)
from models import llama


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("context", [on_meta, meta])
def test_a_model_starts_as_its_constructor_says(model, context):
    check(MODELS[model], context)


@pytest.mark.parametrize("model", ["layers", "transformer", "gpt", "llama", "bert"])
def test_empty_weights(model):
    check(MODELS[model], accelerate.init_empty_weights)


def test_empty_weights_stay_tied():
    with accelerate.init_empty_weights():
        first, second = nn.Linear(4, 4), nn.Linear(4, 4)
        second.weight = first.weight
    assert second.weight is first.weight
    assert first.weight.is_meta


@pytest.mark.parametrize("model", ["layers", "gpt", "llama"])
def test_a_cast_keeps_the_start(model):
    check(MODELS[model], finish=lambda model: model.double())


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
    assert find_initial_values(model).keys() == set(model.own.parameters())
    assert (random.getstate(), shared.bias._version) == before
    assert not capsys.readouterr().out


def test_a_model_that_cannot_be_copied():
    def lock(model):
        model.layers[0].lock = threading.Lock()

    check(lambda: Stack(nn.Linear(16, 16), 2), finish=changed(lock))


def test_buffers_alone():
    real = small_llama()
    model = copy.deepcopy(real).to("meta")
    initial_values = find_initial_values(model, needs_parameters=False)
    assert initial_values.keys() == set(model.buffers())
    assert_initialised_like(model, real, initial_values)

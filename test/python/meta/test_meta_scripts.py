"""Scripts that change a meta model after it is built, and ordinary ones that do not.

The body of each script runs as a string, which has no source file. The same body on the CPU gives
the answer.
"""

# The test reads the variable `model` of each script.
# ruff: noqa: F841

import argparse
import copy
import importlib
import inspect
import logging
import operator
import textwrap
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pytest
import torch
import transformers
from torch import nn

from distopt.torch.meta import UnknownInitialValues, find_initial_values, meta
from meta_checks import assert_initialised_like
from meta_models import small_llama, with_lora

pytestmark = pytest.mark.quick

SCRIPTS = {}


def gives(refusal=None):
    """Registers a script, with the words of its refusal if it must have one."""

    def register(script):
        body = textwrap.dedent(inspect.getsource(script).partition("():\n")[2])
        SCRIPTS[script.__name__] = body, refusal

    return register


def run(body):
    names = dict(globals())
    torch.manual_seed(0)
    exec(body, names)
    return names["model"]


@dataclass
class Config:
    std: float = 0.5
    method: str = "normal"
    dropout: float = 0.0


class Net(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.body, self.drop = nn.Linear(16, 16), nn.Dropout(config.dropout)
        self.head = nn.Linear(16, 16)
        self.apply(self._initialise)

    def _initialise(self, layer):
        if isinstance(layer, nn.Linear) and self.config.method == "normal":
            layer.weight.data.normal_(std=self.config.std)


class Scaled(nn.Module):
    def __init__(self, std):
        super().__init__()
        self.std = std
        self.weight = nn.Parameter(torch.randn(16, 16) * std)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner


class Features(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.layers = nn.Sequential(*list(net.children())[:-1])


class Initialiser:
    def __init__(self, value):
        self.value = value

    def __call__(self, layer):
        for parameter in layer.parameters():
            self.fill(parameter)

    def fill(self, parameter):
        parameter.data.fill_(self.value)


class Average:
    def __init__(self, model):
        self.model = model

    def update(self):
        for parameter in self.model.parameters():
            parameter.data.mul_(0.9)


def clear(parameter):
    parameter.data.zero_()


def decay(model):
    for parameter in model.parameters():
        parameter.data.mul_(0.9)


def filler(value):
    return lambda parameter: parameter.data.fill_(value)


def llama_config():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    return transformers.LlamaConfig(vocab_size=64, num_hidden_layers=1, **sizes)


@gives()
def data_by_its_name():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    getattr(model.weight, "data").zero_()  # noqa: B009


@gives()
def a_method_by_its_name():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    getattr(model.weight.data, "ZERO_".lower())()


@gives()
def a_bound_method():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    fill = model.weight.data.fill_
    fill(2)


@gives("uses clamp_")
def an_initialiser_by_its_name():
    options = argparse.Namespace(method="trunc_normal")
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    getattr(nn.init, f"{options.method}_")(model.weight)


@gives()
def functions_in_a_list():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    for function in [clear, id]:
        function(model.weight)


@gives("is skipped on the meta device")
def functions_in_a_dict():
    methods = {"weight": partial(nn.init.orthogonal_, gain=3), "bias": lambda _: None}
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    for name, parameter in model.named_parameters():
        methods.get(name)(parameter)


@gives()
def a_function_from_a_factory():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    filler(3)(model.weight)


@gives()
def a_helper_object():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    model.apply(Initialiser(2))


@gives()
def a_helper_that_holds_the_model():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    average = Average(model)
    average.update()


@gives("uses clamp_")
def a_local_class():
    class Base:
        def run(self, layer):
            self.method(layer.weight)

    class Helper(Base):
        @staticmethod
        def method(weight):
            nn.init.trunc_normal_(weight)

    with torch.device("meta"):
        model = nn.Linear(16, 16)
    Helper().run(model)


@gives("uses clamp_")
def a_mapped_function():
    with torch.device("meta"):
        model = nn.Linear(16, 16, bias=False)
    weights = model.parameters()
    list(map(nn.init.trunc_normal_, weights))


@gives("uses mul")
def an_output_argument():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    torch.mul(model.weight.data, 8, out=model.weight.data)


@gives()
def the_parameters_of_an_optimizer():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    optimizer = torch.optim.SGD(model.parameters())
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.data.zero_()


@gives()
def a_function_that_a_constructor_is_given():
    class Layer(nn.Module):
        def __init__(self, initialise):
            super().__init__()
            inner = nn.Linear(16, 16)
            initialise(inner)
            self.inner = inner

    with torch.device("meta"):
        model = Layer(Initialiser(1))


@gives()
def code_in_a_string():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    exec("model.weight.data.zero_()", {"model": model})


@gives()
def a_getter_object():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    operator.attrgetter("data")(model.weight).zero_()


@gives()
def a_function_of_a_plugin():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    importlib.import_module("test_meta_scripts").decay(model)


@gives()
def a_helper_after_a_recording():
    with meta():
        model = nn.Linear(16, 16)
    Initialiser(2)(model)


@gives()
def a_plugin_after_a_recording():
    with meta():
        model = nn.Linear(16, 16)
    importlib.import_module("test_meta_scripts").decay(model)


@gives()
def a_plugin_in_a_recording():
    with meta():
        model = nn.Linear(16, 16)
        importlib.import_module("test_meta_scripts").decay(model)


@gives()
def writers_that_have_not_run():
    with torch.device("meta"):
        model = Net(Config())
    average, callbacks = Average(model), [decay, partial(decay, model)]
    callbacks.append(average.update)
    if finish := None:
        finish(model)
    model.register_forward_hook(lambda layer, *_: decay(layer))


@gives()
def calls_that_only_read():
    with torch.device("meta"):
        model = with_lora(small_llama())
    logging.getLogger("script").debug(
        "%s has %d", model, sum(p.numel() for p in model.parameters())
    )
    groups = {"decayed": [], "others": []}
    for name, parameter in model.named_parameters():
        groups["others" if "norm" in name else "decayed"].append(parameter)
    optimizer = getattr(torch.optim, "sgd".upper())([{"params": p} for p in groups.values()])
    for group in optimizer.param_groups:
        group["lr"] *= 0.5
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
    model.get_input_embeddings().requires_grad_(False)
    model.train()


@gives()
def a_range_that_changes():
    with torch.device("meta"):
        model = small_llama()
    model.config.initializer_range = 0.5


@gives()
def a_config_that_is_updated():
    config = llama_config()
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    config.update({"initializer_range": 0.5})


@gives()
def a_config_that_is_reused():
    config = Config()
    with torch.device("meta"):
        first = Net(config)
        config.std = 2
        model = nn.Sequential(first, Net(config))


@gives()
def a_config_that_a_loop_reuses():
    config, model = llama_config(), nn.ModuleList()
    for std in 0.1, 1.0:
        config.initializer_range = std
        with torch.device("meta"):
            model.append(transformers.LlamaModel(config))


@gives()
def a_class_attribute_that_changes():
    class Layer(nn.Linear):
        std = 0.1

        def reset_parameters(self):
            nn.init.normal_(self.weight, std=self.std)

    with torch.device("meta"):
        model = Layer(16, 16, bias=False)
    Layer.std = 2


@gives()
def a_config_that_a_real_model_had_first():
    config = Config()
    teacher = Net(config)
    config.std = 2
    with torch.device("meta"):
        model = Net(config)


@gives()
def a_config_for_each_model():
    first = Config()
    with torch.device("meta"):
        model = nn.ModuleList([Net(first)])
        second = copy.deepcopy(first)
        second.std = 2
        model.append(Net(second))


@gives()
def a_method_that_changes():
    config = Config()
    with torch.device("meta"):
        model = Net(config)
    for name, value in {"method": "default"}.items():
        setattr(config, name, value)


@gives()
def a_stored_deviation_that_changes():
    with torch.device("meta"):
        model = Scaled(0.5)
    model.std *= 4


@gives()
def a_padding_row_that_changes():
    with torch.device("meta"):
        model = nn.Embedding(16, 16, padding_idx=0)
    model.padding_idx = 1


@gives()
def settings_that_no_tensor_depends_on():
    with torch.device("meta"):
        model = nn.Sequential(small_llama(pad_token_id=0), Net(Config()))
    model[0].config.use_cache = False
    model[0].config.attention_dropout = model[1].config.dropout = 0.1
    model[0].config.pad_token_id = model[0].config.eos_token_id


@gives()
def configs_that_are_edited_first():
    first, second = llama_config(), Config()
    first.initializer_range = second.std = 0.25
    with torch.device("meta"):
        model = nn.Sequential(transformers.LlamaForCausalLM(first), Net(second))


@gives()
def a_setting_that_changes_after_a_recording():
    with meta():
        model = Net(Config())
    model.config.std = 2


@gives()
def a_layer_of_a_llama():
    with torch.device("meta"):
        whole = transformers.AutoModelForCausalLM.from_config(llama_config())
    model = Wrapper(whole.model.layers[0])


@gives()
def all_layers_but_the_last():
    with torch.device("meta"):
        model = nn.Sequential(*list(Net(Config()).children())[:-1])


@gives()
def layers_by_their_names():
    with torch.device("meta"):
        net, layers = Net(Config()), OrderedDict()
    for name, layer in net.named_children():
        layers[name] = layer
    model = nn.Sequential(layers)


@gives()
def a_layer_as_the_model():
    with torch.device("meta"):
        net = Net(Config())
    model = net.body
    del net


@gives()
def layers_that_a_constructor_takes():
    with torch.device("meta"):
        model = Features(Net(Config()))


@gives()
def a_layer_that_is_appended():
    with torch.device("meta"):
        model = nn.ModuleList()
        model.append(small_llama().lm_head)


@gives()
def a_layer_that_gets_another_name():
    with torch.device("meta"):
        model = Net(Config())
    model.classifier = model.head
    del model.head


@gives()
def a_layer_of_a_transformer():
    with torch.device("meta"):
        model = nn.Transformer(16, 2, 1, 1, 16, batch_first=True).encoder.layers[0].linear1


@gives()
def layers_that_stay_in_their_model():
    with torch.device("meta"):
        model = small_llama()
    for name, layer in list(model.named_modules()):
        if name.endswith("q_proj"):
            model.get_submodule(name.removesuffix(".q_proj")).q_proj = Wrapper(layer)


@gives()
def a_backbone_that_initialises_itself():
    with torch.device("meta"):
        model = nn.Sequential(small_llama().model, nn.Linear(16, 16))


@gives()
def layers_of_a_parent_that_leaves_them_alone():
    with torch.device("meta"):
        net = Wrapper(nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)))
    model = nn.Sequential(*list(net.inner.children())[:-1])


@gives()
def a_whole_model_beside_a_new_layer():
    with torch.device("meta"):
        net = Net(Config())
        net.body = Wrapper(net.body)
        model = nn.Sequential(net, nn.Linear(net.head.out_features, 16))


@gives()
def a_layer_that_is_taken_after_a_recording():
    with meta():
        whole = small_llama()
    model = Wrapper(whole.model.layers[0])


@gives()
def a_state_that_is_loaded_in_a_recording():
    state = {"weight": torch.eye(16), "bias": torch.ones(16)}
    with meta():
        model = nn.Sequential(nn.Linear(16, 16), Net(Config()))
        model[0].load_state_dict(state)
        model[1].load_state_dict(Net(Config(std=2)).state_dict())


@gives("loads or copies a tensor that is on the meta device")
def a_meta_state_that_is_loaded_in_a_recording():
    state = nn.Linear(16, 16, device="meta").state_dict()
    with meta():
        model = nn.Linear(16, 16)
        model.load_state_dict(state)


class Drawn(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.weight = nn.Parameter(torch.randn(16, 16) * config.std)


@gives()
def a_setting_in_a_closure():
    def make():
        std = 0.1

        class Layer(nn.Linear):
            def reset_parameters(self):
                nn.init.normal_(self.weight, std=std)

        with torch.device("meta"):
            layer = Layer(16, 16, bias=False)
        std = 2
        return layer

    model = make()


@gives()
def a_setting_in_a_slot():
    class Slotted:
        __slots__ = ("std",)

    config = Slotted()
    config.std = 0.1
    with torch.device("meta"):
        model = Drawn(config)
    config.std = 2


@gives()
def a_setting_behind_a_property():
    class Derived:
        width = 100
        std = property(lambda self: self.width**-0.5)

    with torch.device("meta"):
        model = Drawn(Derived())
    model.config.width = 1


@gives()
def a_setting_in_a_dynamic_config():
    values = iter([0.1, 2, 2, 2])

    class Dynamic:
        def __getattr__(self, name):
            return next(values) if name == "std" else object.__getattribute__(self, name)

    with torch.device("meta"):
        model = Drawn(Dynamic())


@gives()
def a_setting_that_is_only_tested():
    class Layer(nn.Module):
        def __init__(self, gate):
            super().__init__()
            self.gate = gate
            self.weight = nn.Parameter(torch.ones(16) if gate is None else torch.zeros(16))

    with torch.device("meta"):
        model = Layer(None)
    model.gate = "open"


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
        for index, layer in enumerate(self.layers):
            layer.weight.data.normal_(std=4**-index)


@gives()
def a_layer_that_is_removed():
    with torch.device("meta"):
        model = Deep()
    del model.layers[0]


@gives()
def layers_that_are_shifted():
    with torch.device("meta"):
        model = Deep()
    model.layers.append(model.layers.pop(0))


@gives()
def a_write_in_an_installed_library():
    with torch.device("meta"):
        model = nn.Linear(16, 16)
    nn.utils.vector_to_parameters(torch.ones(256, device="meta"), [model.weight])
    operator.imul(model.bias.data, 4)


@gives()
def a_write_after_many_calls():
    def call(function, value):
        function(value)

    with torch.device("meta"):
        model = nn.Linear(16, 16)
    exec("call(id, 0)\n" * 70 + "call(clear, model.weight)")


@gives()
def a_write_in_inference_mode():
    model = nn.Linear(16, 16, device="meta")
    with torch.inference_mode():
        model.weight.data.mul_(8)


@gives()
def a_write_in_another_thread():
    model = nn.Linear(16, 16, device="meta")
    with ThreadPoolExecutor() as pool:
        pool.submit(clear, model.weight)


@gives()
def copies_of_different_layers():
    class Copies(nn.Module):
        def __init__(self, layers):
            super().__init__()
            self.layers = nn.ModuleList([copy.deepcopy(each) for each in layers])
            self.same = nn.ModuleList([copy.deepcopy(layers[0]), layers[0]])

    with torch.device("meta"):
        model = Copies([nn.Linear(16, 16), nn.Linear(16, 16)])


@gives()
def a_default_device():
    torch.set_default_device("meta")
    try:
        model = nn.ParameterList([torch.tensor([1.0, 2.0]), torch.randn(256) * torch.tensor(3.0)])
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script(script):
    body, refusal = SCRIPTS[script]
    model = run(body)
    if refusal:
        with pytest.raises(UnknownInitialValues, match=refusal) as error:
            find_initial_values(model)
    initial_values = error.value.initial_values if refusal else find_initial_values(model)
    on_cpu = body.replace('"meta"', '"cpu"').replace("meta()", 'torch.device("cpu")')
    assert_initialised_like(model, run(on_cpu), initial_values)

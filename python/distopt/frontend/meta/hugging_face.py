"""What a replay must know of transformers and peft, neither of which it imports."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn import Module

# transformers sets this attribute on each module that it has initialised.
INITIALISED = "_is_hf_initialized"
# The base class of transformers' models, and its methods that initialise one.
MODEL = "PreTrainedModel"
INITIALISERS = ("post_init", "init_weights", "initialize_weights", "_init_weights")
# peft holds the module that it wraps under these.
WRAPPED = ("base_layer", "original_module")


def _is_a(value: object, package: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def is_model(module: Module) -> bool:
    return _is_a(module, "transformers.modeling_utils", MODEL)


def model_class(factory: type) -> type | None:
    """The class, or a base of it, of the models that `factory.from_config` makes, if any."""
    base: Any = getattr(sys.modules.get("transformers.modeling_utils"), MODEL, ())
    if issubclass(factory, base):
        return factory
    return base if factory.__name__.startswith("AutoModel") and base else None


def backbone_names(modules: Iterable[Module]) -> set[str]:
    """The names that the models among these have in a model with a head."""
    names = {str(module.base_model_prefix) for module in modules if is_model(module)}
    return names and names | {"base_model"}


def is_base_class(kind: type) -> bool:
    return kind.__module__ == "transformers.modeling_utils"


def is_config(value: object) -> bool:
    return _is_a(value, "transformers.configuration_utils", "PreTrainedConfig")


def is_tuner(module: Module) -> bool:
    """Whether it is one of peft's wrappers of a whole model, which only add adapters to it."""
    return _is_a(module, "peft", "PeftModel") or _is_a(
        module, "peft.tuners.tuners_utils", "BaseTuner"
    )


def is_lora(module: Module) -> bool:
    return _is_a(module, "peft.tuners.lora.layer", "LoraLayer")


def is_saved_copy(module: Module) -> bool:
    return _is_a(module, "peft.utils.other", "ModulesToSaveWrapper")


def adapted(module: Module) -> str | None:
    """The name of the child that the module wraps, if it is one of peft's layers."""
    if _is_a(module, "peft.tuners.tuners_utils", "BaseTunerLayer"):
        return "base_layer"
    is_wrapper = _is_a(module, "peft.utils.other", "AuxiliaryTrainingWrapper")
    return "original_module" if is_wrapper else None


def without_adapters(module: Module) -> Module:
    while name := adapted(module):
        module = module.get_submodule(name)
    return module


def without_generation() -> contextlib.AbstractContextManager[object]:
    """A model that can generate reads every setting of its config, for no tensor's sake."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), MODEL, None)
    return mock.patch.object(base, "can_generate", bool) if base else contextlib.nullcontext()


@contextlib.contextmanager
def counting_skipped_writes(counts: Counter[torch.Tensor]) -> Iterator[None]:
    """Counts the writes of `initialize_weights`, which `torch.device("meta")` switches off."""
    base: Any = getattr(sys.modules.get("transformers.modeling_utils"), MODEL, None)
    if base is None:
        yield
        return
    original = base.initialize_weights

    def initialize_weights(model: Module) -> None:
        before = {tensor: tensor._version for tensor in (*model.parameters(), *model.buffers())}
        original(model)
        counts.update({tensor: tensor._version - version for tensor, version in before.items()})

    with mock.patch.object(base, "initialize_weights", initialize_weights):
        yield

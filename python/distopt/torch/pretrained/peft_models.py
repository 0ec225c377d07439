"""The two parts of a model with PEFT's adapters: the base model, and each adapter's own tensors."""

import contextlib
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from distopt.runtime.errors import Error
from distopt.torch.pretrained import files
from distopt.torch.pretrained.matching import Match, Targets, match_names
from distopt.torch.source.names import join, named_state, without_wrappers

Tensor = torch.Tensor

# These settings scale an adapter's output and leave its shapes alone, so nothing else shows them.
_SCALES = ("lora_alpha", "use_rslora", "alpha_pattern", "alpha", "scaling")
# The other named initialisations of LoRA subtract the adapter from the base model's weights.
_INDEPENDENT_INITIALISATIONS = (True, False, "gaussian", "orthogonal", "eva")


def is_peft_model(model: object) -> bool:
    peft = sys.modules.get("peft")
    return peft is not None and isinstance(model, peft.PeftModel)


def adapters_of(model: Any) -> dict[str, Any]:
    """Returns each adapter's configuration by its name."""
    # The `add_adapter` of transformers injects an adapter without changing the model's class.
    is_injected = getattr(model, "_hf_peft_config_loaded", False)
    return dict(model.peft_config) if is_peft_model(model) or is_injected else {}


def base_of(model: Any) -> Any:
    return model.get_base_model() if is_peft_model(model) else model


def base_targets(model: Any) -> Targets:
    """Returns the base model's tensors under the names that they had before any adapter came."""
    targets = defaultdict(list)
    for path, module in _base_modules(base_of(model), "", bool(adapters_of(model))):
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and name not in module._non_persistent_buffers_set:
                targets[without_wrappers(join(path, name))].append(tensor)
    return dict(targets)


def check_new_base(model: Any, loaded: Mapping[str, Path]) -> list[str]:
    """Returns warnings for the adapters, other than the `loaded`, that began from the old base."""
    notes = []
    for name, config in adapters_of(model).items():
        start = getattr(config, "init_lora_weights", True)
        if start not in _INDEPENDENT_INITIALISATIONS:
            raise Error(
                f'init_lora_weights="{start}" changes the base model\'s weights, which a load '
                "would undo; add that adapter to a model that from_pretrained has loaded"
            )
        is_derived = (
            getattr(config, "use_dora", False)
            or getattr(config, "trainable_token_indices", None)
            or getattr(config, "token_indices", None)
            or getattr(config, "prompt_tuning_init", "RANDOM") != "RANDOM"
        )
        if is_derived and name not in loaded:
            notes.append(
                f'the adapter "{name}" took its initial values from the weights that this load '
                "replaces; load a trained adapter next, or add it to a loaded model"
            )
    return notes


def find_adapters(model: Any, folder: Path) -> dict[str, Path]:
    """Returns the folder's file for each of the model's adapters that has one."""
    names, found = list(adapters_of(model)), dict[str, Path]()
    for name in names:
        own = files.find(folder / name, files.ADAPTER_FILES)
        if not own and (name == "default" or len(names) == 1):
            own = files.find(folder, files.ADAPTER_FILES)
        found |= {name: own} if own else {}
    return found


def match_adapter(model: Any, name: str, saved: Mapping[str, Tensor], folder: Path) -> Match:
    """Names the saved tensors as PEFT does when it loads them."""
    import peft

    config, targets = model.peft_config[name], {key: [x] for key, x in named_state(model)}
    _require_same_settings(config, folder / peft.utils.CONFIG_NAME)
    renamed = _as_peft_loads(model, name, saved)
    if config.is_prompt_learning:
        own = [key for key in targets if key.startswith(f"prompt_encoder.{name}.")]
        if len(own) > 1:
            raise Error("it holds only the prompt encoder's output; resume from a checkpoint")
        if "prompt_embeddings" in renamed:
            renamed[own[0]] = renamed.pop("prompt_embeddings")
    else:
        own = _keys_of_adapter(model, name)
    match = match_names(targets, renamed)
    if lacking := [key for key in own if key in match.missing]:
        raise Error(f'it has no values for the adapter\'s "{lacking[0]}"')
    match.missing = []
    return match


def _base_modules(
    module: torch.nn.Module, path: str, has_adapters: bool
) -> Iterator[tuple[str, torch.nn.Module]]:
    peft = sys.modules.get("peft") if has_adapters else None
    if peft and isinstance(module, peft.tuners.tuners_utils.BaseTunerLayer):
        inner = [(path, module.base_layer)]
    elif peft and isinstance(module, peft.utils.other.AuxiliaryTrainingWrapper):
        copies = module._modules.get("modules_to_save") or {}
        inner = [(path, each) for each in (module.original_module, *copies.values())]
    else:
        yield path, module
        inner = [(join(path, name), x) for name, x in module._modules.items() if x is not None]
    for inner_path, each in inner:
        yield from _base_modules(each, inner_path, has_adapters)


def _as_peft_loads(model: Any, name: str, saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Runs PEFT's loader without the calls that would change the model."""
    import peft

    prefix = "" if is_peft_model(model) else "base_model.model."
    with contextlib.ExitStack() as patches:
        load = patches.enter_context(mock.patch.object(type(model), "load_state_dict"))
        if model.peft_config[name].is_prompt_learning:
            encoder = type(model.prompt_encoder[name])
            patches.enter_context(mock.patch.object(encoder, "_load_adapter_state_dict"))
        try:
            unprefixed = {key.removeprefix(prefix): x for key, x in saved.items()}
            peft.set_peft_model_state_dict(model, unprefixed, name)
        except KeyError as key:
            raise Error(f'it has no tensor "{key.args[0]}"') from None
    return {without_wrappers(key): x for key, x in load.call_args.args[0].items()}


def _keys_of_adapter(model: Any, name: str) -> list[str]:
    """Returns the names of the tensors that PEFT always saves. It picks from placeholders."""
    import peft

    placeholders = {key: torch.empty(x.shape, device="meta") for key, x in named_state(model)}
    with warnings.catch_warnings(action="ignore"):
        chosen = peft.get_peft_model_state_dict(
            model, placeholders, name, save_embedding_layers=False
        )
    ids = set(map(id, chosen.values()))
    return [key for key, tensor in placeholders.items() if id(tensor) in ids]


def _require_same_settings(config: Any, path: Path) -> None:
    saved = files.read_json(path) if path.exists() else {}
    for key in saved.keys() & {"peft_type", *_SCALES}:
        if saved[key] != (own := getattr(config, key, saved[key])):
            raise Error(f"its adapter has {key}={saved[key]!r}, but the model's has {own!r}")

"""Says how the checkpoint of a PEFT model is exported, so that PEFT loads the result."""

import copy
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch

from distopt.errors import Error
from distopt.frontend.names import named_state, without_wrappers


def describe_export(model: Any) -> str | None:
    """The C API's `exportJson` for a model with an adapter, and nothing for any other model."""
    peft = sys.modules.get("peft")
    model = getattr(model, "_orig_mod", model)
    # The `add_adapter` of transformers leaves the model its class.
    is_injected = getattr(model, "_hf_peft_config_loaded", False)
    if peft is None or not (isinstance(model, peft.PeftModel) or is_injected):
        return None
    description = {"file": peft.utils.SAFETENSORS_WEIGHTS_NAME, "tensors": {}}
    try:
        names = _exported_names(peft, model)
    except Error as refusal:
        return json.dumps(description | {"refusal": str(refusal)})
    prefix = "" if isinstance(model, peft.PeftModel) else "base_model.model."
    tensors = {prefix + key: name for key, name in names.items()}
    (config,) = model.peft_config.values()
    return json.dumps(description | {"tensors": tensors, "beside": _files_of(config)})


def _exported_names(peft: Any, model: Any) -> dict[str, str]:
    """PEFT picks and renames placeholders, so no weight is read. A tied one has its first name."""
    if len(model.peft_config) != 1:
        raise Error(f"the model has {len(model.peft_config)} adapters, and an export holds one")
    ((adapter, config),) = model.peft_config.items()
    computed = Error(f"peft computes the file of a {config.peft_type.value} adapter from the model")
    if config.is_prompt_learning:
        raise computed
    first: dict[int, str] = {}
    placeholders, names = {}, {}
    for name, tensor in named_state(model):
        placeholders[name] = torch.empty(tensor.shape, device="meta")
        names[id(placeholders[name])] = first.setdefault(id(tensor), name)
    trained = {first[id(each)] for each in model.parameters() if each.requires_grad}
    # The base model's embeddings are left out unless they may have changed.
    for with_embeddings in _is_resized(model, config), True:
        with warnings.catch_warnings(action="ignore"):
            chosen = peft.get_peft_model_state_dict(
                model, placeholders, adapter, save_embedding_layers=with_embeddings
            )
        if not all(id(tensor) in names for tensor in chosen.values()):
            raise computed
        exported = {without_wrappers(key): names[id(tensor)] for key, tensor in chosen.items()}
        if not (lost := trained.difference(exported.values())):
            return exported
    raise Error(f'"{min(lost)}" is trained, but an adapter\'s file has no place for it')


def _is_resized(model: Any, config: Any) -> bool:
    """Whether the vocabulary has another size than the base model was loaded with.

    PEFT's own rule may ask the model hub, which a checkpoint must not wait for.
    """
    if not (config.base_model_name_or_path and hasattr(model, "get_input_embeddings")):
        return False
    try:
        base = type(model.config).from_pretrained(
            config.base_model_name_or_path, local_files_only=True
        )
    except OSError:
        return False
    sizes = {getattr(x.get_text_config(), "vocab_size", None) for x in (base, model.config)}
    return len(sizes) > 1


def _files_of(config: Any) -> dict[str, str]:
    config = copy.deepcopy(config)
    config.inference_mode = True
    # The order of a set differs between processes, and the file should not.
    vars(config).update({key: sorted(x) for key, x in vars(config).items() if isinstance(x, set)})
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        return {file.name: file.read_text() for file in Path(folder).iterdir()}

"""Describes the export of a PEFT model's checkpoint, so that PEFT can load the adapter."""

import copy
import json
import sys
import tempfile
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from distopt.runtime.errors import Error
from distopt.torch.source.names import named_state, without_wrappers


def describe_export(model: Any, written: Collection[str]) -> str | None:
    """Returns the C API's `exportJson` for a model with an adapter, and None for other models.

    `written` names the tensors that have changed during the run.
    """
    peft = sys.modules.get("peft")
    model = getattr(model, "_orig_mod", model)
    # The `add_adapter` of transformers injects an adapter without changing the model's class.
    is_injected = getattr(model, "_hf_peft_config_loaded", False)
    if peft is None or not (isinstance(model, peft.PeftModel) or is_injected):
        return None
    description = {"file": peft.utils.SAFETENSORS_WEIGHTS_NAME, "tensors": {}}
    prefix = "" if isinstance(model, peft.PeftModel) else "base_model.model."
    try:
        tensors = {prefix + key: x for key, x in _exported_names(peft, model, written).items()}
        description |= {"tensors": tensors, "beside": _files_of(model)}
    except Error as refusal:
        description["refusal"] = str(refusal)
    except Exception as cause:
        # Whatever keeps PEFT from writing an adapter must not cost the run its checkpoint.
        description["refusal"] = f"peft cannot write the adapter: {type(cause).__name__}: {cause}"
    return json.dumps(description)


def _exported_names(peft: Any, model: Any, written: Collection[str]) -> dict[str, str]:
    """Maps the names in the adapter's file to the checkpoint's names.

    PEFT picks from meta placeholders, so no weight is read. A tied weight has its first name.
    """
    if len(model.peft_config) != 1:
        raise Error(f"the model has {len(model.peft_config)} adapters, and an export holds one")
    ((adapter, config),) = model.peft_config.items()
    computed = Error(f"peft computes the file of a {config.peft_type.value} adapter from the model")
    if config.is_prompt_learning:
        raise computed
    if not any(isinstance(x, peft.tuners.tuners_utils.BaseTunerLayer) for x in model.modules()):
        raise Error("the adapter has been merged into the model, or unloaded")
    first: dict[int, str] = {}
    placeholders, names = {}, {}
    for name, tensor in named_state(model):
        placeholders[name] = torch.empty(tensor.shape, device="meta")
        names[id(placeholders[name])] = first.setdefault(id(tensor), name)
    trained = {first[id(each)] for each in model.parameters() if each.requires_grad}
    trained |= placeholders.keys() & set(written)
    # PEFT's own rule for saving the embeddings is tried first, without its query to the model hub.
    for with_embeddings in _is_resized(model, config) or "auto", True:
        with (
            warnings.catch_warnings(action="ignore"),
            mock.patch.object(config, "base_model_name_or_path", None),
        ):
            chosen = peft.get_peft_model_state_dict(
                model, placeholders, adapter, save_embedding_layers=with_embeddings
            )
        if not all(id(tensor) in names for tensor in chosen.values()):
            raise computed
        exported = {without_wrappers(key): names[id(tensor)] for key, tensor in chosen.items()}
        if not (lost := trained.difference(exported.values())):
            return exported
    raise Error(
        f'the run changes "{min(lost)}", but an adapter\'s file has no place for it; '
        "merge_and_unload() gives a model that can be saved in full"
    )


def _is_resized(model: Any, config: Any) -> bool:
    """Whether the vocabulary has another size than in the base model's files on this machine."""
    own, source = getattr(model, "config", None), config.base_model_name_or_path
    if own is None or not (source and hasattr(own, "get_text_config")):
        return False
    try:
        base = own.from_pretrained(source, local_files_only=True)
    except OSError:
        return False
    return len({getattr(x.get_text_config(), "vocab_size", None) for x in (base, own)}) > 1


def _files_of(model: Any) -> dict[str, str]:
    (config,) = copy.deepcopy(list(model.peft_config.values()))
    config.inference_mode = True
    # The order of a set differs between processes, and the file should not.
    vars(config).update({key: sorted(x) for key, x in vars(config).items() if isinstance(x, set)})
    # Without a task, `AutoPeftModel` must be told the class of the base model.
    kind = type(model.get_base_model() if hasattr(model, "get_base_model") else model)
    mapping = {"base_model_class": kind.__name__, "parent_library": kind.__module__}
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder, auto_mapping_dict=None if config.task_type else mapping)
        return {file.name: file.read_text() for file in Path(folder).iterdir()}

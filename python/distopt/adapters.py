"""Says how the checkpoint of a PEFT model is exported, so that PEFT loads the result."""

import copy
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch

from distopt.frontend.names import named_state, without_wrappers


def describe_export(model: Any) -> str | None:
    """The C API's `exportJson` for the active adapter, and nothing for any other model."""
    peft = sys.modules.get("peft")
    model = getattr(model, "_orig_mod", model)
    if peft is None or not isinstance(model, peft.PeftModel):
        return None
    config = copy.deepcopy(model.active_peft_config)
    config.inference_mode = True
    # The order of a set differs between processes, and the file should not.
    vars(config).update({key: sorted(x) for key, x in vars(config).items() if isinstance(x, set)})
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        beside = {file.name: file.read_text() for file in Path(folder).iterdir()}
    tensors = {} if config.is_prompt_learning else _exported_names(peft, model)
    return json.dumps(
        {"file": peft.utils.SAFETENSORS_WEIGHTS_NAME, "tensors": tensors, "beside": beside}
    )


def _exported_names(peft: Any, model: Any) -> dict[str, str]:
    """PEFT picks and renames placeholders, so no weight is read. A tied one has its first name."""
    first: dict[int, str] = {}
    placeholders, names = {}, {}
    for name, tensor in named_state(model):
        placeholders[name] = torch.empty(tensor.shape, device="meta")
        names[id(placeholders[name])] = first.setdefault(id(tensor), name)
    with warnings.catch_warnings(action="ignore"):
        chosen = peft.get_peft_model_state_dict(
            model,
            placeholders,
            model.active_adapter,
            save_embedding_layers=_trains_embeddings(model),
        )
    if not all(id(tensor) in names for tensor in chosen.values()):
        return {}
    return {without_wrappers(key): names[id(tensor)] for key, tensor in chosen.items()}


def _trains_embeddings(model: Any) -> bool:
    """PEFT's own rule may ask the model hub, which a checkpoint must not wait for."""
    embeddings = getattr(model, "get_input_embeddings", lambda: None)()
    return embeddings is not None and any(each.requires_grad for each in embeddings.parameters())

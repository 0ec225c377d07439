"""Runs a model's own `save_pretrained` on lazy tensors, with a writer that streams them.

It writes to a temporary folder within the target, and only complete files move out of that.
"""

import contextlib
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from distopt.runtime.errors import Error
from distopt.torch.pretrained import files
from distopt.torch.pretrained.matching import is_from_transformers
from distopt.torch.pretrained.peft_models import adapters_of, is_peft_model

# Each of these would write the weights in a way of its own, or write other weights.
_FIXED_OPTIONS = {
    "distributed_checkpoint": False,
    "is_main_process": True,
    "push_to_hub": False,
    "safe_serialization": True,
    "state_dict": None,
}
_SAVING_MODULES = ("transformers.modeling_utils", "peft.peft_model")
_SHARD_NUMBER = r"(-\d{5}-of-\d{5})?"


def write(
    model: Any, state: Mapping[str, torch.Tensor], folder: Path, options: Mapping[str, Any]
) -> None:
    for name, value in _FIXED_OPTIONS.items():
        if options.get(name, value) is not value:
            raise Error(f"the trainer's save_pretrained takes only {name}={value}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as staging:
            # PEFT adds its lines to a model card that is there already.
            if is_peft_model(model) and (folder / "README.md").is_file():
                shutil.copyfile(folder / "README.md", Path(staging, "README.md"))
            _save(model, dict(state), Path(staging), options)
            _move(Path(staging), folder)
    except OSError as cause:
        raise Error(f"{folder}: error: cannot write: {cause.strerror or cause}") from cause
    except Error:
        raise
    except Exception as cause:
        raise Error(
            f"the model's save_pretrained fails: {type(cause).__name__}: {cause}"
        ) from cause


def _save(
    model: Any, state: dict[str, torch.Tensor], folder: Path, options: Mapping[str, Any]
) -> None:
    if not (is_from_transformers(model) or is_peft_model(model)):
        if options:
            raise Error(f"{min(options)} is only for a model of transformers or PEFT")
        first_names = {id(x): name for name, x in reversed(state.items())}
        untied = {name: x for name, x in state.items() if first_names[id(x)] == name}
        if others := [name for name, x in state.items() if not isinstance(x, torch.Tensor)]:
            raise Error(f'"{others[0]}" is not a tensor, so only a checkpoint can hold it')
        files.write_safetensors(untied, folder / files.MODEL_FILES[0], {"format": "pt"})
        return
    with contextlib.ExitStack() as patches:
        for module in filter(None, map(sys.modules.get, _SAVING_MODULES)):
            patches.enter_context(
                mock.patch.object(module, "safe_save_file", files.write_safetensors)
            )
        if adapters_of(model) and not is_peft_model(model):
            # This would look an injected adapter's keys up in the model, which has other names.
            untie = "transformers.modeling_utils.remove_tied_weights_from_state_dict"
            patches.enter_context(mock.patch(untie, lambda tensors, _: tensors))
        model.save_pretrained(str(folder), **{**options, "state_dict": state})


def _move(staging: Path, folder: Path) -> None:
    """The old index goes first and the new one comes last, so no loader mixes two sets of shards.

    An earlier single file goes too, since loaders would prefer it to new shards.
    """
    entries = sorted(staging.iterdir(), key=lambda x: (".index." in x.name, x.name))
    names = {entry.name for entry in entries}
    stale: set[Path] = set()
    for weights in staging.glob("*.safetensors"):
        stem = re.sub(rf"{_SHARD_NUMBER}\.safetensors$", "", weights.name)
        kind, dot, variant = stem.partition(".")
        (folder / f"{kind}.safetensors.index{dot}{variant}.json").unlink(missing_ok=True)
        pattern = re.compile(rf"{re.escape(stem)}{_SHARD_NUMBER}\.safetensors")
        stale |= {x for x in folder.iterdir() if pattern.fullmatch(x.name) and x.name not in names}
    for entry in entries:
        if entry.is_dir():
            (folder / entry.name).mkdir(exist_ok=True)
            _move(entry, folder / entry.name)
        else:
            entry.replace(folder / entry.name)
    for file in stale:
        file.unlink()

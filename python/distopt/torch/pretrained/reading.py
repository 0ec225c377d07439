"""Decides what a folder gives each tensor of a model. It reads only the files' headers."""

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from distopt.runtime.errors import Error
from distopt.torch.pretrained import files, peft_models
from distopt.torch.pretrained.lazy import LazyTensor, values_of
from distopt.torch.pretrained.matching import (
    Match,
    Targets,
    is_from_transformers,
    match_as_transformers,
    match_names,
)
from distopt.torch.source.names import join, without_wrappers

_NAMES_SHOWN = 6


@dataclass
class Contents:
    # For each tensor, its values by their keys. A tied weight may have several.
    sources: dict[torch.Tensor, dict[str, LazyTensor]] = field(default_factory=dict)
    extra_states: dict[torch.nn.Module, torch.Tensor] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # See `Match`. It is None unless the folder has the weights of a model of transformers.
    conversions: list[Any] | None = None


def holds_weights(path: object) -> bool:
    """Whether the path is a file of weights, or a folder with such files and no checkpoint."""
    if not (isinstance(path, str | os.PathLike) and path):
        return False
    place = Path(path)
    # The loading of a checkpoint has the messages for a folder that cannot be read.
    with contextlib.suppress(OSError, ValueError):
        if place.is_file():
            return place.name.endswith((".safetensors", ".index.json", ".bin"))
        return not (place / "index.json").exists() and bool(
            files.find(place, files.MODEL_FILES + files.ADAPTER_FILES)
            or any(place.glob(f"*/{files.ADAPTER_FILES[0]}"))
        )
    return False


def read(
    model: Any, path: Path, drawn: Collection[torch.Tensor], closing: contextlib.ExitStack
) -> Contents:
    """`drawn` has the tensors whose values are still random. `closing` gets the open files."""
    contents, targets = Contents(), peft_models.base_targets(model)
    is_adapter = path.name in files.ADAPTER_FILES
    folder = path.parent if is_adapter else path
    base = path if folder.is_file() else files.find(path, files.MODEL_FILES)
    adapters = peft_models.find_adapters(model, folder)
    if not base and not adapters:
        raise Error(f"{path}: error: it holds only an adapter, and the model has none to take it")
    if base:
        _require_unquantized(base.with_name("config.json"))
        saved = files.open_tensors(base, closing)
        with _errors_in(base):
            contents.warnings += peft_models.check_new_base(model, adapters)
            _add_base(contents, model, targets, saved)
        if not adapters and files.find(folder, files.ADAPTER_FILES):
            contents.warnings.append("its adapter is not loaded, since the model has none")
    for name, file in adapters.items():
        saved = files.open_tensors(file, closing)
        with _errors_in(file):
            _add(contents, peft_models.match_adapter(model, name, saved, file.parent))
    if not base:
        others = peft_models.adapters_of(model).keys() - adapters.keys()
        contents.warnings += [f'it lacks the adapter "{name}"' for name in sorted(others)]
        frozen = ((name, x) for name, (x, *_) in targets.items() if not x.requires_grad)
        if random := [name for name, x in frozen if x in drawn and x not in contents.sources]:
            contents.warnings.append(
                f"it holds only an adapter, and the base model's {listed(random)} have never "
                "been loaded; load the base model's folder first"
            )
    return contents


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(f'"{name}"' for name in names[:_NAMES_SHOWN]) + more


def _add_base(
    contents: Contents, model: Any, targets: Targets, saved: dict[str, LazyTensor]
) -> None:
    base = peft_models.base_of(model)
    for path, module in base.named_modules():
        # Older versions of a model saved the buffers that it now computes.
        for name in module._non_persistent_buffers_set:
            saved.pop(without_wrappers(join(path, name)), None)
        if (state := saved.pop(without_wrappers(join(path, "_extra_state")), None)) is not None:
            contents.extra_states[module] = values_of(state)
    if is_from_transformers(base):
        match = match_as_transformers(base, targets, saved)
    else:
        match = match_names(targets, saved)
    if not match.sources or (match.missing and not is_from_transformers(base)):
        others = f"\nnote: it has {listed(match.unexpected)}" if match.unexpected else ""
        raise Error(f"it lacks the model's {listed(match.missing)}{others}")
    contents.conversions = match.conversions
    _add(contents, match)


def _add(contents: Contents, match: Match) -> None:
    contents.sources |= match.sources
    if match.missing:
        contents.warnings.append(
            f"it lacks {listed(match.missing)}; these keep their values, and need training"
        )
    if match.unexpected:
        contents.warnings.append(f"the model has no use for its {listed(match.unexpected)}")


def _require_unquantized(config: Path) -> None:
    if config.exists() and files.read_json(config).get("quantization_config"):
        raise Error(
            f"{config}: error: the weights are quantized; load them with from_pretrained, "
            "which can dequantize them"
        )


@contextlib.contextmanager
def _errors_in(path: Path) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{path}: error: {error}") from None

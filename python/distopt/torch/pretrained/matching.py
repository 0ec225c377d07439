"""Finds the values of a model's tensors in a file, under the names that transformers gives them."""

import copy
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch

from distopt.runtime.errors import Error
from distopt.torch.pretrained.lazy import LazyTensor, as_lazy

Tensor = torch.Tensor
# For each name in a model's `state_dict`, its tensors. PEFT trains copies of some modules.
Targets = Mapping[str, list[Tensor]]


@dataclass
class Match:
    # For each tensor, its values by their keys. A tied weight may have several.
    sources: dict[Tensor, dict[str, LazyTensor]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    # The conversions of transformers that were applied, which its `save_pretrained` reverts.
    conversions: list[Any] | None = None


def is_from_transformers(model: object) -> bool:
    module = sys.modules.get("transformers.modeling_utils")
    return module is not None and isinstance(model, module.PreTrainedModel)


def match_names(targets: Targets, saved: Mapping[str, Tensor]) -> Match:
    """Takes each key as it is."""
    return _match(targets, [(key, key, values) for key, values in saved.items()])


def match_as_transformers(model: Any, targets: Targets, saved: Mapping[str, Tensor]) -> Match:
    """Renames and converts as `from_pretrained` does, and passes over what it passes over."""
    from transformers.conversion_mapping import get_model_conversion_mapping

    conversions = get_model_conversion_mapping(model)
    match = _match(targets, _converted(model, conversions, targets, saved))
    match.conversions = [each for each in conversions if each.was_used()]
    left = SimpleNamespace(missing_keys={*match.missing}, unexpected_keys={*match.unexpected})
    model._adjust_missing_and_unexpected_keys(left)
    # A model may declare that a parameter can be missing, as its head is when it is tied.
    learned = {x for x in match.missing if isinstance(targets[x][0], torch.nn.Parameter)}
    left.missing_keys |= learned.difference(model._keys_to_ignore_on_save or ())
    match.missing = [name for name in match.missing if name in left.missing_keys]
    match.unexpected = [name for name in match.unexpected if name in left.unexpected_keys]
    return match


def _match(targets: Targets, named: list[tuple[str, str, Tensor]]) -> Match:
    """`named` has the model's name, the file's key and the values of each saved tensor."""
    match = Match()
    for name, key, values in named:
        if name not in targets:
            match.unexpected.append(name)
        for tensor in targets.get(name, ()):
            if values.shape != tensor.shape or _kind(values) != _kind(tensor):
                raise Error(
                    f'"{key}" is {_type_of(values)}, '
                    f'but the model\'s "{name}" is {_type_of(tensor)}'
                )
            match.sources.setdefault(tensor, {})[key] = as_lazy(values)
    match.missing = [name for name, tensors in targets.items() if tensors[0] not in match.sources]
    return match


def _converted(
    model: Any, conversions: list[Any], targets: Targets, saved: Mapping[str, Tensor]
) -> list[tuple[str, str, Tensor]]:
    from transformers import core_model_loading as loading

    renamings = [each for each in conversions if isinstance(each, loading.WeightRenaming)]
    converters = [each for each in conversions if isinstance(each, loading.WeightConverter)]
    names: Any = targets
    named: list[tuple[str, str, Tensor]] = []
    # By the name of its first result, a conversion's patterns with the keys that they match.
    operands: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for key in sorted(saved, key=loading.dot_natural_key):
        prefix = model.base_model_prefix
        name, pattern = loading.rename_source_key(key, renamings, converters, prefix, names)
        if name not in targets and key in targets:
            name, pattern = key, None
        if pattern is None or name not in targets:
            named.append((name, key, saved[key]))
        else:
            operands[name].append((pattern, key))
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    for first, keys in operands.items():
        converter: Any = copy.deepcopy(by_pattern[keys[0][0]])
        shown = keys[0][1] + (", ..." if len(keys) > 1 else "")
        for pattern, key in keys:
            converter.add_tensor(first, key, pattern, saved[key])
        try:
            results = converter.convert(first, model=model, config=model.config)
        except (ValueError, RuntimeError, LookupError) as cause:
            raise Error(f'"{shown}" cannot be converted to "{first}": {cause}') from cause
        named += [(name, shown, x[0] if isinstance(x, list) else x) for name, x in results.items()]
    return named


def _kind(tensor: Tensor) -> bool:
    """Floats convert to floats and integers to integers. Integers for floats are quantized."""
    return tensor.is_floating_point()


def _type_of(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"

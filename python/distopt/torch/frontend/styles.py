"""The tensor-parallel styles that a model brings with it, as Hugging Face's do."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from distopt.torch.ir.values import Function
from distopt.torch.source.names import without_wrappers

# Where PEFT's wrappers keep the layers that have the original's shape.
_WRAPPERS = re.compile(r"\.(base_layer|original_module|modules_to_save\.[^.]+)(?=\.|$)")
# The styles of the stacked weights in Hugging Face's interface for experts.
_EXPERTS = {"gate_up_proj": "packed_colwise", "up_proj": "colwise", "down_proj": "rowwise"}


def own_styles(model: torch.nn.Module, function: Function) -> dict[str, Any]:
    """Returns the styles by pattern.

    A family of models shares a plan, so unused patterns are dropped.
    """
    names = _names(function)
    return {
        target: style
        for pattern, style in _declared(model, "")
        for target in _targets(pattern, names)
    }


def _targets(pattern: str, names: set[tuple[str, ...]]) -> list[str]:
    """Points a pattern at the layers that adapters wrap, or that are inside a wrapped block.

    The compiler shards the adapters to match.
    """
    parts = pattern.split(".")
    matched = {name for name in names if _matches(parts, _unwrapped(name))}
    # A table with trainable tokens is rewritten in each call, and so is no plain layer.
    matched = {name for name in matched if (*name, "token_adapter") not in names}
    layers = sorted(matched - {name[:end] for name in matched for end in range(len(name))})
    if layers and all(len(name) == len(parts) for name in layers):
        return [pattern]
    # The numbers of layers become stars again, wherever that names no further module.
    general = {tuple("*" if x.isdigit() else x for x in name): None for name in layers}
    if {name for name in names if any(_matches(x, name) for x in general)} != set(layers):
        return list(map(".".join, layers))
    return list(map(".".join, general))


def _unwrapped(name: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_WRAPPERS.sub("", ".".join(name)).split("."))


def _declared(module: torch.nn.Module, prefix: str) -> Iterator[tuple[str, Any]]:
    """A module's plan covers all that is inside it."""
    plan = _own_attribute(module, "_tp_plan") or _own_attribute(module, "tp_plan")
    if not plan and getattr(module, "base_model", None) is module:
        plan = getattr(getattr(module, "config", None), "base_model_tp_plan", None)
    if plan and isinstance(plan, Mapping):
        for key, style in {**_of_experts(module), **plan}.items():
            yield without_wrappers(prefix + key), style
    else:
        for name, child in module.named_children():
            yield from _declared(child, f"{prefix}{name}.")


def _of_experts(module: torch.nn.Module) -> dict[str, str]:
    """Returns the experts' styles. Hugging Face lists these large weights only in its `ep` plan."""
    plan, styles = _own_attribute(module, "_ep_plan"), _EXPERTS
    if not isinstance(plan, Mapping):
        return {}
    if any(vars(each).get("is_concatenated") is False for each in module.modules()):
        styles = styles | {"gate_up_proj": "colwise"}
    stacks = {key: key.rpartition(".")[2] for key in plan if plan[key] == "grouped_gemm"}
    return {key: styles[name] for key, name in stacks.items() if name in styles}


def _own_attribute(module: torch.nn.Module, name: str) -> object:
    """Reads an attribute, unless a wrapper forwards it from an inner model with other paths."""
    return inspect.getattr_static(module, name, None) and getattr(module, name)


def _names(function: Function) -> set[tuple[str, ...]]:
    """Returns the names that the compiler knows, split at dots: tensors, and modules in use."""
    state = [
        argument for argument in function.arguments if argument.role in ("parameter", "frozen")
    ]
    paths = {name for argument in state for name in (argument.name, *argument.aliases)}
    paths |= {op.origin.module for op in function.ops if op.origin and op.name != "constant"}
    split = [tuple(path.split(".")) for path in paths if path]
    return {parts[:end] for parts in split for end in range(1, len(parts) + 1)}


def _matches(pattern: Sequence[str], name: tuple[str, ...]) -> bool:
    return len(pattern) == len(name) and all(
        wanted in ("*", part) for wanted, part in zip(pattern, name, strict=True)
    )

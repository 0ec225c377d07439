"""Splits a call's keywords into the program's inputs and the Python values beside them.

    Batch.of({"features": {"x": x, "scale": 0.5}, "mask": None}, model)

has the tensor `features.x`, and the values `features.scale` and `mask`. A container that holds no
tensor is one value.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import torch

from distopt.runtime.errors import Error
from distopt.torch.frontend import vision_inputs
from distopt.torch.source.names import join


class Nest(NamedTuple):
    """A container's type, and for each of its keys another container or the name of a leaf."""

    kind: type
    parts: tuple[tuple[Hashable, "Nest | str"], ...]

    def filled(self, leaves: Mapping[str, Any]) -> Any:
        parts = {
            key: vision_inputs.restored(leaves[part])
            if isinstance(part, str)
            else part.filled(leaves)
            for key, part in self.parts
        }
        return _container_of(self.kind, parts)


@dataclasses.dataclass(frozen=True)
class Batch:
    tensors: dict[str, torch.Tensor]
    values: dict[str, Any]
    nest: Nest

    @classmethod
    def of(cls, keywords: Mapping[str, Any], model: torch.nn.Module) -> Self:
        if not isinstance(keywords, Mapping):
            raise Error(
                f"the batch must be a dict of the model's keywords, not a {type(keywords).__name__}"
            )
        for key in keywords:
            if not isinstance(key, str):
                raise Error(f"the batch's keys must be the model's keywords, not {key!r}")
        leaves: dict[str, Any] = {}
        nest = _split(dict, vision_inputs.for_capture(model, keywords), "", leaves)
        tensors = {name: x for name, x in leaves.items() if isinstance(x, torch.Tensor)}
        return cls(tensors, {x: leaves[x] for x in leaves if x not in tensors}, nest)

    def with_tensors(self, tensors: dict[str, torch.Tensor]) -> Self:
        return dataclasses.replace(self, tensors=tensors)


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """Returns a container's items or a record's fields, and None for anything else."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names} | getattr(value, "__dict__", {})
    return vars(value) if isinstance(value, SimpleNamespace) else None


def _container_of(kind: Any, parts: dict[Any, Any]) -> Any:
    if issubclass(kind, Mapping):
        return kind(None, parts) if kind is defaultdict else kind(parts)
    if issubclass(kind, list | tuple):
        return getattr(kind, "_make", kind)(parts.values())
    record = kind.__new__(kind)
    for name, part in parts.items():
        object.__setattr__(record, name, part)
    return record


def _holds_tensors(value: Any) -> bool:
    parts = parts_of(value) or {}
    return any(isinstance(x, torch.Tensor) or _holds_tensors(x) for x in parts.values())


def _split(kind: type, parts: Mapping[Any, Any], path: str, leaves: dict[str, Any]) -> Nest:
    found: list[tuple[Hashable, Nest | str]] = []
    for key, part in parts.items():
        name = join(path, str(key))
        if not isinstance(part, torch.Tensor) and _holds_tensors(part):
            found.append((key, _split(type(part), parts_of(part) or {}, name, leaves)))
        elif name in leaves:
            raise Error(f'two entries of the batch have the name "{name}"')
        else:
            leaves[name] = part
            found.append((key, name))
    return Nest(kind, tuple(found))

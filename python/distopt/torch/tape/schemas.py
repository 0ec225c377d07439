"""What an op's schema and tags say about its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves


def is_seeded(op: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


def is_view(op: OpOverload) -> bool:
    return op.is_view or torch.Tag.inplace_view in op.tags


def by_name(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns all of the op's arguments, with the defaults of those that were left out."""
    defaults = {parameter.name: parameter.default_value for parameter in op._schema.arguments}
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


def written_by(op: OpOverload, given: dict[str, Any], kind: type = torch.Tensor) -> list[Any]:
    """Returns the arguments that the op writes in place. In an FX graph, their `kind` is `Node`."""
    written = (p for p in op._schema.arguments if p.alias_info and p.alias_info.is_write)
    leaves = tree_leaves([given[parameter.name] for parameter in written])
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


def running_statistics(op: OpOverload, given: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that a batch norm updates, although its schema may not say so."""
    is_updating = "batch_norm" in op.name() and given.get("training", True)
    names = ("running_mean", "running_var") if is_updating else ()
    return tensors_in([given.get(name) for name in names])


def tensors_in(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]

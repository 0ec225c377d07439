"""The objects that a forward pass has reached, as they were before it ran."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from distopt.torch.host.containers import CACHED_RESULTS, NAMES, Items, Kind, differences


@dataclass(eq=False)
class Node:
    """One object. `path` says how it was first reached, as in `layers.0.config.scale`."""

    value: Any
    path: str
    # What the traced code sees, which is a symbol in place of a number that varies.
    traced: Any
    # How many items of containers refer to the object.
    uses: int = 1
    containers: list[Container] = field(default_factory=list)


@dataclass(eq=False)
class Container:
    """The items of one kind that an object holds."""

    node: Node
    kind: Kind
    before: Items
    # The items that the forward pass may have read.
    children: dict[Any, Node] = field(default_factory=dict)
    # Whether the forward pass may also have seen which keys there are, and their order.
    keys_are_read: bool = False
    # The keys that the forward pass has assigned to, even if the value stayed the same.
    assigned: set[Any] = field(default_factory=set)
    # `assigned`, plus the keys assigned before the pass, as by `eval()`. Their old values are
    # unread.
    overwritten: set[Any] = field(default_factory=set)
    # The symbols and wrappers that replace items while the model is traced.
    substitutes: Items = field(default_factory=dict)

    def path(self, key: Any) -> str:
        return self.kind.path(self.node.path, key)

    def substitute(self, key: Any, value: object) -> None:
        self.substitutes[key] = value
        self.kind.write(self.node.value, {key: value})

    def can_be_assigned(self, key: Any) -> bool:
        """False for a global that the forward pass never names, which another thread may change."""
        if self.kind is CACHED_RESULTS:
            return False
        return self.keys_are_read or self.kind is not NAMES or key in self.children

    def restore(self) -> None:
        changes = differences(self.kind.read(self.node.value), self.before)
        if changes := {key: value for key, value in changes.items() if self.can_be_assigned(key)}:
            self.kind.write(self.node.value, changes)


# The present values of the nodes that have been replaced since the trace.
Bindings = dict[Node, Any]


def is_tensor(value: object) -> bool:
    """Unlike `isinstance`, this reads no attribute of the value."""
    return issubclass(type(value), torch.Tensor)


def is_number(value: object) -> bool:
    return type(value) in (int, float) or issubclass(type(value), np.integer | np.floating)


def is_integer(number: object) -> bool:
    return issubclass(type(number), int | np.integer)

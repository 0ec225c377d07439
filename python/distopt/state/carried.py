"""What a forward pass carries from one call to the next outside the model's `state_dict`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_all

from distopt.frontend import Forward
from distopt.frontend.host.containers import ABSENT
from distopt.frontend.host.effects import Assignment
from distopt.frontend.host.nodes import Node, is_number

_PLAIN = (type(None), bool, str, torch.Tensor)


class Carried:
    """Counters, flags and running averages in attributes, which a resumed run needs too."""

    def __init__(self) -> None:
        self._assigned: dict[str, Assignment] = {}
        self._written: dict[str, Node] = {}
        # Loaded values whose places no trace has shown yet, as under `model.eval()`.
        self._waiting: dict[str, Any] = {}

    def note(self, forward: Forward) -> bool:
        """Returns whether the model has been given loaded values, which outdates the trace."""
        state = forward.interface.state
        for each in forward.effects.assignments:
            if each.replaced and each.replaced not in state:
                self._assigned[each.path] = each
        self._written |= {node.path: node for node in forward.interface.writes.values()}
        return self._restore()

    def values(self, is_weight: Callable[[Any], bool]) -> dict[str, Any]:
        values = {path: node.value for path, node in self._written.items()}
        for path, each in self._assigned.items():
            container = each.container
            values[path] = container.kind.read(container.node.value).get(each.key, ABSENT)

        def is_saved(leaf: Any) -> bool:
            return (is_number(leaf) or isinstance(leaf, _PLAIN)) and not is_weight(leaf)

        return {path: x for path, x in values.items() if tree_all(is_saved, x)} | self._waiting

    def load(self, values: dict[str, Any]) -> None:
        self._waiting = dict(values)
        self._restore()

    def _restore(self) -> bool:
        paths = self._waiting.keys() & (self._assigned.keys() | self._written.keys())
        for path in paths:
            value = self._waiting.pop(path)
            if each := self._assigned.get(path):
                each.container.kind.write(each.container.node.value, {each.key: value})
            else:
                self._written[path].value.detach().copy_(value)
        return bool(paths)

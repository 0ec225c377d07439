"""Checks before each step that a trace still matches what the forward pass would do.

These checks are what TorchDynamo calls guards. A trace is valid while each item that was read is
still the same object, or an object that the forward pass cannot tell from the original:

    model.mode = "".join(["fa", "st"])   # An equal string, so the trace is valid.
    model.mask = model.mask.flip(0)      # A tensor of the same type. The new tensor is *bound*.
    model.scale = 0.5                    # Valid, and bound, if `scale` was traced as a symbol.
    model.mode = "slow"                  # The trace is outdated.
"""

from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np
import torch

from distopt.torch.host.containers import ABSENT, Indirect
from distopt.torch.host.logs import Log
from distopt.torch.host.nodes import (
    Bindings,
    Container,
    Node,
    is_integer,
    is_number,
    is_tensor,
)
from distopt.torch.host.numbers import Numbers
from distopt.torch.host.objects import Objects, is_same_array
from distopt.torch.host.snapshot import Snapshot, are_identical, prefetched, version_of
from distopt.torch.storage.guards import Guards, is_guarded

# If at most this many containers change in a step, they are polled in later steps.
_MOST_POLLED = 256
_COMPARED = (bool, str, bytes, complex, range, slice, frozenset, Enum, torch.device, np.bool_)


class Outdated(Exception):
    """The trace is no longer valid. The message is the path of the value that has changed."""


class Dependencies:
    """Most containers never change, and one snapshot covers them. The others are polled."""

    def __init__(self, objects: Objects, numbers: Numbers) -> None:
        self._numbers, self._arrays = numbers, objects.arrays
        self.containers = [
            each for each in objects.containers if each.keys_are_read or each.children
        ]
        self._tensors = [node for node in objects.nodes if is_tensor(node.value)]
        self._modules = [
            n.value for n in objects.nodes if issubclass(type(n.value), torch.nn.Module)
        ]
        self._classes = list(map(type, self._modules))
        with torch._C.DisableTorchFunction():
            self._flags = [(node, node.value.requires_grad) for node in self._tensors]
            self._types = {node: _type_of(node.value) for node in self._tensors}
        self._epoch, self._watched = Guards.epoch, self._flags
        self._namespaces = [space for space, _ in objects.library_names.values()]
        self._names = [name for _, name in objects.library_names.values()]
        self._functions = list(map(dict.get, self._namespaces, self._names))
        for container in self.containers:
            # The script's other objects, such as an old batch, must not be kept alive.
            container.before = {
                key: value for key, value in container.before.items() if key in container.children
            }
        self._polled: list[Container] = []
        self._seen: dict[Container, object] = {}
        self._choose_polled([])

    def check(self) -> Bindings:
        """Returns the new values of the nodes that have been replaced, or raises `Outdated`."""
        with torch._C.DisableTorchFunction():
            self._check_identities()
            if not self._snapshot.is_current():
                self._update_polled()
            bindings: Bindings = {}
            for container in self._polled:
                self._match_items(container, container.node.value, bindings)
            self._check_distinct(bindings)
        for node, copy in self._arrays.items():
            if not is_same_array(bindings.get(node, node.value), copy):
                raise Outdated(node.path)
        if path := self._numbers.broken_guard(bindings):
            raise Outdated(path)
        return bindings

    def _check_identities(self) -> None:
        self._check_flags()
        if list(map(type, prefetched(self._modules))) != self._classes:
            raise Outdated("the class of a module")
        if not are_identical(list(map(dict.get, self._namespaces, self._names)), self._functions):
            raise Outdated("a function of a library")

    def _check_flags(self) -> None:
        """Checks `requires_grad`.

        A guarded tensor reports a change, so most tensors are skipped.
        """
        is_quiet, self._epoch = self._epoch == Guards.epoch, Guards.epoch
        if not is_quiet:
            self._watched = self._flags
        for node, flag in self._watched:
            if node.value.requires_grad != flag:
                raise Outdated(f"{node.path}.requires_grad")
        if is_quiet:
            self._watched = [(x, flag) for x, flag in self._watched if not is_guarded(x.value)]

    def _update_polled(self) -> None:
        changed = [each for each, seen in self._seen.items() if version_of(_holder(each)) != seen]
        for container in changed:
            self._match_items(container, container.node.value, {})
        is_few = len(self._polled) + len(changed) <= _MOST_POLLED
        self._choose_polled([*self._polled, *changed] if is_few else [])

    def _choose_polled(self, polled: Iterable[Container]) -> None:
        chosen = {*polled, *filter(_must_be_polled, self.containers)}
        self._polled = [each for each in self.containers if each in chosen]
        steady = [each for each in self.containers if each not in chosen]
        self._seen = {each: version_of(_holder(each)) for each in steady}
        self._snapshot = Snapshot(map(_holder, steady))

    def _match_items(self, container: Container, owner: object, bindings: Bindings) -> None:
        items = container.kind.view(owner)
        if container.keys_are_read and list(items) != list(container.before):
            raise Outdated(container.node.path or "the model")
        for key, child in container.children.items():
            value = items.get(key, ABSENT)
            if value is not child.value:
                self._match(child, value, bindings)
            elif child in bindings:
                # The script has both replaced the container and changed the old one.
                raise Outdated(child.path)

    def _match(self, node: Node, value: Any, bindings: Bindings) -> None:
        """Matches a value that has taken the place of the node's."""
        if not self._is_alike(node, value) or bindings.setdefault(node, value) is not value:
            raise Outdated(node.path)
        if not is_tensor(value):
            for container in node.containers:
                self._match_items(container, value, bindings)

    def _is_alike(self, node: Node, value: Any) -> bool:
        old = node.value
        if is_number(old) and node.traced is not old:
            return is_number(value) and is_integer(value) == is_integer(old)
        if node.uses > 1:
            return False
        if is_tensor(old):
            is_plain = is_tensor(value) and not isinstance(value, torch.nn.Parameter)
            return is_plain and _type_of(value) == self._types[node]
        if type(value) is not type(old) or isinstance(old, torch.nn.Module | type):
            return False
        if is_number(old) or isinstance(old, _COMPARED):
            return bool(value == old)
        return bool(node.containers) or node in self._arrays or type(node.traced) is Log

    def _check_distinct(self, bindings: Bindings) -> None:
        """A tensor that is now in two places would be two arguments of the program."""
        if replaced := [node for node in bindings if is_tensor(node.value)]:
            present = {id(bindings.get(node, node.value)) for node in self._tensors}
            if len(present) < len(self._tensors):
                raise Outdated(replaced[0].path)


def _type_of(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.dtype, tensor.device, tensor.layout, tensor.requires_grad


def _holder(container: Container) -> Any:
    return container.kind.holder(container.node.value)


def _must_be_polled(container: Container) -> bool:
    """Whether an item has been replaced since the trace, or no snapshot can see the container."""
    if isinstance(container.kind, Indirect):
        return True
    items = container.kind.view(container.node.value)
    present = [items.get(key, ABSENT) for key in container.children]
    if container.keys_are_read and list(items) != list(container.before):
        return True
    return not are_identical(present, [child.value for child in container.children.values()])

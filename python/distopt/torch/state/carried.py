"""What a forward pass carries from one call to the next outside the model's `state_dict`."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from distopt.torch.frontend import Forward
from distopt.torch.host.containers import ABSENT, ATTRIBUTES, NAMES, Kind
from distopt.torch.host.effects import Assignment
from distopt.torch.host.nodes import Container, Node
from distopt.torch.source.code import is_of_a_package
from distopt.torch.source.names import without_wrappers


@dataclass
class _Place:
    owner: object
    kind: Kind
    key: Any

    @classmethod
    def within(cls, container: Container, key: Any) -> "_Place":
        return cls(container.node.value, container.kind, key)

    def get(self) -> Any:
        return self.kind.view(self.owner).get(self.key, ABSENT)

    def set(self, value: Any) -> None:
        self.kind.write(self.owner, {self.key: value})


class Carried:
    """Counters, flags and running averages in attributes, which a resumed run needs too.

    A value is identified by its path, such as `layers.0.calls`. Beyond a module's own attributes,
    only a trace shows which object a path leads to. A loaded value with such a path therefore waits
    until a trace reads or assigns that path.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        # The places that traces have read.
        self._read: dict[str, _Place] = {}
        # The places that traces assign to, each with its value before the first step.
        self._assigned: dict[str, tuple[_Place, Any]] = {}
        # The tensors that traces write in place.
        self._written: dict[str, Node] = {}
        self._waiting: dict[str, Any] = {}

    def note(self, forward: Forward) -> bool:
        """Records a trace's places.

        Returns whether a loaded value was restored, which outdates it.
        """
        for container in forward.dependencies.containers:
            for key, child in container.children.items():
                # A module's buffer is first looked for among its attributes, under the same path.
                if child.value is not ABSENT or container.path(key) not in self._read:
                    self._read[container.path(key)] = _Place.within(container, key)
        for each in _without_setup(forward):
            # What a package keeps in its globals, such as a cache, is no part of a run.
            is_packages = is_of_a_package(each.path, self._model)
            if each.replaced not in forward.interface.state and not is_packages:
                self._add(each.path, _Place.within(each.container, each.key))
        self._written |= {node.path: node for node in forward.interface.writes.values()}
        return self._restore()

    def values(self) -> dict[str, Any]:
        values = {path: self._written_now(path) for path in self._written}
        values |= {path: place.get() for path, (place, _) in self._assigned.items()}
        return {path: x for path, x in values.items() if x is not ABSENT} | self._waiting

    def is_read(self, path: str) -> bool:
        return path in self._read

    def load(self, values: dict[str, Any], weights: Collection[str]) -> None:
        """Restores saved values. A place that the saved run never assigned gets its first value."""
        for path in self._assigned.keys() - values.keys() - set(weights):
            place, first = self._assigned[path]
            place.set(first)
        modules = {without_wrappers(path): each for path, each in self._model.named_modules()}
        for path in values.keys() - self._assigned.keys():
            owner, _, name = path.rpartition(".")
            if (module := modules.get(owner)) is not None and name.isidentifier():
                where = (
                    (module._buffers, NAMES) if name in module._buffers else (module, ATTRIBUTES)
                )
                self._add(path, _Place(*where, name))
        self._waiting = dict(values)
        self._restore()

    def _written_now(self, path: str) -> Any:
        """Reads `path` anew, since the script may have replaced the traced tensor."""
        return self._read[path].get() if path in self._read else self._written[path].value

    def _add(self, path: str, place: _Place) -> None:
        self._assigned[path] = place, self._assigned.get(path, (place, place.get()))[1]

    def _restore(self) -> bool:
        paths = [x for x in self._waiting if x in self._assigned or x in self._read]
        for path in paths:
            value = self._waiting.pop(path)
            place = self._assigned[path][0] if path in self._assigned else self._read[path]
            self._add(path, place)
            if path in self._written:
                self._written_now(path).detach().copy_(value)
            else:
                place.set(_on_device_of(value, place.get()))
        return bool(paths)


def _on_device_of(loaded: Any, present: Any) -> Any:
    """A checkpoint's tensor goes to the device of the tensor that it replaces."""
    are_tensors = isinstance(loaded, torch.Tensor) and isinstance(present, torch.Tensor)
    return loaded.to(present.device) if are_tensors and not present.is_meta else loaded


def _without_setup(forward: Forward) -> list[Assignment]:
    """Returns the assignments, except those that install hooks and the flags that record this.

    A resumed run must install the hooks again, so it must not restore the flags. A flag in a module
    whose tensors the pass also sets is assumed to describe those tensors, and is kept.
    """
    assignments = forward.effects.assignments
    if not any(callable(each.value) for each in assignments):
        return assignments
    paths = [path for path, _ in forward.effects.tensors]
    paths += [argument.name for argument in forward.function.updates]
    with_tensors = {path.rpartition(".")[0] for path in paths}
    return [
        each
        for each in assignments
        if not callable(each.value)
        and (not isinstance(each.value, bool) or each.container.node.path in with_tensors)
    ]

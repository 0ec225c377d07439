"""Records what a forward pass assigns and prints, and replays these side effects after each step.

The containers are compared before and after the trace. For

    self.last = {"loss": loss.detach(), "calls": self.calls + 1}

the recorded value is a dict of a traced tensor and a symbol. The tensor becomes a result of the
program. After a step, `apply` deep-copies the dict with the step's values in place of both, and
assigns the copy.
"""

import copy
import copyreg
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import IOBase
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_all

from distopt.torch.host.containers import ABSENT, ELEMENTS, Fields, Items, Opaque, differences
from distopt.torch.host.logs import growth_of
from distopt.torch.host.messages import Message
from distopt.torch.host.nodes import Bindings, Container, Node, is_number, is_tensor
from distopt.torch.host.numbers import Symbol
from distopt.torch.host.objects import Objects, is_same_array
from distopt.torch.host.texts import Texts
from distopt.torch.source.problems import Problems


@dataclass(eq=False)
class Assignment:
    container: Container
    key: Any
    value: Any

    @property
    def path(self) -> str:
        return self.container.path(self.key)

    @property
    def replaced(self) -> Node | None:
        """The earlier value, if the forward pass may have read it."""
        return self.container.children.get(self.key)


def begin_effects(objects: Objects) -> dict[Container, Items]:
    """Returns the present items of all containers. Earlier assignments do not count as effects."""
    for container in objects.containers:
        container.assigned.clear()
    return {each: each.kind.read(each.node.value) for each in objects.containers}


class Effects:
    """The assignments since `start`. A container that `start` lacks was first reached later."""

    def __init__(
        self,
        objects: Objects,
        start: dict[Container, Items],
        messages: list[Message],
        texts: Texts[Symbol],
        problems: Problems,
    ) -> None:
        self.assignments: list[Assignment] = []
        # The traced tensors in the assigned values, each with the path of its assignment.
        self.tensors: list[tuple[str, torch.Tensor]] = []
        self._symbols: list[Symbol] = []
        self._deferred: list[Node] = []
        # The paths of the lists that have grown, and were not traced as logs.
        self.grown: set[str] = set()
        messages = [*messages, *(Message(list.append, each) for each in objects.appends)]
        self._messages, self._texts, self._templates = messages, texts, list[Any]()
        # The objects in the assigned values that existed before the trace, and are never copied.
        self._kept: list[tuple[Node | None, object]] = []
        self._objects, self._seen = objects, set[int]()
        for container in objects.containers:
            self._compare(container, start.get(container), problems)
        for node, array in objects.arrays.items():
            if not is_same_array(node.value, array):
                problems.add(f'a change to the NumPy array "{node.path}"; make it a buffer')
        for assignment in self.assignments:
            self._gather(assignment.value, assignment.path, problems)
        for message in messages:
            self._gather(message.arguments, "a message", problems)
        # These assignments are replayed like the others, but no checkpoint holds them.
        self._setup = _setup_of_packages(self.assignments, objects)
        self.assignments = [each for each in self.assignments if each not in self._setup]
        del self._objects, self._seen

    @property
    def counters(self) -> set[str]:
        """The paths of the numbers that the forward pass both reads and changes."""
        return {
            each.path
            for each in self.assignments
            if (old := each.replaced) and is_number(old.value)
            if each.value is not old.value and each.value is not old.traced
        }

    def apply(self, bindings: Bindings, values: Sequence[torch.Tensor]) -> None:
        """Replays the effects. `values` are the step's results for `tensors`."""
        if not (self.assignments or self._setup or self._messages):
            return
        memo: dict[int, Any] = {id(ABSENT): ABSENT}
        memo |= {id(x): bindings.get(node, node.value) if node else x for node, x in self._kept}
        memo |= {id(x): value for (_, x), value in zip(self.tensors, values, strict=True)}
        known = bindings | {node: memo[id(node.value)] for node in self._deferred}
        memo |= {id(symbol): symbol.formula(known) for symbol in self._symbols}
        for text in self._templates:
            memo[id(text)] = self._texts.filled(text, lambda symbol: memo[id(symbol)])
        changes: dict[Container, Items] = {}
        for each in (*self._setup, *self.assignments):
            changes.setdefault(each.container, {})[each.key] = copy.deepcopy(each.value, memo)
        for container, items in changes.items():
            container.kind.write(bindings.get(container.node, container.node.value), items)
        for send, arguments in self._messages:
            send(*copy.deepcopy(arguments, memo))

    def _compare(self, container: Container, start: Items | None, problems: Problems) -> None:
        after = container.kind.read(container.node.value)
        if start is None:
            start = container.before
        substitutes = container.substitutes
        changes = {
            key: value
            for key, value in differences(start, after).items()
            if key not in substitutes or substitutes[key] is not value
        }
        # Assigning an attribute its old value is an effect too, since the value may differ later.
        for key in container.assigned & after.keys():
            if start.get(key, ABSENT) is container.before.get(key, ABSENT):
                changes[key] = after[key]
        changes = {key: value for key, value in changes.items() if container.can_be_assigned(key)}
        grows = container.kind is ELEMENTS and changes and 0 < len(start) < len(after)
        if grows and getattr(container.node.value, "maxlen", None) is None:
            problems.add(growth_of(container.node.path))
            self.grown.add(container.node.path)
        if isinstance(container.kind, Opaque) and changes:
            problems.add(f'a change inside "{container.node.path}"; keep such state in a buffer')
        self.assignments += [Assignment(container, *item) for item in changes.items()]

    def _gather(self, value: Any, path: str, problems: Problems) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if type(value) is Symbol:
            self._symbols.append(value)
            self._deferred += value.deferred
            for source in value.deferred:
                self._gather(source.value, path, problems)
        elif issubclass(type(value), str | bytes) and (symbols := self._texts.values_in(value)):
            self._templates.append(value)
            for symbol in symbols:
                self._gather(symbol, path, problems)
        elif node := self._objects.node_of(value):
            self._kept.append((node, value))
        elif issubclass(type(value), torch.nn.Parameter | torch.nn.Module):
            problems.add(f'"{path}", a parameter or module that the forward pass makes or assigns')
        elif issubclass(type(value), FakeTensor):
            if isinstance(value, torch.nn.Parameter):
                problems.add(f'"{path}", a parameter that the forward pass makes')
            self.tensors.append((path, value))
        elif issubclass(type(value), torch.SymInt | torch.SymFloat | torch.SymBool):
            problems.add(f'"{path}", which holds numbers that depend on data; store the tensor')
        elif type(value) is FunctionType:
            count = len(self.tensors) + len(self._symbols)
            for cell in value.__closure__ or ():
                self._gather(cell.cell_contents, path, problems)
            if len(self.tensors) + len(self._symbols) > count:
                problems.add(f'"{path}", a function that holds values of the forward pass')
        elif (parts := _parts_of(value)) is not None:
            for part in parts:
                self._gather(part, path, problems)
        else:
            self._kept.append((None, value))


def _setup_of_packages(assignments: list[Assignment], objects: Objects) -> list[Assignment]:
    """Returns the assignments by which an installed package caches objects, and their flags."""
    packages = {each: root for each in assignments if (root := objects.package_at(each.path))}
    cached = [each for each in packages if not tree_all(_is_data, each.value)]
    caching = {packages[each] for each in cached}
    flags = [x for x, package in packages.items() if package in caching and type(x.value) is bool]
    return [*cached, *flags]


def _is_data(value: object) -> bool:
    return value is None or isinstance(value, Number | str | torch.Tensor | np.ndarray)


def _parts_of(value: Any) -> Iterator[Any] | None:
    """Returns the parts that a deep copy would copy, or None for a value that is not copied."""
    kind = type(value)
    if is_tensor(value) or issubclass(kind, type | ModuleType | IOBase):
        return None
    attributes = list(vars(value).values()) if kind.__dictoffset__ else []
    attributes += Fields(copyreg._slotnames(kind)).read(value).values()  # type: ignore[attr-defined]
    if issubclass(kind, dict):
        return iter([*value.keys(), *value.values(), *attributes])
    if issubclass(kind, list | tuple | set | deque):
        return iter([*value, *attributes])
    return iter(attributes) if attributes else None

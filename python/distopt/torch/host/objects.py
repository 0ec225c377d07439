"""Finds the Python objects that a forward pass reaches, as it runs.

The walk is lazy where it can be. An object's attribute is visited when the traced code first reads
it, so a data set or a log that is merely attached to the model costs nothing and may change freely.
Reads of dicts, lists, closures and global variables cannot be intercepted, so every item that the
code could read there is visited.

For example, `self.config.scales[0]` visits `config`, then `scales`, and then every element of that
list. It visits no other attribute of `config`.
"""

import contextlib
import copyreg
import io
import logging
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.nn.modules import module as modules

from distopt.torch.host.containers import (
    ABSENT,
    ATTRIBUTES,
    CACHE,
    CACHED_RESULTS,
    CELL,
    CLASS_ATTRIBUTES,
    CLOSURE,
    ELEMENTS,
    ENTRIES,
    HOOKS,
    NAMES,
    PARTS,
    Fields,
    Indirect,
    Kind,
)
from distopt.torch.host.history import History
from distopt.torch.host.indirections import hidden_state_of, indirection_of
from distopt.torch.host.interception import Interceptor
from distopt.torch.host.logs import Log, growth_of
from distopt.torch.host.namespaces import Namespaces
from distopt.torch.host.nodes import Container, Node, is_number, is_tensor
from distopt.torch.host.numbers import Numbers, Symbol
from distopt.torch.source import code
from distopt.torch.source.names import without_wrappers
from distopt.torch.source.problems import Problems

_ATOMS = (type(None), bool, str, bytes, Enum, torch.dtype, torch.device, logging.Logger)
# The objects of these packages are no part of a model, and change as it is traced.
_TRACERS_OWN = ("torch._", "torch.fx.", "distopt.torch.", "distopt.runtime.")
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_GLOBAL_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


class Objects(contextlib.ExitStack):
    """While entered, it intercepts attribute reads. On exit, it restores every object."""

    def __init__(
        self,
        model: torch.nn.Module,
        others: Mapping[str, object],
        history: History,
        numbers: Numbers,
        problems: Problems,
    ) -> None:
        """The traced code reaches `others` too. Their paths begin with their keys."""
        super().__init__()
        self.containers: list[Container] = []
        # What the traced code has appended to the lists that are logs: each list and an element.
        self.appends: list[tuple[list[Any], Any]] = []
        self._problems = problems
        # NumPy's arrays, each with a copy.
        self.arrays: dict[Node, np.ndarray[Any, Any]] = {}
        # PyTorch's and Python's functions that the code calls by name, which a script may patch.
        self.library_names: code.Lookups = {}
        # These listeners get each object before the traced code can use it.
        self.on_reach: list[Callable[[Node], None]] = []
        # This hook returns the wrapper that the traced code gets in place of a function, if any.
        self.wrapper_for: Callable[[object], object | None] = lambda function: None
        # This hook gets the path of each attribute that is advanced like a counter.
        self.on_count: Callable[[str], None] = lambda path: None
        self.namespaces = Namespaces(self, needs_shadows=history.needs_shadows)
        self._model, self._others, self._history, self._numbers = model, others, history, numbers
        self._nodes: dict[int, Node] = {}
        self._attributes: dict[int, Container] = {}
        self._module_attributes: list[Container] = []
        # The model's modules, the hooks of all modules, and the other objects.
        self._roots: list[Node] = []
        self._pending: deque[Node] = deque()
        self._interceptor = Interceptor(self._note_read, self._note_write)

    def __enter__(self) -> "Objects":
        self.callback(self._restore)
        self.enter_context(self._interceptor)
        named = list(self._model.named_modules())
        nodes = [self._new_node(module, without_wrappers(path)) for path, module in named]
        for node in nodes:
            self._add_module(node)
        for node in nodes:
            self._read_registries(node)
        for name in _GLOBAL_HOOKS:
            hooks = self.add(self._new_node(getattr(modules, f"_global_{name}"), name), HOOKS)
            self.enter_context(mock.patch.dict(hooks.node.value, hooks.before, clear=True))
            self._read_all(hooks)
            nodes.append(hooks.node)
        self._roots = [*nodes, *(self.visit(each, path) for path, each in self._others.items())]
        return self

    @property
    def nodes(self) -> Iterable[Node]:
        """The nodes of the objects that can change or be shared."""
        return self._nodes.values()

    def node_of(self, value: object) -> Node | None:
        return self._nodes.get(id(value))

    def buffers(self) -> set[Node]:
        registries = (each.children["_buffers"] for each in self._module_attributes)
        return {x for node in registries for x in node.containers[0].children.values()}

    def package_at(self, path: str) -> str | None:
        """The installed package or class at which the path begins, if there is one."""
        root = code.root_of(path, self._model)
        return root if root in self.namespaces.installed else None

    def in_use(self) -> set[Node]:
        """Leaves out the objects that only an unused variable of a module or class leads to."""
        found = {*self.namespaces.named(), *self._roots}
        pending = list(found)
        while pending:
            new = {x for each in pending.pop().containers for x in each.children.values()} - found
            found |= new
            pending += new
        return found

    def visit(self, value: Any, path: str, *, is_writable: bool = True) -> Node:
        """Returns the value's node.

        A number can become a symbol only if its container `is_writable`.
        """
        kind = type(value)
        if value is ABSENT or issubclass(kind, _ATOMS):
            return Node(value, path, value)
        if is_number(value):
            node = Node(value, path, value)
            if is_writable and self._history.varies(path, value) and self._history.allows_symbols:
                node.traced = self._numbers.symbol_for(node)
            return node
        if is_writable and (wrapper := self.wrapper_for(value)):
            return Node(value, path, wrapper)
        if issubclass(kind, tuple):
            return self._visit_tuple(value, path, is_writable)
        if known := self.node_of(value):
            if type(known.traced) is Log and not is_writable:
                self._problems.add(growth_of(known.path))
            known.uses += 1
            return known
        node = self._new_node(value, path)
        if kind is list and is_writable and path in self._history.logs:
            node.traced = Log(path, lambda x: self.appends.append((value, x)), self._problems)
            self._nodes[id(node.traced)] = node
            return node
        for listener in self.on_reach:
            listener(node)
        # The outermost visit does the work, since a chain of calls can be deeper than the stack.
        self._pending.append(node)
        if len(self._pending) == 1:
            while self._pending:
                self._look_into(self._pending[0])
                self._pending.popleft()
        return node

    def add(self, node: Node, kind: Kind) -> Container:
        container = Container(node, kind, kind.read(node.value))
        node.containers.append(container)
        self.containers.append(container)
        return container

    def read(self, container: Container, key: Any, *, is_writable: bool = True) -> Node:
        if key not in container.children:
            value = container.before.get(key, ABSENT)
            # A cycle of references comes back here before the visit ends.
            container.children[key] = Node(value, container.path(key), value)
            if container.kind is CLASS_ATTRIBUTES:
                is_writable &= Interceptor.can_intercept(container.node.value)
            child = self.visit(value, container.path(key), is_writable=is_writable)
            container.children[key] = child
            if (
                child.traced is not value
                and container.kind.read(container.node.value)[key] is value
            ):
                container.substitute(key, child.traced)
        return container.children[key]

    def depend_on(self, owner: object, indirection: Indirect) -> None:
        self._read_all(self.add(Node(owner, str(owner), owner), indirection), is_writable=False)

    def _new_node(self, value: object, path: str) -> Node:
        self._nodes[id(value)] = node = Node(value, path, value)
        return node

    def _visit_tuple(self, value: Any, path: str, is_writable: bool) -> Node:
        node, kind = Node(value, path, value), type(value)
        rebuild = tuple if kind is tuple else getattr(kind, "_make", None)
        elements = Container(node, ELEMENTS, ELEMENTS.read(value), keys_are_read=True)
        for index, element in enumerate(value):
            elements.children[index] = self.visit(
                element, elements.path(index), is_writable=is_writable and rebuild is not None
            )
        node.containers.append(elements)
        children = elements.children.values()
        if rebuild and any(child.traced is not child.value for child in children):
            node.traced = rebuild(child.traced for child in children)
        return node

    def _look_into(self, node: Node) -> None:
        value, kind = node.value, type(node.value)
        if is_tensor(value):
            self._read_all(self.add(node, ATTRIBUTES))
        elif issubclass(kind, np.ndarray):
            self.arrays[node] = value.copy()
        elif issubclass(kind, torch.nn.Module):
            self._add_module(node)
            self._read_registries(node)
        elif issubclass(kind, type | ModuleType):
            self.namespaces.look_into(value)
        elif kind in PARTS:
            self._read_callable(node)
        elif kind is CellType:
            self._read_all(self.add(node, CELL))
        elif indirection := indirection_of(kind):
            self._read_all(self.add(node, indirection), is_writable=False)
        elif kind is BuiltinFunctionType:
            self.visit(value.__self__, node.path)
        elif not (code.module_of(kind).startswith(_TRACERS_OWN) or issubclass(kind, io.IOBase)):
            self._read_instance(node)

    def _read_instance(self, node: Node) -> None:
        kind = type(node.value)
        if issubclass(kind, dict):
            self._read_all(self.add(node, ENTRIES))
        elif issubclass(kind, list | deque | set):
            self._read_all(self.add(node, ELEMENTS), is_writable=not issubclass(kind, set))
        if state := hidden_state_of(kind):
            self._read_all(self.add(node, state), is_writable=False)
            self.visit(kind, kind.__name__)
        if slots := copyreg._slotnames(kind):  # type: ignore[attr-defined]
            self._read_all(self.add(node, Fields(slots)))
        if kind.__dictoffset__ and self._interceptor.can_intercept(kind):
            self._add_attributes(node)
        elif kind.__dictoffset__ and kind is not OrderedDict:
            self._read_all(self.add(node, ATTRIBUTES))

    def _read_callable(self, node: Node) -> None:
        function, parts = node.value, self.add(node, PARTS[type(node.value)])
        parts.keys_are_read = True
        for name in parts.before:
            self.read(parts, name, is_writable=name == "__defaults__")
        if type(function) is CACHE:
            self._read_cache(node)
        if type(function) is not FunctionType:
            return
        closure = Container(node, CLOSURE, CLOSURE.read(function), keys_are_read=True)
        node.containers.append(closure)
        for name in closure.before:
            self.read(closure, name)
        self.library_names |= code.library_functions(function)
        if code.is_platform(file := function.__code__.co_filename):
            return
        self._read_all(self.add(node, ATTRIBUTES))
        # The profiler reports no call of a library's function, or in another thread, so their
        # globals are read now. Other installed packages, such as a plotting package, are skipped
        # until they run.
        is_running = code.module_of(function).partition(".")[0] in self.namespaces.running
        if is_running or code.is_library(file) or not code.is_installed(file):
            self.namespaces.read_globals(function.__code__, function.__globals__)

    def _read_cache(self, node: Node) -> None:
        """A cache may hand out an object that the script changes, such as a package's settings."""
        cache, results = node.value, Container(node, CACHED_RESULTS, {})
        if not code.is_library_module(code.module_of(cache)):
            self._read_all(results := self.add(node, CACHED_RESULTS), is_writable=False)
        self.callback(_clear_if_used, cache, cache.cache_info().misses, results)

    def _add_module(self, node: Node) -> None:
        attributes = self._add_attributes(node)
        self._module_attributes.append(attributes)
        for name in _REGISTRIES:
            registry = attributes.children[name] = self._new_node(
                attributes.before[name], node.path
            )
            self.add(registry, NAMES)

    def _read_registries(self, module: Node) -> None:
        attributes = self._attributes[id(module.value)]
        for name in _REGISTRIES:
            self._read_all(attributes.children[name].containers[0])

    def _add_attributes(self, node: Node) -> Container:
        self._attributes[id(node.value)] = attributes = self.add(node, ATTRIBUTES)
        kind = type(node.value)
        if self._interceptor.intercept(kind):
            self.namespaces.read_special_methods(kind)
        return attributes

    def _read_all(self, container: Container, *, is_writable: bool = True) -> None:
        container.keys_are_read = True
        for key in container.before:
            self.read(container, key, is_writable=is_writable)

    def _note_read(self, owner: object, name: str) -> None:
        attributes = self._attributes.get(id(owner))
        if attributes is None or name in attributes.children or name in attributes.overwritten:
            return
        if name == "__dict__":
            # `Module.__getattr__` reads `__dict__` only for the registries, which are always
            # visited.
            if sys._getframe(2).f_globals is not vars(modules):
                self._read_all(attributes)
        elif not name.startswith("__"):
            self.read(attributes, name)
            self.namespaces.read_inherited(type(owner), name)

    def _note_write(self, owner: object, name: str, value: object) -> None:
        if attributes := self._attributes.get(id(owner)):
            is_new_symbol = type(value) is Symbol and value is not attributes.substitutes.get(name)
            if is_new_symbol and name in attributes.substitutes:
                self.on_count(attributes.path(name))
            attributes.assigned.add(name)
            attributes.overwritten.add(name)

    def _restore(self) -> None:
        for container in self.containers:
            container.restore()
        for node, copy in self.arrays.items():
            if not is_same_array(node.value, copy):
                node.value[...] = copy


def is_same_array(array: np.ndarray[Any, Any], other: np.ndarray[Any, Any]) -> bool:
    """Compares bytes, so that NaN equals itself."""
    is_alike = (array.shape, array.dtype) == (other.shape, other.dtype)
    return is_alike and array.tobytes() == other.tobytes()


def _clear_if_used(cache: Any, misses: int, results: Container) -> None:
    """Clears a cache that the trace has added to, since it would keep traced tensors."""
    if cache.cache_info().misses != misses:
        cache.cache_clear()
        results.before, results.children = {}, {}

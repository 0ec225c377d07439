"""Finds the Python objects that a forward pass reaches, as it runs.

The walk is lazy where it can be. An object's attribute is visited when the traced code first reads
it, so a data set or a log that merely hangs on the model costs nothing and may change freely. The
reads of dicts, lists, closures and global variables cannot be seen, so all that the code could
read of those is visited.
"""

import contextlib
import copyreg
import functools
import io
import logging
import os
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.nn.modules import module as modules

from distopt.frontend.host import code
from distopt.frontend.host.containers import (
    ABSENT,
    ATTRIBUTES,
    CELL,
    CLASS_ATTRIBUTES,
    CLOSURE,
    ELEMENTS,
    ENTRIES,
    HOOKS,
    NAMES,
    Fields,
    Indirect,
    Kind,
)
from distopt.frontend.host.history import History
from distopt.frontend.host.indirections import hidden_state_of, indirection_of
from distopt.frontend.host.interception import Interceptor
from distopt.frontend.host.nodes import Container, Node, is_number, is_tensor
from distopt.frontend.host.numbers import Numbers, Symbol
from distopt.frontend.host.shadows import EAGER_BUILTINS, SHADOWED_TYPES, shadow_of
from distopt.frontend.names import without_wrappers

_ATOMS = (type(None), bool, str, bytes, Enum, torch.dtype, torch.device, logging.Logger)
# The objects of these packages are no part of a model, and change as it is traced.
_TRACERS_OWN = ("torch._", "torch.fx.", "distopt.")
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_GLOBAL_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_NEVER_CALLED_IN_FORWARD = ("__init__", "__post_init__", "__repr__", "__str__")
_CACHED = type(functools.cache(len))
# What each kind of callable is made of.
_PARTS: dict[type, Fields] = {
    FunctionType: Fields(["__code__", "__defaults__", "__kwdefaults__"]),
    MethodType: Fields(["__func__", "__self__"]),
    functools.partial: Fields(["func", "args", "keywords"]),
    property: Fields(["fget"]),
    staticmethod: Fields(["__func__"]),
    classmethod: Fields(["__func__"]),
    _CACHED: Fields(["__wrapped__"]),
}


class Objects(contextlib.ExitStack):
    """While it is entered it sees attributes being read. On exit all objects are as they were."""

    def __init__(self, model: torch.nn.Module, history: History, numbers: Numbers) -> None:
        super().__init__()
        self.containers: list[Container] = []
        # NumPy's arrays, each with a copy.
        self.arrays: dict[Node, np.ndarray[Any, Any]] = {}
        # PyTorch's and Python's functions that the code calls by name, which a script may patch.
        self.library_names: code.Lookups = {}
        # These are told of each object before the traced code can use it.
        self.on_reach: list[Callable[[Node], None]] = []
        # By a function's identity, what the traced code gets in its place.
        self.wrappers: Mapping[int, object] = {}
        # Is told of each attribute that is advanced as a counter is.
        self.on_count: Callable[[str], None] = lambda path: None
        self._model, self._history, self._numbers = model, history, numbers
        self._shadows = history.needs_shadows
        self._nodes: dict[int, Node] = {}
        self._attributes: dict[int, Container] = {}
        self._module_attributes: list[Container] = []
        self._namespaces: dict[int, Container] = {}
        self._pending: deque[Node] = deque()
        self._class_reads: set[tuple[type, str]] = set()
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
            hooks = self._add(self._new_node(getattr(modules, f"_global_{name}"), name), HOOKS)
            self.enter_context(mock.patch.dict(hooks.node.value, hooks.before, clear=True))
            self._read_all(hooks)
        return self

    @property
    def nodes(self) -> Iterable[Node]:
        """Those that can change, or that can be shared."""
        return self._nodes.values()

    def node_of(self, value: object) -> Node | None:
        return self._nodes.get(id(value))

    def buffers(self) -> set[Node]:
        registries = (each.children["_buffers"] for each in self._module_attributes)
        return {x for node in registries for x in node.containers[0].children.values()}

    def visit(self, value: Any, path: str, *, is_writable: bool = True) -> Node:
        """A number can give way to a symbol only where its container `is_writable`."""
        kind = type(value)
        if value is ABSENT or issubclass(kind, _ATOMS):
            return Node(value, path, value)
        if is_number(value):
            node = Node(value, path, value)
            if is_writable and self._history.varies(path, value) and self._history.allows_symbols:
                node.traced = self._numbers.symbol_for(node)
            return node
        if is_writable and id(value) in self.wrappers:
            return Node(value, path, self.wrappers[id(value)])
        if issubclass(kind, tuple):
            return self._visit_tuple(value, path, is_writable)
        if known := self.node_of(value):
            known.uses += 1
            return known
        node = self._new_node(value, path)
        for listener in self.on_reach:
            listener(node)
        # The outermost visit does the work, since a chain of calls can be deeper than the stack.
        self._pending.append(node)
        if len(self._pending) == 1:
            while self._pending:
                self._look_into(self._pending[0])
                self._pending.popleft()
        return node

    def depend_on(self, owner: object, indirection: Indirect) -> None:
        self._read_all(self._add(Node(owner, str(owner), owner), indirection), is_writable=False)

    def _new_node(self, value: object, path: str) -> Node:
        self._nodes[id(value)] = node = Node(value, path, value)
        return node

    def _visit_tuple(self, value: Any, path: str, is_writable: bool) -> Node:
        node, kind = Node(value, path, value), type(value)
        rebuild = tuple if kind is tuple else getattr(kind, "_make", None)
        elements = Container(node, ELEMENTS, ELEMENTS.read(value), is_whole=True)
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
            self._read_all(self._add(node, ATTRIBUTES))
        elif issubclass(kind, np.ndarray):
            self.arrays[node] = value.copy()
        elif issubclass(kind, torch.nn.Module):
            self._add_module(node)
            self._read_registries(node)
        elif issubclass(kind, type | ModuleType):
            self._read_namespace(value, lambda name, item: not _is_code(item))
        elif kind in _PARTS:
            self._read_callable(node)
        elif kind is CellType:
            self._read_all(self._add(node, CELL))
        elif indirection := indirection_of(kind):
            self._read_all(self._add(node, indirection), is_writable=False)
        elif kind is BuiltinFunctionType:
            self.visit(value.__self__, node.path)
        elif not (kind.__module__.startswith(_TRACERS_OWN) or issubclass(kind, io.IOBase)):
            self._read_instance(node)

    def _read_instance(self, node: Node) -> None:
        kind = type(node.value)
        if issubclass(kind, dict):
            self._read_all(self._add(node, ENTRIES))
        elif issubclass(kind, list | deque | set):
            self._read_all(self._add(node, ELEMENTS), is_writable=not issubclass(kind, set))
        if state := hidden_state_of(kind):
            self._read_all(self._add(node, state), is_writable=False)
        if slots := copyreg._slotnames(kind):  # type: ignore[attr-defined]
            self._read_all(self._add(node, Fields(slots)))
        if kind.__dictoffset__ and self._interceptor.can_intercept(kind):
            self._add_attributes(node)
        elif kind.__dictoffset__ and kind is not OrderedDict:
            self._read_all(self._add(node, ATTRIBUTES))

    def _read_callable(self, node: Node) -> None:
        function, parts = node.value, self._add(node, _PARTS[type(node.value)])
        parts.is_whole = True
        for name in parts.before:
            self._read(parts, name, is_writable=name == "__defaults__")
        if type(function) is _CACHED:
            self.callback(_clear_if_used, function, function.cache_info().misses)
        if type(function) is not FunctionType:
            return
        closure = Container(node, CLOSURE, CLOSURE.read(function), is_whole=True)
        node.containers.append(closure)
        for name in closure.before:
            self._read(closure, name)
        self.library_names |= code.library_functions(function)
        if not code.is_platform(function.__code__.co_filename):
            self._read_all(self._add(node, ATTRIBUTES))
            self._read_globals(function)

    def _read_globals(self, function: FunctionType) -> None:
        names, variables = code.names_in(function.__code__), function.__globals__
        if id(variables) not in self._namespaces:
            node = Node(variables, str(variables.get("__name__", "")), variables)
            self._namespaces[id(variables)] = self._add(node, NAMES)
        container = self._namespaces[id(variables)]
        if not names.all.isdisjoint(("environ", "getenv")):
            self.visit(os.environ._data, "os.environ")  # type: ignore[attr-defined]
        for module in filter(None, map(sys.modules.get, names.imports)):
            self._read_namespace(module, lambda attribute, item: attribute in names.all)
        for name in sorted(names.globals):
            value = self._read(container, name).value
            if issubclass(type(value), type | ModuleType):
                self._read_namespace(value, lambda attribute, item: attribute in names.all)
            if not code.is_installed(function.__code__.co_filename):
                self._shadow(container, name, value, is_called=name not in names.uncalled)

    def _shadow(self, variables: Container, name: str, value: object, *, is_called: bool) -> None:
        """`float` and `math.cos` would turn a symbol into a plain number, and `type` show it."""
        types = EAGER_BUILTINS | (SHADOWED_TYPES if self._shadows else {})
        if value is ABSENT and name in types:
            # No function of the file may use the type itself, as in `dtype=float`.
            is_safe = is_called and variables.substitutes.get(name) is not ABSENT
            variables.substitute(name, types[name] if is_safe else ABSENT)
        elif self._shadows and (shadow := shadow_of(value)):
            variables.substitute(name, shadow)

    def _read_namespace(self, owner: Any, is_read: Callable[[str, object], bool]) -> None:
        """Visits attributes of a class or of a Python module."""
        is_class = issubclass(type(owner), type)
        for space in owner.__mro__ if is_class else [owner]:
            if not code.is_platform_module(space.__module__ if is_class else space.__name__):
                container = self._namespace(space)
                for name, item in container.before.items():
                    if not name.startswith("__") and is_read(name, item):
                        self._read(container, name)

    def _namespace(self, owner: Any) -> Container:
        is_class = issubclass(type(owner), type)
        holder = owner if is_class else vars(owner)
        if id(holder) not in self._namespaces:
            node = Node(holder, owner.__name__, holder)
            self._namespaces[id(holder)] = self._add(node, CLASS_ATTRIBUTES if is_class else NAMES)
        return self._namespaces[id(holder)]

    def _add_module(self, node: Node) -> None:
        attributes = self._add_attributes(node)
        self._module_attributes.append(attributes)
        for name in _REGISTRIES:
            registry = attributes.children[name] = self._new_node(
                attributes.before[name], node.path
            )
            self._add(registry, NAMES)

    def _read_registries(self, module: Node) -> None:
        attributes = self._attributes[id(module.value)]
        for name in _REGISTRIES:
            self._read_all(attributes.children[name].containers[0])

    def _add_attributes(self, node: Node) -> Container:
        self._attributes[id(node.value)] = attributes = self._add(node, ATTRIBUTES)
        kind = type(node.value)
        if self._interceptor.intercept(kind):
            # Python finds special methods, such as `__call__`, without reading an attribute.
            for base in kind.__mro__:
                if not code.is_platform_module(base.__module__):
                    for name, item in self._namespace(base).before.items():
                        if name.startswith("__") and _is_method_in_use(name, item):
                            self._read(self._namespace(base), name)
        return attributes

    def _add(self, node: Node, kind: Kind) -> Container:
        container = Container(node, kind, kind.read(node.value))
        node.containers.append(container)
        self.containers.append(container)
        return container

    def _read_all(self, container: Container, *, is_writable: bool = True) -> None:
        container.is_whole = True
        for key in container.before:
            self._read(container, key, is_writable=is_writable)

    def _read(self, container: Container, key: Any, *, is_writable: bool = True) -> Node:
        if key not in container.children:
            value = container.before.get(key, ABSENT)
            # A cycle of references comes back here before the visit ends.
            container.children[key] = Node(value, container.path(key), value)
            child = self.visit(value, container.path(key), is_writable=is_writable)
            container.children[key] = child
            if (
                child.traced is not value
                and container.kind.read(container.node.value)[key] is value
            ):
                container.substitute(key, child.traced)
        return container.children[key]

    def _note_read(self, owner: object, name: str) -> None:
        attributes = self._attributes.get(id(owner))
        if attributes is None or name in attributes.children or name in attributes.overwritten:
            return
        if name == "__dict__":
            # A module looks there for its registries, which are always visited.
            if sys._getframe(2).f_globals is not vars(modules):
                self._read_all(attributes)
        elif not name.startswith("__"):
            self._read(attributes, name)
            self._read_from_classes(type(owner), name)

    def _read_from_classes(self, kind: type, name: str) -> None:
        """Includes the methods that are overridden, which `super()` reaches."""
        if (kind, name) not in self._class_reads:
            self._class_reads.add((kind, name))
            for base in kind.__mro__[:-1]:
                if base is kind or name in vars(base):
                    self._read(self._namespace(base), name)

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
    """Unlike equality, this holds of NaN."""
    is_alike = (array.shape, array.dtype) == (other.shape, other.dtype)
    return is_alike and array.tobytes() == other.tobytes()


def _clear_if_used(function: Any, misses: int) -> None:
    """A cache would keep the traced tensors that it has been given."""
    if function.cache_info().misses != misses:
        function.cache_clear()


def _is_code(item: object) -> bool:
    return type(item) in _PARTS or issubclass(type(item), type | ModuleType | BuiltinFunctionType)


def _is_method_in_use(name: str, item: object) -> bool:
    return type(item) is FunctionType and name not in _NEVER_CALLED_IN_FORWARD

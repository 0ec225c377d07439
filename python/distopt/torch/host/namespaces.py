"""Finds what a forward pass reads of global variables, Python modules and classes.

Such reads cannot be intercepted, so every name in a function's bytecode counts as read. A
function's global variables are visited when it is about to run. Any function may be handed a module
or a class, so each of the model's own modules and classes is searched for the names in all
functions that have run. This follows a chain such as `package.core.settings.scale` to its end.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Protocol

from distopt.torch.host.containers import ABSENT, CLASS_ATTRIBUTES, NAMES, PARTS, Kind
from distopt.torch.host.nodes import Container, Node
from distopt.torch.host.shadows import EAGER_BUILTINS, SHADOWED_TYPES, shadow_of
from distopt.torch.source import code

Variables = dict[str, Any]

_NEVER_CALLED_IN_FORWARD = ("__init__", "__post_init__", "__repr__", "__str__")


class ObjectGraph(Protocol):
    """The methods of `Objects` through which `Namespaces` records what it finds."""

    def visit(self, value: Any, path: str, /) -> Node: ...
    def read(self, container: Container, key: Any, /) -> Node: ...
    def add(self, node: Node, kind: Kind, /) -> Container: ...


class Namespaces:
    def __init__(self, objects: ObjectGraph, *, needs_shadows: bool) -> None:
        self._objects, self._needs_shadows = objects, needs_shadows
        # The first parts of the paths that lead through installed modules and classes.
        self.installed: set[str] = set()
        # The packages whose code has run.
        self.running: set[str] = set()
        self._containers: dict[int, Container] = {}
        # The model's own modules and classes that the code may hold.
        self._searched: list[Container] = []
        # The names in the functions that have run, and the subset that need not exist.
        self._names: set[str] = set()
        self._optional: set[str] = set()
        # The attributes of instances that have been looked for in their classes.
        self._inherited: set[tuple[type, str]] = set()

    def note_call(self, frame: FrameType) -> None:
        self.running.add(code.package_of(frame))
        self.read_globals(frame.f_code, frame.f_globals)
        names = code.names_in(frame.f_code)
        new = (names.all - self._names) | (names.optional - self._optional)
        self._names |= names.all
        self._optional |= names.optional
        for container in list(self._searched):
            self._search(container, new)

    def note_import(self, frame: FrameType, result: object) -> None:
        self._read_imports(frame.f_code, frame.f_globals)
        if isinstance(result, ModuleType):
            self._objects.visit(result, result.__name__)

    def read_globals(self, function: CodeType, variables: Variables) -> None:
        names, container = code.names_in(function), self._of_variables(variables)
        if not names.all.isdisjoint(("environ", "getenv")):
            self._objects.visit(os.environ._data, "os.environ")  # type: ignore[attr-defined]
        if "globals" in names.globals or {"sys", "modules", "__name__"} <= names.all:
            self._read_data(container, is_own=not code.is_library(function.co_filename))
        self._read_imports(function, variables)
        for name in sorted(names.globals):
            value = self._objects.read(container, name).value
            if issubclass(type(value), type | ModuleType):
                self.read_named(value, names.all)
            if not code.is_library(function.co_filename):
                self._shadow(container, name, value, is_called=name not in names.uncalled)

    def look_into(self, owner: type | ModuleType) -> None:
        spaces = self._spaces(owner)
        for index, (name, container) in enumerate(spaces):
            is_own = not code.is_library_module(name)
            self._read_data(container, is_own=is_own)
            if is_own and isinstance(owner, type):
                self._read_special_methods(container)
                # The class may later be given an attribute that it now inherits.
                inherited = {key for _, base in spaces[index:] for key in base.before}
                self._read(container, inherited - container.before.keys())

    def read_named(self, owner: type | ModuleType, names: Iterable[str]) -> None:
        for _, container in self._spaces(owner):
            self._read(container, container.before.keys() & names)

    def read_special_methods(self, kind: type) -> None:
        """Reads methods such as `__call__`, which Python finds without an attribute access."""
        for _, container in self._spaces(kind):
            self._read_special_methods(container)

    def read_inherited(self, kind: type, name: str) -> None:
        """Reads `name` in the class and in each base that has it, which `super()` can reach."""
        if (kind, name) not in self._inherited:
            self._inherited.add((kind, name))
            for base in kind.__mro__[:-1]:
                if base is kind or name in vars(base):
                    self._objects.read(self._of_class(base), name)

    def named(self) -> Iterator[Node]:
        """The variables and attributes whose names have been used by code that has run."""
        used = self._names | {name for _, name in self._inherited}
        for container in self._containers.values():
            yield from (child for name, child in container.children.items() if name in used)

    def _read_imports(self, function: CodeType, variables: Variables) -> None:
        for name in code.imports_of(function, variables.get("__package__")):
            module, is_own = sys.modules.get(name), not code.is_library_module(name)
            # A library imports another framework only to tell that one's tensors from PyTorch's.
            if module and not (is_own and code.is_library(function.co_filename)):
                self.read_named(module, code.names_in(function).all)
                if is_own:
                    self._objects.visit(module, name)

    def _read_data(self, container: Container, *, is_own: bool) -> None:
        """Reads all data, since its name may be computed. Code is visited only if it is named."""
        self._read(container, [name for name, x in container.before.items() if not _is_code(x)])
        if is_own and container not in self._searched:
            self._searched.append(container)
            self._search(container, self._names)

    def _search(self, container: Container, names: set[str] | frozenset[str]) -> None:
        self._read(container, (container.before.keys() & names) | (self._optional & names))

    def _read(self, container: Container, names: Iterable[Any]) -> None:
        for name in sorted(x for x in names if isinstance(x, str) and not x.startswith("__")):
            self._objects.read(container, name)

    def _read_special_methods(self, container: Container) -> None:
        for name, item in container.before.items():
            is_special = name.startswith("__") and name not in _NEVER_CALLED_IN_FORWARD
            if is_special and type(item) is FunctionType:
                self._objects.read(container, name)

    def _shadow(self, variables: Container, name: str, value: object, *, is_called: bool) -> None:
        """Shadows `float`, `math.cos` and `type`, which would specialise or reveal a symbol."""
        types = EAGER_BUILTINS | (SHADOWED_TYPES if self._needs_shadows else {})
        if value is ABSENT and name in types:
            # No function of the file may use the type itself, as in `dtype=float`.
            is_safe = is_called and variables.substitutes.get(name) is not ABSENT
            variables.substitute(name, types[name] if is_safe else ABSENT)
        elif self._needs_shadows and (shadow := shadow_of(value)):
            variables.substitute(name, shadow)

    def _spaces(self, owner: Any) -> list[tuple[str, Container]]:
        """Returns the namespaces that hold the owner's attributes, each with its module's name."""
        if issubclass(type(owner), type):
            bases = [(code.module_of(base), base) for base in owner.__mro__]
            return [
                (x, self._of_class(base)) for x, base in bases if not code.is_platform_module(x)
            ]
        if code.is_platform_module(owner.__name__):
            return []
        return [(owner.__name__, self._of_variables(vars(owner)))]

    def _of_class(self, kind: type) -> Container:
        if id(kind) not in self._containers:
            self._add(Node(kind, kind.__name__, kind), CLASS_ATTRIBUTES, code.module_of(kind))
        return self._containers[id(kind)]

    def _of_variables(self, variables: Variables) -> Container:
        if id(variables) not in self._containers:
            name = str(variables.get("__name__", ""))
            self._add(Node(variables, name, variables), NAMES, name)
        return self._containers[id(variables)]

    def _add(self, node: Node, kind: Kind, module: str) -> None:
        self._containers[id(node.value)] = self._objects.add(node, kind)
        if code.is_installed_module(module):
            self.installed.add(node.path.partition(".")[0])


def _is_code(item: object) -> bool:
    return type(item) in PARTS or issubclass(type(item), type | ModuleType | BuiltinFunctionType)

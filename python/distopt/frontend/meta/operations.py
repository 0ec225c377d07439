"""Python's attribute look-ups, stores and calls, on `values` that may be placeholders.

None of the user's code runs. What is left open here is for a `reader` of the source to decide.
"""

import inspect
import types
from abc import ABC, abstractmethod
from typing import Any

from distopt.frontend.meta.values import (
    ANY,
    UNKNOWN,
    Arguments,
    Box,
    Closure,
    Partial,
    Symbol,
    Values,
    as_keys,
    box_of,
    entries,
    is_container,
    item,
    keys_of,
    lifted,
    lineage,
    tuple_of,
    union,
)

_ADDERS = ("append", "appendleft", "add", "insert", "setdefault")


class Operations(ABC):
    # The file and the line that is being read.
    place = ""

    @abstractmethod
    def call_function(
        self, function: types.FunctionType | Closure, arguments: Arguments
    ) -> Values: ...

    @abstractmethod
    def member(self, owner: Symbol, name: str) -> Values:
        """The value of a symbol's attribute."""

    @abstractmethod
    def unread_attribute(self, owner: Any, name: str) -> Values:
        """Stands for an attribute that `attribute` does not find."""

    @abstractmethod
    def call_unread(self, callee: Any, name: str, arguments: Arguments) -> Values:
        """Calls an installed function, or something of which nothing is known."""

    @abstractmethod
    def call_unread_method(self, owner: Any, name: str, arguments: Arguments) -> Values: ...

    @abstractmethod
    def is_readable(self, function: types.FunctionType) -> bool: ...

    @abstractmethod
    def note_store(self, owner: Any, name: str, values: Values, is_item: bool) -> None: ...

    @abstractmethod
    def note_in_place(self, targets: Values, is_counted: bool = True) -> None: ...

    def store(
        self, owners: Values, names: list[str], values: Values, is_item: bool = False
    ) -> None:
        for owner in owners:
            for name in names:
                self.note_store(owner, name, values, is_item)
                if isinstance(owner, Box):
                    table = owner.items if is_item else owner.attributes
                    table[name] = union([table.get(name, []), values])

    def attributes(self, owners: Values, name: str) -> Values:
        return union(self.attribute(o, name) or self.unread_attribute(o, name) for o in owners)

    def attribute(self, owner: Any, name: str) -> Values:
        """The result is empty if the attribute can only be a library's, or of a real module."""
        if isinstance(owner, Symbol):
            return self.member(owner, name)
        if isinstance(owner, Box):
            found = union(owner.attributes.get(key, []) for key in (name, ANY))
            return found + self.class_attribute(lineage(owner.kind or object), name, [owner])
        if isinstance(owner, Partial | Closure):
            return []
        if isinstance(owner, type):
            return self.class_attribute(lineage(owner), name, [], owner)
        own = inspect.getattr_static(owner, "__dict__", None) and vars(owner)
        if own and name == ANY:
            public = [value for key, value in own.items() if not key.startswith("_")]
            # What is looked up by name in a module of Python is taken to be called.
            is_module = isinstance(owner, types.ModuleType)
            return [lifted(v) for v in public if not is_module or _is_function_or_class(v)]
        if own and name in own:
            return [lifted(own[name])]
        if isinstance(owner, dict) and name in owner:
            return [lifted(owner[name])]
        return self.class_attribute(lineage(type(owner)), name, [owner])

    def class_attribute(
        self, classes: list[type], name: str, instances: Values, kind: type | None = None
    ) -> Values:
        """The attribute of the first class that has it, bound as Python would bind it."""
        if name == ANY:
            names = {key for each in classes for key in vars(each) if not key.startswith("_")}
            return union(self.class_attribute(classes, key, instances, kind) for key in names)
        value = next((vars(each)[name] for each in classes if name in vars(each)), UNKNOWN)
        function = value.fget if isinstance(value, property) else value
        if isinstance(value, staticmethod | classmethod):
            function = value.__func__
            instances = [kind or classes[0]] if isinstance(value, classmethod) else []
        if not isinstance(function, types.FunctionType | Closure):
            is_native = value is UNKNOWN or hasattr(type(value), "__get__")
            return [] if is_native else [lifted(value)]
        if isinstance(function, types.FunctionType) and not self.is_readable(function):
            return []
        method = Partial([function], Arguments([instances] if instances else []))
        return self.call([method], Arguments()) if isinstance(value, property) else [method]

    def call(self, callees: Values, arguments: Arguments, name: str = "") -> Values:
        place = self.place
        results = []
        for callee in callees or [UNKNOWN]:
            results.append(self.call_one(callee, name, arguments))
            self.place = place
        return union(results)

    def call_one(self, callee: Any, name: str, arguments: Arguments) -> Values:
        if isinstance(callee, Partial):
            return self.call(callee.functions, callee.arguments + arguments, name)
        if isinstance(callee, types.FunctionType | Closure):
            return self.call_function(callee, arguments)
        if isinstance(callee, type):
            instance = Box(callee, attributes=dict(arguments.keywords))
            if constructor := self.class_attribute(lineage(callee), "__init__", [instance]):
                self.call(constructor, arguments)
                return [instance]
        elif not isinstance(callee, Symbol) and (method := self.attribute(callee, "__call__")):
            return self.call(method, arguments)
        return self.call_unread(callee, name, arguments)

    def call_method(self, owner: Any, name: str, arguments: Arguments) -> Values:
        if methods := self.attribute(owner, name):
            return self.call(methods, arguments, name)
        if not is_container(owner):
            return self.call_unread_method(owner, name, arguments)
        if name in _ADDERS:
            keys = as_keys(arguments[0]) if name == "setdefault" else [ANY]
            self.store([owner], keys, arguments[max(len(arguments.positional) - 1, 0)], True)
        elif name in ("extend", "update"):
            self.update(owner, arguments, is_item=True)
        elif name == "items":
            pairs = [tuple_of([key], values) for key, values in entries(owner).items()]
            return [box_of(pairs)]
        elif name in ("keys", "values", "copy"):
            return [box_of(item(owner)) if name == "values" else owner]
        elif name in ("get", "pop", "popleft"):
            return union([item(owner, as_keys(arguments[0])), arguments[1]])
        else:
            return self.call_unread_method(owner, name, arguments)
        return item(owner)

    def update(self, owner: Any, arguments: Arguments, is_item: bool) -> None:
        """Stores the entries of the arguments in the owner, as `dict.update` does."""
        for source in [Box(dict, items=arguments.keywords), *arguments[0]]:
            for key in keys_of(source) or ([ANY] if item(source) else []):
                self.store([owner], [key], item(source, [key]), is_item)


def _is_function_or_class(value: object) -> bool:
    return inspect.isroutine(value) or inspect.isclass(value)

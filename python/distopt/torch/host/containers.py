"""A uniform view of all that holds Python values: dicts, lists, attributes, cells and slots."""

import functools
import gc
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, MethodType
from typing import Any

from torch.utils.module_tracker import ModuleTracker


class _Absent:
    def __repr__(self) -> str:
        return "nothing"


# The value of a key that a container lacks.
ABSENT = _Absent()

Items = dict[Any, Any]


class Kind:
    """How to read and write the items of one kind of container."""

    def read(self, owner: Any) -> Items:
        raise NotImplementedError

    def view(self, owner: Any) -> Mapping[Any, Any]:
        """Like `read`, but the result need not be a copy."""
        return self.read(owner)

    def write(self, owner: Any, changes: Mapping[Any, Any]) -> None:
        raise NotImplementedError

    def path(self, owner_path: str, key: Any) -> str:
        return f"{owner_path}.{key}" if owner_path else str(key)

    def holder(self, owner: Any) -> object:
        """The object that refers to the items directly, as the garbage collector sees it."""
        return owner


class Entries(Kind):
    """The entries of a dict. With `are_names`, paths show keys as attributes, as for `_buffers`."""

    def __init__(self, *, are_names: bool) -> None:
        self._are_names = are_names

    def read(self, owner: Any) -> Items:
        return dict(self.view(owner))

    def view(self, owner: Any) -> Mapping[Any, Any]:
        entries: Any = self.holder(owner)
        # A subclass may make an entry, or a new value, for a key that is looked up.
        return entries if type(entries) is dict else {x: dict.get(entries, x) for x in entries}

    def write(self, owner: Any, changes: Mapping[Any, Any]) -> None:
        entries: Any = self.holder(owner)
        for key, value in changes.items():
            if value is ABSENT:
                entries.pop(key, None)
            else:
                entries[key] = value

    def path(self, owner_path: str, key: Any) -> str:
        return super().path(owner_path, key) if self._are_names else f"{owner_path}[{key!r}]"


class _Attributes(Entries):
    def holder(self, owner: Any) -> object:
        return object.__getattribute__(owner, "__dict__")


class _Hooks(Entries):
    """The global module hooks, without those by which PyTorch's profilers track modules."""

    def view(self, owner: Any) -> Mapping[Any, Any]:
        return {
            number: hook
            for number, hook in owner.items()
            if not isinstance(getattr(hook, "__self__", None), ModuleTracker)
        }


class _Elements(Kind):
    def read(self, owner: Any) -> Items:
        return dict(enumerate(owner))

    def write(self, owner: list[Any] | deque[Any] | set[Any], changes: Mapping[Any, Any]) -> None:
        elements = [x for x in (self.read(owner) | dict(changes)).values() if x is not ABSENT]
        owner.clear()
        if isinstance(owner, set):
            owner.update(elements)
        else:
            owner.extend(elements)

    def path(self, owner_path: str, key: Any) -> str:
        return f"{owner_path}[{key}]"


class _ClassAttributes(Kind):
    def read(self, owner: type) -> Items:
        # Tracing temporarily replaces these two methods.
        hooked = ("__getattribute__", "__setattr__")
        return {name: value for name, value in vars(owner).items() if name not in hooked}

    def write(self, owner: type, changes: Mapping[Any, Any]) -> None:
        for name, value in changes.items():
            if value is ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)

    def holder(self, owner: type) -> object:
        return gc.get_referents(vars(owner))[0]


class Fields(Kind):
    """A fixed list of attributes that no dict holds, such as slots."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = tuple(names)

    def read(self, owner: Any) -> Items:
        return {name: _field(owner, name) for name in self._names}

    def write(self, owner: Any, changes: Mapping[Any, Any]) -> None:
        for name, value in changes.items():
            if value is ABSENT:
                object.__delattr__(owner, name)
            else:
                object.__setattr__(owner, name, value)


class _Wrapper(Fields):
    def holder(self, owner: Any) -> object:
        return vars(owner)


class _Cell(Fields):
    """A closure's cell, whose contents have the same path as the cell."""

    def path(self, owner_path: str, key: Any) -> str:
        return owner_path


class Indirect(_Cell):
    """A value that an object gives only when it is asked, such as a weak reference's target."""

    def __init__(
        self, get: Callable[[Any], object], put: Callable[[Any, Any], object] | None = None
    ) -> None:
        self._get, self._put = get, put

    def read(self, owner: Any) -> Items:
        return {"value": self._get(owner)}

    def write(self, owner: Any, changes: Mapping[Any, Any]) -> None:
        """Without `put`, only outside events change the value, and they must not be undone."""
        if self._put:
            self._put(owner, changes["value"])


class Opaque(Indirect):
    """A digest of an object's state. A change to it can be seen, but not undone or repeated."""


class _CachedResults(Indirect):
    """The results in a `functools` cache, by `id`. Only the garbage collector can list them."""

    def __init__(self) -> None:
        pass

    def read(self, owner: Any) -> Items:
        # A bounded cache lists a key, a result and a type for each entry. Its dict follows.
        parts = gc.get_referents(owner)
        results = parts[-6].values() if owner.cache_info().maxsize is None else parts[2:-6:3]
        return {id(result): result for result in sorted(results, key=id)}

    def path(self, owner_path: str, key: Any) -> str:
        return f"{owner_path}()"


class _Closure(Kind):
    """A function's cells, by the names of their variables."""

    def read(self, owner: Any) -> Items:
        return dict(zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True))


def _field(owner: object, name: str) -> object:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):
        return ABSENT


def differences(before: Items, after: Items) -> Items:
    """The changes that turn `before` into `after`. Values are compared by identity."""
    changes = {key: value for key, value in after.items() if before.get(key, ABSENT) is not value}
    return changes | {key: ABSENT for key in before if key not in after}


ENTRIES = Entries(are_names=False)
NAMES = Entries(are_names=True)
ATTRIBUTES = _Attributes(are_names=True)
ELEMENTS = _Elements()
CLASS_ATTRIBUTES = _ClassAttributes()
CELL = _Cell(["cell_contents"])
CLOSURE = _Closure()
HOOKS = _Hooks(are_names=False)
CACHED_RESULTS = _CachedResults()

CACHE = type(functools.cache(len))
# What each kind of callable is made of.
PARTS: dict[type, Fields] = {
    FunctionType: Fields(["__code__", "__defaults__", "__kwdefaults__"]),
    MethodType: Fields(["__func__", "__self__"]),
    functools.partial: Fields(["func", "args", "keywords"]),
    property: Fields(["fget"]),
    staticmethod: Fields(["__func__"]),
    classmethod: Fields(["__func__"]),
    CACHE: _Wrapper(["__wrapped__"]),
}

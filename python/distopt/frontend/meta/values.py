"""What an expression may be when source code is read and not run.

An expression has a list of possible values. Each is an object that really exists, such as a
function or a config, or one of the placeholders here.
"""

import collections
import functools
import itertools
import sys
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.nn import Module

from distopt.frontend.meta.members import has_meta, is_meta
from distopt.frontend.meta.source import Function

Values = list[Any]

# It stands for a name or a key that is not known.
ANY = "*"
# The path of `self` in a constructor.
SELF = "<self>"

_SEQUENCES = (list, tuple, set, frozenset, collections.deque)
_LONGEST_PATH = 6
# A container may be a whole data set, and only this many of its items are looked at.
_MOST_ITEMS = 1000


@dataclass(frozen=True)
class Symbol:
    """A value that is known only by the way to it: `("layers", "*")` for `model.layers[i]`."""

    path: tuple[str, ...] = ()
    # Whether it is a model, a layer or a parameter that may be on the meta device.
    is_part: bool = False
    # The class of the module at the start of the path. `Module` stands for an unknown one.
    maker: type | None = None
    # The parts that its constructor was given.
    wrapped: frozenset["Symbol"] = frozenset()

    def member(self, name: str) -> "Symbol":
        return replace(self, path=(*self.path, name)[-_LONGEST_PATH:], wrapped=frozenset())


UNKNOWN = Symbol()
PART = Symbol(is_part=True)


@dataclass(eq=False)
class Box:
    """An object or a container that the code has made, with what the code has put into it."""

    kind: type | None = None
    attributes: dict[str, Values] = field(default_factory=dict)
    items: dict[str, Values] = field(default_factory=dict)
    # Whether a module's constructor has been given it.
    is_held: bool = False
    # The object and the name, if it is an attribute whose value is not known, such as a method.
    source: tuple[Any, str] | None = None


@dataclass(eq=False)
class Scope:
    file: str
    # The variables that really exist, and the globals among them.
    names: dict[str, Any]
    globals: dict[str, Any]
    # What the code that has been read may have assigned.
    variables: dict[str, Values] = field(default_factory=dict)
    parent: "Scope | None" = None
    # The variables that are assigned only once, and so still have that value in `names`.
    settled: frozenset[str] = frozenset()
    declared_global: set[str] = field(default_factory=set)
    last_line: int = sys.maxsize
    results: Values = field(default_factory=list)


@dataclass(eq=False)
class Closure:
    definition: Function
    scope: Scope


@dataclass
class Arguments:
    positional: list[Values] = field(default_factory=list)
    keywords: dict[str, Values] = field(default_factory=dict)
    # Those in `*args` and `**kwargs`, which may be at any place.
    spread: Values = field(default_factory=list)

    def __add__(self, other: "Arguments") -> "Arguments":
        positional, spread = self.positional + other.positional, self.spread + other.spread
        return Arguments(positional, self.keywords | other.keywords, spread)

    def __getitem__(self, index: int) -> Values:
        return self.positional[index] if index < len(self.positional) else self.spread

    def all(self) -> Values:
        return union([*self.positional, *self.keywords.values(), self.spread])


@dataclass(eq=False)
class Partial:
    """A function that has its first arguments already, as a bound method has."""

    functions: Values
    arguments: Arguments


def union(lists: Iterable[Values]) -> Values:
    values = itertools.chain.from_iterable(lists)
    return list({v if type(v) in (Symbol, str) else id(v): v for v in values}.values())


def box_of(values: Values) -> Box:
    return Box(items={ANY: values})


def tuple_of(*items: Values) -> Box:
    return Box(tuple, items={str(index): values for index, values in enumerate(items)})


def lifted(value: object) -> Any:
    """Puts a placeholder in the place of an existing object, if there is one for its kind."""
    if isinstance(value, functools.partial):
        keywords = {name: [lifted(given)] for name, given in value.keywords.items()}
        positional = [[lifted(given)] for given in value.args]
        return Partial([lifted(value.func)], Arguments(positional, keywords))
    if isinstance(value, types.MethodType):
        return Partial([value.__func__], Arguments([[lifted(value.__self__)]]))
    if isinstance(value, Module) and has_meta(value):
        return Symbol(is_part=True, maker=type(value))
    return PART if isinstance(value, torch.Tensor) and is_meta(value) else value


def is_container(value: object) -> bool:
    if isinstance(value, Box):
        return bool(value.items) or issubclass(value.kind or object, (dict, *_SEQUENCES))
    return isinstance(value, (dict, *_SEQUENCES))


def entries(container: Any) -> dict[str, Values]:
    if isinstance(container, Box):
        return container.items
    pairs = container.items() if isinstance(container, dict) else enumerate(container)
    found: dict[str, Values] = {}
    for key, value in itertools.islice(pairs, _MOST_ITEMS):
        found.setdefault(str(key) if type(key) in (str, int) else ANY, []).append(lifted(value))
    return found


def item(value: Any, keys: Iterable[str] = (ANY,)) -> Values:
    """The value of `value[key]`. What is no container may stand for a container of its like."""
    if isinstance(value, Symbol):
        return [value.member(key if key.isidentifier() else ANY) for key in keys]
    if not is_container(value):
        return [value]
    found = entries(value)
    if not found.keys() >= set(keys) or ANY in keys:
        return union(found.values())
    return union(found.get(key, []) for key in (*keys, ANY))


def keys_of(value: Any) -> Values:
    kind = value.kind if isinstance(value, Box) else type(value)
    return list(entries(value)) if kind and issubclass(kind, dict) else []


def elements(values: Values) -> Values:
    """The values that a loop over these gets."""
    return union(keys_of(value) or item(value) for value in values)


def contents(values: Values) -> Iterator[Any]:
    """The values, and what their containers hold at any depth."""
    queue, seen = collections.deque(values), set[int]()
    while queue and len(seen) < _MOST_ITEMS:
        yield (value := queue.popleft())
        if is_container(value) and id(value) not in seen:
            seen.add(id(value))
            queue += item(value)


def is_part(value: object) -> bool:
    return isinstance(value, Symbol) and value.is_part


def is_real(values: Values) -> bool:
    """Whether they hold modules or tensors, and none that is on the meta device."""
    found = list(contents(values))
    return any(isinstance(v, Module | torch.Tensor) for v in found) and not any(map(is_part, found))


def parts_in(values: Values) -> list[Symbol]:
    return list(filter(is_part, contents(values)))


def as_keys(values: Values) -> list[str]:
    is_known = values and all(type(value) in (str, int) for value in values)
    return list(map(str, values)) if is_known else [ANY]


def local_class(name: str, bases: Values, members: dict[str, Values]) -> type:
    """A real subclass would run its bases' hooks, so this one only lists them."""
    own = {key: values[-1] for key, values in members.items() if values and key != "__slots__"}
    return type(name, (), own | {"_bases": [base for base in bases if isinstance(base, type)]})


def lineage(kind: type) -> list[type]:
    """The method resolution order, also of a `local_class`."""
    if "_bases" not in vars(kind):
        return list(kind.__mro__)
    return [kind, *(each for base in vars(kind)["_bases"] for each in lineage(base))]


def is_named(kind: type, name: str) -> bool:
    """Whether the class or a base has the name, which is all that a `local_class` shares."""
    return any(base.__name__ == name for base in lineage(kind))

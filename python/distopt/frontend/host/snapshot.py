"""Tells whether any of many containers has changed, with no loop in Python."""

import gc
import operator
from collections import OrderedDict, deque
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from torch._C._dynamo.guards import dict_version

_PARTS_OF_FUNCTIONS = list(map(operator.attrgetter, ("__code__", "__defaults__", "__kwdefaults__")))


class Snapshot:
    """A dict has a version, which each write raises, so a sum of versions shows any write.

    Of other holders, such as lists, the garbage collector lists what they refer to.
    """

    def __init__(self, holders: Iterable[Any]) -> None:
        self._empty: list[Any] = []
        self._dicts: list[Any] = []
        self._functions: list[Any] = []
        self._others: list[Any] = []
        # The check waits mostly for memory, and less so in the order of addresses.
        for each in sorted(holders, key=id):
            if _is_sized(each) and not each:
                self._empty.append(each)
            elif type(each) is FunctionType:
                self._functions.append(each)
            else:
                (self._dicts if _has_version(each) else self._others).append(each)
        # The collector's list does not say where one holder's items end.
        self._sized = list(filter(_is_sized, self._others))
        self._lengths = list(map(len, self._sized))
        self._versions = sum(map(dict_version, self._dicts))
        self._referents = self._list_referents()

    def is_current(self) -> bool:
        return (
            not any(self._empty)
            and sum(map(dict_version, self._dicts)) == self._versions
            and list(map(len, self._sized)) == self._lengths
            and are_identical(self._list_referents(), self._referents)
        )

    def _list_referents(self) -> list[object]:
        referents = gc.get_referents(*self._others)
        for part in _PARTS_OF_FUNCTIONS:
            referents += map(part, self._functions)
        return referents


def version_of(holder: Any) -> object:
    """Changes with one holder, as long as a snapshot keeps its earlier items alive."""
    if _has_version(holder):
        return dict_version(holder)
    if type(holder) is FunctionType:
        return [id(part(holder)) for part in _PARTS_OF_FUNCTIONS]
    return list(map(id, gc.get_referents(holder)))


def are_identical(items: list[object], others: list[object]) -> bool:
    """Equality would compare tensors' elements, and take 1 for `True`."""
    return len(items) == len(others) and all(map(operator.is_, items, others))


def _is_sized(holder: object) -> bool:
    return isinstance(holder, dict | list | set | deque)


def _has_version(holder: object) -> bool:
    """An `OrderedDict` can change its order with no write."""
    return isinstance(holder, dict) and not isinstance(holder, OrderedDict)

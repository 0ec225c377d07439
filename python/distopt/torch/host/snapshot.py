"""Tells whether any of many containers has changed, with no loop in Python."""

import gc
import operator
from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import Any

from torch._C._dynamo.guards import dict_version


class Snapshot:
    """CPython raises a dict's version on each write, so a sum of versions shows any write.

    For other holders, such as lists and functions, the garbage collector lists the referents.
    """

    def __init__(self, holders: Iterable[Any]) -> None:
        self._empty: list[Any] = []
        self._dicts: list[Any] = []
        self._others: list[Any] = []
        # The check is bound by memory latency, which is lower in the order of addresses.
        for each in sorted(holders, key=id):
            if _is_sized(each) and not each:
                self._empty.append(each)
            else:
                (self._dicts if _has_version(each) else self._others).append(each)
        # The collector's list does not say where one holder's items end.
        self._sized = list(filter(_is_sized, self._others))
        self._lengths = list(map(len, self._sized))
        self._versions = sum(map(dict_version, self._dicts))
        self._referents = gc.get_referents(*self._others)

    def is_current(self) -> bool:
        return (
            not any(prefetched(self._empty))
            and sum(map(dict_version, prefetched(self._dicts))) == self._versions
            and list(map(len, self._sized)) == self._lengths
            and are_identical(gc.get_referents(*self._others), self._referents)
        )


def version_of(holder: Any) -> object:
    """Returns a value that changes with the holder, if a snapshot keeps the old items alive."""
    if _has_version(holder):
        return dict_version(holder)
    return list(map(id, gc.get_referents(holder)))


def prefetched(items: list[Any]) -> list[Any]:
    """Copies the list, whose tight loop prefetches the items because its cache misses overlap."""
    return items.copy()


def are_identical(items: list[object], others: list[object]) -> bool:
    """Compares by identity. Equality would compare tensors' elements, and take 1 for `True`."""
    return len(items) == len(others) and all(map(operator.is_, items, others))


def _is_sized(holder: object) -> bool:
    return isinstance(holder, dict | list | set | deque)


def _has_version(holder: object) -> bool:
    """An `OrderedDict` can change its order with no write."""
    return isinstance(holder, dict) and not isinstance(holder, OrderedDict)

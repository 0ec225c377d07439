"""Tells, in a few nanoseconds for each item, whether any of many containers has changed."""

import gc
import operator
from collections import deque
from collections.abc import Iterable
from itertools import chain


class Snapshot:
    """The garbage collector lists what objects refer to faster than any loop in Python.

    It leaves out a dict's keys if they are texts, and does not say where one object's items end.
    So the lengths and the keys are compared too, except those of `attributes`, which are objects'
    `__dict__`s: there, a change of them alone means nothing.
    """

    def __init__(self, holders: Iterable[object], attributes: Iterable[object] = ()) -> None:
        holders = list(holders)
        self._sized = [each for each in holders if isinstance(each, dict | list | set | deque)]
        self._keyed = [each for each in holders if isinstance(each, dict) and each]
        is_empty = {id(each) for each in self._sized if not each}
        self._holders = [*attributes, *(each for each in holders if id(each) not in is_empty)]
        self._lengths = list(map(len, self._sized))
        self._referents = gc.get_referents(*self._holders)
        self._keys = list(chain.from_iterable(self._keyed))

    def is_current(self) -> bool:
        return (
            list(map(len, self._sized)) == self._lengths
            and are_identical(gc.get_referents(*self._holders), self._referents)
            and are_identical(list(chain.from_iterable(self._keyed)), self._keys)
        )


def are_identical(items: list[object], others: list[object]) -> bool:
    """Equality would compare tensors' elements, and take 1 for `True`."""
    return len(items) == len(others) and all(map(operator.is_, items, others))

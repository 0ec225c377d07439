"""The lists that a forward pass only appends to, as it does to a log of its metrics.

A trace depends on every element of a list that it can read. Once a list is seen to grow, the traced
code gets an object that takes nothing but appends, and each step repeats those.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from distopt.torch.source import origins
from distopt.torch.source.problems import Problems, Refused


def growth_of(path: str) -> str:
    return f'"{path}", which grows in each call and is read too; only append to it, or bound it'


class Log:
    """`on_append` takes each new element."""

    def __init__(self, path: str, on_append: Callable[[Any], None], problems: Problems) -> None:
        self.append, self._path, self._problems = on_append, path, problems

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def extend(self, elements: Iterable[Any]) -> None:
        for element in elements:
            self.append(element)

    def __iadd__(self, elements: Iterable[Any]) -> "Log":  # type: ignore[misc]
        self.extend(elements)
        return self

    def __getattr__(self, name: str) -> NoReturn:
        if not hasattr(list, name):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        self._problems.add(growth_of(self._path), origins.of_caller())
        raise Refused

    __len__ = __iter__ = __getitem__ = __setitem__ = __delitem__ = __contains__ = _refuse
    __eq__ = __add__ = __radd__ = __repr__ = _refuse
    __hash__ = None  # type: ignore[assignment]

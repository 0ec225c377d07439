"""Calls a function as soon as a module has been imported."""

import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(names: Iterable[str], callback: Callable[[str], None]) -> None:
    waiting = {name for name in names if name not in sys.modules}
    sys.meta_path.insert(0, _Finder(set(waiting), callback))
    for name in names:
        if name not in waiting:
            callback(name)


class _Finder:
    """Leaves the search to the other finders, and runs the callback after their loader."""

    def __init__(self, waiting: set[str], callback: Callable[[str], None]) -> None:
        self._waiting, self._callback = waiting, callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec and spec.loader:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ in self._waiting:
                self._waiting.remove(module.__name__)
                self._callback(module.__name__)

        loader.exec_module = exec_module

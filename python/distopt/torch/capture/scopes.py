"""Keeps track of the module that is running while a model is traced."""

import contextlib
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch.nn.modules import module as modules

from distopt.torch.ir.values import Origin
from distopt.torch.source import origins
from distopt.torch.source.names import without_wrappers
from distopt.torch.source.problems import Problems

# `torch.export` patches these methods for all threads, with versions that only its own thread can
# use.
_PLAIN_CALL, _PLAIN_GETATTR = torch.nn.Module.__call__, torch.nn.Module.__getattr__


@dataclass
class _Scope:
    path: str
    # How often this scope has called each module.
    calls: Counter[torch.nn.Module] = field(default_factory=Counter)


class Scopes(contextlib.ExitStack):
    def __init__(self, model: torch.nn.Module, problems: Problems) -> None:
        super().__init__()
        self._problems = problems
        self._paths: dict[torch.nn.Module, list[str]] = defaultdict(list)
        for path, module in model.named_modules(remove_duplicate=False):
            self._paths[module].append(without_wrappers(path))
        self._open = [_Scope("")]

    @property
    def path(self) -> str:
        return self._open[-1].path

    def __enter__(self) -> "Scopes":
        thread = threading.get_ident()

        def call(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            is_traced = threading.get_ident() == thread
            return (self._call if is_traced else _PLAIN_CALL)(module, *args, **kwargs)

        self.enter_context(mock.patch.object(torch.nn.Module, "__call__", call))
        self.enter_context(mock.patch.object(torch.nn.Module, "__getattr__", _PLAIN_GETATTR))
        return self

    @contextlib.contextmanager
    def entered(self, path: str) -> Iterator[None]:
        self._open.append(_Scope(path))
        self._problems.module = path
        try:
            yield
        except Exception as failure:
            origins.note_module(failure, path)
            raise
        finally:
            self._open.pop()
            self._problems.module = self.path

    def _call(self, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        with self.entered(self._path_of(module)):
            if module._backward_hooks or module._backward_pre_hooks:
                self._problems.add("a module's backward hook", Origin(self.path))
            if modules._global_backward_hooks or modules._global_backward_pre_hooks:
                self._problems.add("a global backward hook of all modules")
            # `_call_impl` bypasses the version that `Module.compile` has made.
            return module._call_impl(*args, **kwargs)

    def _path_of(self, module: torch.nn.Module) -> str:
        """A module with several paths under the caller is assumed to run at each path in turn."""
        caller, paths = self._open[-1], self._paths.get(module)
        if not paths:
            return caller.path
        inside = [path for path in paths if f"{path}.".startswith(f"{caller.path}.")] or paths
        caller.calls[module] += 1
        return inside[(caller.calls[module] - 1) % len(inside)]

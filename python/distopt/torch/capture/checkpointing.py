"""Turns a model's own activation checkpointing into marks for recomputation."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.utils import checkpoint
from torch.utils._pytree import tree_map_only

from distopt.torch.capture.placeholders import Placeholders


class Checkpoints(contextlib.ExitStack):
    def __init__(self, placeholders: Placeholders) -> None:
        super().__init__()
        # The number of the outermost region that is running.
        self.current: int | None = None
        self._placeholders = placeholders
        self._count = 0

    def __enter__(self) -> "Checkpoints":
        thread, plain = threading.get_ident(), checkpoint._checkpoint_impl

        def traced(function: Any, args: Any, kwargs: Any, **options: Any) -> Any:
            if threading.get_ident() != thread:
                return plain(function, args, kwargs, **options)
            if options["use_reentrant"] in (None, True):
                return self._run_reentrant(function, args)
            return self._run(function, args, kwargs)

        self.enter_context(mock.patch.object(checkpoint, "_checkpoint_impl", traced))
        return self

    def _run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        outer = self.current
        if outer is None and torch.is_grad_enabled():
            self.current, self._count = self._count, self._count + 1
        try:
            return function(*args, **kwargs)
        finally:
            self.current = outer

    def _run_reentrant(self, function: Callable[..., Any], args: Any) -> Any:
        """A reentrant checkpoint gives a gradient only to the tensors that it returns directly.

        It gives no gradient at all unless one of the arguments requires a gradient.
        """
        if not any(isinstance(x, torch.Tensor) and x.requires_grad for x in args):
            with torch.no_grad():
                return function(*args)
        with self._placeholders.detaching_afterwards():
            result = self._run(function, args, {})
            parts = result if type(result) is tuple else (result,)
            parts = tuple(map(self._returned, parts))
        return parts if type(result) is tuple else parts[0]

    def _returned(self, part: Any) -> Any:
        if isinstance(part, torch.Tensor):
            return self._placeholders.keep_gradient(part)
        return tree_map_only(torch.Tensor, torch.Tensor.detach, part)

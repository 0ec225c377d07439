"""Finds the module and the line of the user's code that a traced op comes from."""

import contextlib
import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from traceback import walk_tb
from types import FrameType, FunctionType
from typing import Any

from torch.fx import GraphModule, Node, traceback

from distopt.torch.ir.values import Origin
from distopt.torch.source.code import is_platform

_FRAME = re.compile(r'File "(.*)", line (\d+), in ')
_KEY = "distopt.origin"


def of_node(node: Node) -> Origin:
    return Origin(*node.meta.get("custom", {}).get(_KEY, ()))


def change(node: Node, **fields: Any) -> None:
    origin = dataclasses.replace(of_node(node), **fields)
    node.meta["custom"] = {**node.meta.get("custom", {}), _KEY: tuple(vars(origin).values())}


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Enables `marking`.

    It sets a fixed stack trace, which saves PyTorch from making one per op.
    """
    with traceback.preserve_node_meta():
        traceback.set_stack_trace(['  File "<model>", line 1, in forward\n'])
        yield


def marking(origin: Origin) -> contextlib.AbstractContextManager[object]:
    """Gives `origin` to the ops that are traced in the block, unless they have an origin."""
    if _KEY in traceback.get_current_meta().get("custom", {}):
        return contextlib.nullcontext()
    return traceback.annotate({_KEY: tuple(vars(origin).values())})


def pin(exported: GraphModule) -> None:
    """Stores a loaded graph's origins in its nodes, so that they survive another trace."""
    for module in exported.modules():
        for node in module.graph.nodes if isinstance(module, GraphModule) else ():
            paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
            frames = _FRAME.findall(node.meta.get("stack_trace") or "")
            source = _innermost((file, int(line)) for file, line in reversed(frames))
            change(node, module=paths[-1] if paths else "", source=source)


def of_caller() -> Origin:
    return Origin(source=_innermost(_outwards(sys._getframe())))


def note_module(failure: BaseException, path: str) -> None:
    """Notes a module that an exception leaves. The first such module is the one that has failed."""
    vars(failure).setdefault(_KEY, path)


def of_failure(failure: BaseException) -> Origin:
    inwards = [(frame.f_code.co_filename, line) for frame, line in walk_tb(failure.__traceback__)]
    return Origin(vars(failure).get(_KEY, ""), _innermost(reversed(inwards)))


def of_function(function: FunctionType) -> Origin:
    code = inspect.unwrap(function).__code__
    return Origin(source=_innermost([(code.co_filename, code.co_firstlineno)]))


def _outwards(frame: FrameType | None) -> Iterator[tuple[str, int]]:
    while frame:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


def _innermost(frames: Iterable[tuple[str, int]]) -> tuple[str, int] | None:
    """Returns the first frame in the model's code, which says more than a line in `nn.Linear`."""
    return next(((name, line) for file, line in frames if (name := _name_if_users(file))), None)


@functools.cache
def _name_if_users(file: str) -> str | None:
    is_plumbing = Path(file).parts[-3:-1] == ("transformers", "utils")
    return None if is_platform(file) or is_plumbing else Path(file).name

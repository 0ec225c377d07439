"""Finds the code that has run so far: the user's frames, imported files and a notebook's cells."""

import ast
import inspect
import linecache
import re
import sys
import types
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch.nn import Module

from distopt.frontend.host.code import is_installed, is_users
from distopt.frontend.meta.changes import BUILDS_ON_META, Changes
from distopt.frontend.meta.settings import Setting
from distopt.frontend.meta.source import definitions, place_of, top_level
from distopt.frontend.meta.values import Scope, Values
from distopt.frontend.meta.writes import Write, writes_without_source


class Script(NamedTuple):
    writes: list[Write]
    settings: list[Setting]


def read_script(model: Module) -> Script:
    try:
        return _read_script(model)
    except Exception as cause:
        # The reader looks into the user's objects, and loaded weights need no reading.
        place = f"{type(cause).__name__}: {cause}"
        return Script(
            [Write(cause="may go on in code that distopt fails to read: {}", place=place)], []
        )


def _read_script(model: Module) -> Script:
    frames, frame = list[types.FrameType](), inspect.currentframe()
    while frame := frame and frame.f_back:
        if is_users(frame):
            frames.insert(0, frame)
    changes = Changes(
        model, running={f.f_code: place_of(f.f_code.co_filename, f.f_lineno) for f in frames}
    )
    # The cells of a notebook share their variables.
    variables: dict[int, dict[str, Values]] = {}

    def read(nodes: list[Any], scope: Scope, parameters: Iterable[str] = ()) -> None:
        stores = Counter([*parameters, *_stores(nodes, scope.last_line)])
        scope.settled = frozenset(name for name, count in stores.items() if count == 1)
        if scope.names is scope.globals:
            scope.variables = variables.setdefault(id(scope.globals), {})
        changes.read(nodes, scope)

    for file, text, names in _finished_code(model, frames):
        read(top_level(text), Scope(file, names, names))
    for frame in frames:
        code, names = frame.f_code, frame.f_globals
        names = names if frame.f_locals is names else names | dict(frame.f_locals)
        for definition in (found := definitions(code)):
            body = definition.body
            scope = Scope(code.co_filename, names, frame.f_globals, last_line=frame.f_lineno)
            parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            read(body if isinstance(body, list) else [body], scope, parameters)
        for write in () if found else writes_without_source(code):
            changes.note(write)
    return Script(changes.pop_writes(), changes.settings)


def _finished_code(
    model: Module, frames: list[types.FrameType]
) -> Iterator[tuple[str, str, dict[str, object]]]:
    """The file, text and globals of top-level code that may have built the model and has ended."""
    running = [frame.f_globals for frame in frames if frame.f_code.co_name == "<module>"]
    parts = {id(module) for module in model.modules()}
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is types.ModuleType else {}
        file = str(names.get("__file__") or "<frozen")
        is_finished = not is_installed(file) and all(names is not other for other in running)
        if is_finished and not parts.isdisjoint(map(id, names.values())):
            yield file, "".join(linecache.getlines(file)), names
    for names in running:
        # IPython keeps the cells here. The last is running, and those before the model are stale.
        cells = names.get("_ih", [])[:-1]
        builds = [i for i, cell in enumerate(cells) if re.search(BUILDS_ON_META, cell)]
        for index in range(max(builds, default=0), len(cells)):
            yield f"In[{index}]", cells[index], names


def _stores(nodes: Iterable[ast.AST], last_line: int) -> Iterator[str]:
    """The variables that the code has assigned so far. One in a loop is there twice."""
    for node in nodes:
        if getattr(node, "lineno", 0) > last_line:
            continue
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.alias():
                yield node.asname or node.name.partition(".")[0]
            case ast.For() | ast.While():
                yield from 2 * list(_stores(ast.iter_child_nodes(node), sys.maxsize))
            case _:
                yield from _stores(ast.iter_child_nodes(node), last_line)

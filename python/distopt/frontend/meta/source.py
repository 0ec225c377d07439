"""Reads the syntax of running code, and looks up its names without running any of it."""

import ast
import functools
import inspect
import linecache
import types
from collections.abc import Mapping
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.Module | Function


def top_level(text: str) -> list[ast.stmt]:
    """The statements of a file or a notebook's cell, or none if it is not valid."""
    return [
        s
        for tree in _index(text).get(("<module>", 0), [])
        for s in ast.iter_child_nodes(tree)
        if isinstance(s, ast.stmt)
    ]


def definitions(code: types.CodeType) -> list[Definition]:
    """There is none for code without a source file, and several for lambdas on one line."""
    text = "".join(linecache.getlines(code.co_filename))
    line = 0 if code.co_name == "<module>" else code.co_firstlineno
    return _index(text).get((code.co_name, line), []) if text else []


@functools.lru_cache(maxsize=32)
def _index(text: str) -> dict[tuple[str, int], list[Definition]]:
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return {}
    index: dict[tuple[str, int], list[Definition]] = {("<module>", 0): [tree]}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            index.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            line = min(part.lineno for part in (node, *node.decorator_list))
            index[node.name, line] = [node]
    return index


def names_of(function: types.FunctionType) -> dict[str, object]:
    """The globals and the closure of a function."""
    names = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            names[name] = cell.cell_contents
    return names


def place_of(file: str, line: int) -> str:
    return f"{Path(file).name}:{line}"


def look_up(node: ast.AST, names: Mapping[str, object]) -> object:
    """The value of a name such as `nn.init.zeros_` or `MODELS[name]`, or None."""
    match node:
        case ast.Name(id=name):
            return names.get(name)
        case ast.Attribute(value=owner, attr=name) if (found := look_up(owner, names)) is not None:
            members = inspect.getattr_static(found, "_modules", {})
            if isinstance(members, dict) and name in members:
                return members[name]
            value = inspect.getattr_static(found, name, None)
            if inspect.isfunction(value) and not isinstance(found, type | types.ModuleType):
                return types.MethodType(value, found)
            return value
        case ast.Subscript(value=owner, slice=index):
            table = look_up(owner, names)
            key = index.value if isinstance(index, ast.Constant) else look_up(index, names)
            if type(table) is dict and isinstance(key, str | int):
                return table.get(key)
    return None


def last_name(node: ast.AST) -> str:
    """`zeros_` for both `zeros_` and `nn.init.zeros_`."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def is_reference(node: ast.AST) -> bool:
    """Whether the expression only names something that exists, as `self.layers[0].weight` does."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name)

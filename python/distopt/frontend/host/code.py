"""What can be told of a function from its code."""

import dis
import functools
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

_STANDARD = Path(sysconfig.get_path("stdlib"))
_PLATFORM = (Path(__file__).parents[2], Path(torch.__file__).parent, Path(np.__file__).parent)
_BUILT_IN = {*sys.stdlib_module_names, "torch", "numpy"}


# Namespaces, each with a name in it, by the namespace's identity and that name.
Lookups = dict[tuple[int, str], tuple[dict[str, Any], str]]


class Names(NamedTuple):
    # The global variables that the code reads or writes.
    globals: frozenset[str]
    # Those of them that it does anything with but call them.
    uncalled: frozenset[str]
    # Its attributes' names too.
    all: frozenset[str]
    # The modules that it imports.
    imports: frozenset[str]


@functools.cache
def is_installed(file: str) -> bool:
    return is_platform(file) or _is_packaged(Path(file))


@functools.cache
def is_platform(file: str) -> bool:
    """Whether it is Python's, NumPy's, PyTorch's or distopt's, whose globals are no model's."""
    return is_standard(file) or any(map(Path(file).is_relative_to, _PLATFORM))


@functools.cache
def is_standard(file: str) -> bool:
    path = Path(file)
    return file.startswith("<frozen") or (path.is_relative_to(_STANDARD) and not _is_packaged(path))


def is_users(frame: FrameType) -> bool:
    return not is_installed(frame.f_code.co_filename)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_of_a_package(path: str, model: torch.nn.Module) -> bool:
    """Whether the path of an object begins at the globals of an installed package."""
    root = path.partition(".")[0]
    file = getattr(sys.modules.get(root), "__file__", None)
    is_attribute = "." not in path or root in dir(model)
    return file is not None and is_installed(file) and not is_attribute


def is_platform_module(name: str) -> bool:
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if module else None
    return is_platform(file) if file else name.partition(".")[0] in _BUILT_IN


def _is_packaged(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


@functools.cache
def names_in(code: CodeType) -> Names:
    """Includes the functions and comprehensions that are defined in the code."""
    used, uncalled, imports, every = set(), set(), set(), set(code.co_names)
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            imports.add(instruction.argval)
        elif instruction.opname.endswith("_GLOBAL"):
            used.add(instruction.argval)
            # The lowest bit of a load's argument prepares for a call.
            if instruction.opname != "LOAD_GLOBAL" or not (instruction.arg or 0) & 1:
                uncalled.add(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = names_in(constant)
            used |= inner.globals
            uncalled |= inner.uncalled
            every |= inner.all
            imports |= inner.imports
    return Names(*map(frozenset, (used, uncalled, every, imports)))


def library_functions(function: FunctionType) -> Lookups:
    """Where the function may find others: among its globals, and in the modules there."""
    names, variables = names_in(function.__code__), function.__globals__
    found = [
        (variables, name) for name in names.globals if is_platform(function.__code__.co_filename)
    ]
    for module in map(variables.get, names.globals):
        if type(module) is ModuleType:
            found += [(vars(module), name) for name in names.all]
    return {(id(space), name): (space, name) for space, name in found if callable(space.get(name))}

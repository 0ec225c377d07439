"""What can be told of a function from its code."""

import dis
import functools
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

_LIBRARIES = (
    Path(__file__).parents[2],
    Path(torch.__file__).parent,
    Path(sysconfig.get_path("stdlib")),
)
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
    """Scripts do not change the global variables of installed packages as they train."""
    path = Path(file)
    is_packaged = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_packaged or file.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARIES))


def is_installed_module(name: str) -> bool:
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if module else None
    return is_installed(file) if file else name.partition(".")[0] in _BUILT_IN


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
        (variables, name) for name in names.globals if is_installed(function.__code__.co_filename)
    ]
    for module in map(variables.get, names.globals):
        if type(module) is ModuleType:
            found += [(vars(module), name) for name in names.all]
    return {(id(space), name): (space, name) for space, name in found if callable(space.get(name))}

"""Classifies code by its owner, and finds the names that a function's bytecode uses.

*Platform* code is Python's, NumPy's, PyTorch's or distopt's. *Library* code also includes a list of
known packages, such as transformers. *Installed* code also includes any other installed package.
All remaining code is the user's.
"""

import contextlib
import dis
import functools
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

_STANDARD = Path(sysconfig.get_path("stdlib"))
_PLATFORM = (Path(__file__).parents[2], Path(torch.__file__).parent, Path(np.__file__).parent)
_BUILT_IN = {*sys.stdlib_module_names, "torch", "numpy"}
# These packages' timers, logs, caches and compiled parts change no model's result. The code of
# any other package that a forward pass calls is the model's own.
_LIBRARIES = {
    *("transformers", "peft", "accelerate", "kernels", "huggingface_hub"),
    *("scipy", "sympy", "mpmath", "packaging", "typing_extensions", "tqdm", "rich", "loguru"),
}
_SITES = ("site-packages", "dist-packages")
_BY_NAME = {"getattr", "hasattr", "setattr"}


# Maps a namespace's `id` and a name to that namespace and that name.
Lookups = dict[tuple[int, str], tuple[dict[str, Any], str]]


class Names(NamedTuple):
    # The global variables that the code reads or writes.
    globals: frozenset[str]
    # The globals that the code uses in any other way than by calling them.
    uncalled: frozenset[str]
    # The names of all globals and attributes in the code.
    all: frozenset[str]
    # The attributes that need not exist, because the code assigns them or names them in a string.
    optional: frozenset[str]
    # The modules that the code may import, with the dots of a relative import.
    imports: frozenset[str]


@functools.cache
def is_installed(file: str) -> bool:
    return is_platform(file) or bool(_package_at(Path(file)))


@functools.cache
def is_library(file: str) -> bool:
    return is_platform(file) or _package_at(Path(file)) in _LIBRARIES


@functools.cache
def is_platform(file: str) -> bool:
    """Whether the file is Python's, NumPy's, PyTorch's or distopt's, which hold no model state."""
    return is_standard(file) or any(map(Path(file).is_relative_to, _PLATFORM))


@functools.cache
def is_standard(file: str) -> bool:
    path = Path(file)
    return file.startswith("<frozen") or (path.is_relative_to(_STANDARD) and not _package_at(path))


def is_users(frame: FrameType) -> bool:
    return not is_installed(frame.f_code.co_filename)


def is_outside_platform(frame: FrameType) -> bool:
    return not is_platform(frame.f_code.co_filename)


def innermost_caller() -> FrameType:
    """The nearest frame of the stack that is not the platform's."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next(x for x in frames if not is_platform(x.f_code.co_filename))


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_of_a_package(path: str, model: torch.nn.Module) -> bool:
    """Whether the path of an object begins at the globals of a package that is a library."""
    root = root_of(path, model)
    return root is not None and root in sys.modules and is_library_module(root)


def root_of(path: str, model: torch.nn.Module) -> str | None:
    """The name of the Python module or class at which a path begins, unless that is the model."""
    root = path.partition(".")[0]
    return None if "." not in path or root in dir(model) else root


def module_of(value: object) -> str:
    """Returns `__module__` as a string. Some compiled types have a descriptor there."""
    return str(getattr(value, "__module__", None))


def is_installed_module(name: str) -> bool:
    return is_installed(file) if (file := _file_of(name)) else False


def is_platform_module(name: str) -> bool:
    file = _file_of(name)
    return is_platform(file) if file else name.partition(".")[0] in _BUILT_IN


def is_library_module(name: str) -> bool:
    file = _file_of(name)
    return is_library(file) if file else name.partition(".")[0] in _BUILT_IN


def _file_of(module: str) -> str | None:
    return vars(sys.modules[module]).get("__file__") if sys.modules.get(module) else None


def _package_at(path: Path) -> str | None:
    """The name of the installed package that the file belongs to."""
    found = (x.stem for x in (path, *path.parents) if x.parent.name in _SITES)
    return next(found, None)


@functools.cache
def names_in(code: CodeType) -> Names:
    """Returns the names that the code uses, also in nested functions and comprehensions."""
    used, uncalled, optional, imports = set(), set(), set(), set()
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        name = instruction.argval
        if instruction.opname == "IMPORT_NAME":
            level, members = (x.argval for x in instructions[index - 2 : index])
            inner = (f"{name}.{member}".lstrip(".") for member in members or ())
            imports |= {"." * level + x for x in (name, name.partition(".")[0], *inner)}
        elif instruction.opname == "STORE_ATTR":
            optional.add(name)
        elif instruction.opname.endswith("_GLOBAL") or instruction.opname == "LOAD_NAME":
            used.add(name)
            # The lowest bit of a load's argument prepares for a call.
            if instruction.opname != "LOAD_GLOBAL" or not (instruction.arg or 0) & 1:
                uncalled.add(name)
    texts = {constant for constant in code.co_consts if isinstance(constant, str)}
    if not _BY_NAME.isdisjoint(code.co_names):
        optional |= set(filter(str.isidentifier, texts))
    if {"sys", "modules"} <= set(code.co_names):
        imports |= texts
    own = (used, uncalled, {*code.co_names, *optional}, optional, imports)
    nested = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return Names(*(frozenset().union(*sets) for sets in zip(own, *nested, strict=True)))


def imports_of(code: CodeType, package: str | None) -> Iterator[str]:
    for name in sorted(names_in(code).imports):
        with contextlib.suppress(ImportError):
            yield importlib.util.resolve_name(name, package)


def library_functions(function: FunctionType) -> Lookups:
    """Returns where the function may look up callees: in its globals, and in the modules there."""
    names, variables = names_in(function.__code__), function.__globals__
    found = [
        (variables, name) for name in names.globals if is_platform(function.__code__.co_filename)
    ]
    for module in map(variables.get, names.globals):
        if type(module) is ModuleType:
            found += [(vars(module), name) for name in names.all]
    return {(id(space), name): (space, name) for space, name in found if callable(space.get(name))}

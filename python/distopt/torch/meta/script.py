"""Tells whether a script has left alone a model that it built before `import distopt`.

Nothing has recorded such a model, so the only evidence is the user's bytecode. That code may build
the model and an optimizer. It may not name a part of the model or a way to write a tensor, assign
an attribute that may be a setting, or import a library that could do these things. So
`Adam(model.parameters())` passes, and `model.head.weight` does not. The rule ignores what a name
refers to, so it refuses more than it must.
"""

import ast
import contextlib
import dis
import inspect
import itertools
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from torch.nn import Module, Transformer

from distopt.torch.meta.resets import RESETS, hugging_face_base
from distopt.torch.source.code import is_installed, is_users

_PACKAGES = {*sys.stdlib_module_names, "torch", "numpy", "transformers", "accelerate", "distopt"}
# These names can write without raising a version counter, or reach a member without naming it.
_INDIRECT = {"data", "init", "initialization", "deepcopy", "load", "loads", "vector_to_parameters"}
_INDIRECT |= {"exec", "eval", "runpy", "importlib", "__import__", "gc", "inspect", "mock"}
_INDIRECT |= {"getattr", "setattr", "vars", "operator", "update", "swap_tensors", "device_map"}
# A model has these methods too, but they change none of its tensors.
_HARMLESS = {"__init__", "parameters", "named_parameters", "train", "from_pretrained", "eval"}
_HARMLESS |= {"float", "double", "half", "bfloat16", "requires_grad_"}
# The user's own initialisation may read any object or variable, and these ops and methods change
# such state.
_CHANGES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "DELETE_SUBSCR"}
_CHANGES |= {"DELETE_ATTR", "append", "extend", "insert", "pop", "remove", "clear", "reverse"}


def first_doubt(model: Module) -> str | None:
    """The place in the user's code that may have changed the model, if there is one."""
    if hasattr(sys, "ps1") and not _cells():
        return "the prompt, which keeps no code"
    if not _users_frames():
        return "a script that is installed"
    rule = _Rule(model)
    for code, instructions in _users_code(model):
        for before, instruction in itertools.pairwise(instructions):
            # A constructor may name its own members, and `torch.utils.data` is not `Tensor.data`.
            # Python 3.13 loads two variables at once, and the owner is then the second.
            owner = _names_of(before)[-1]
            owners = ("utils", "self") if code.co_name == "__init__" else ("utils",)
            is_harmless = owner in owners and "ATTR" in _op_of(instruction)
            is_harmless |= "STORE" in instruction.opname and "IMPORT" in _op_of(before)
            if not is_harmless and rule.forbids(instruction):
                line = instruction.positions and instruction.positions.lineno
                return f"{Path(code.co_filename).name}:{line}"
    return None


class _Rule:
    def __init__(self, model: Module) -> None:
        modules = list(model.modules())
        configs = [config for module in modules if (config := vars(module).get("config"))]
        kinds = set(map(type, (*modules, *configs)))
        methods = {name for kind in kinds for name in dir(kind) if callable(getattr(kind, name))}
        members = {name for m in modules for name in (*m._modules, *m._parameters, *m._buffers)}
        members |= {"__dict__", *vars(Module()), *_ways_out_of_parents(model)}
        members |= {name for config in configs for name in _nested_settings(config)}
        self._parts = (methods | members | _INDIRECT) - _HARMLESS
        self._settings = {name for each in (*modules, *configs) for name in dir(each)}
        self._has_own_initialisation = any(map(_has_own_initialisation, kinds))
        self._variables: set[str] = set()

    def forbids(self, instruction: dis.Instruction) -> bool:
        op, name = _op_of(instruction), instruction.argval
        if op == "IMPORT_NAME":
            is_indirect = name.rpartition(".")[2] in _INDIRECT - {"data"}
            return is_indirect or self._may_reach_the_model(name.partition(".")[0])
        if self._has_own_initialisation and self._changes_something(op, name):
            return True
        if op in ("STORE_ATTR", "DELETE_ATTR"):
            return name in self._settings or name in self._parts
        if op == "LOAD_ATTR":
            return name in self._parts
        # A tuple of constants may hold the names of keywords.
        is_tuple = isinstance(name, tuple) and "FAST" not in op
        is_named = is_tuple or op in ("LOAD_NAME", "LOAD_GLOBAL", "IMPORT_FROM")
        return is_named and not _INDIRECT.isdisjoint(_names_of(instruction))

    def _may_reach_the_model(self, package: str) -> bool:
        """A library that has not imported PyTorch can only change what the user's code reads."""
        file = getattr(sys.modules.get(package), "__file__", None)
        if not file or not is_installed(file) or package in _PACKAGES:
            return False
        parts = (m for name, m in list(sys.modules.items()) if name.partition(".")[0] == package)
        uses_torch = any(vars(part).keys() & {"torch", "nn"} for part in parts)
        return uses_torch or self._has_own_initialisation

    def _changes_something(self, op: str, name: object) -> bool:
        """A variable that a function may read counts when it is assigned a second time."""
        if op in ("STORE_NAME", "STORE_DEREF") and not str(name).startswith("__"):
            is_known = name in self._variables
            self._variables.add(str(name))
            return is_known
        return op in _CHANGES or (op == "LOAD_ATTR" and name in _CHANGES)


def _nested_settings(config: object) -> Iterator[str]:
    """Yields the settings, such as `rope_parameters`, that can change without being assigned."""
    for name, value in getattr(config, "__dict__", {}).items():
        if isinstance(value, dict | list) or hasattr(value, "__dict__"):
            yield name


def _ways_out_of_parents(model: Module) -> set[str]:
    """Returns the names by which a layer may be taken from a parent model that initialised it."""
    base = hugging_face_base()
    if base and isinstance(model, base):
        return set()
    parents: list[type] = [Transformer, *([base] if base else [])]
    for kind in parents:
        parents += kind.__subclasses__()
    constructors = (inspect.unwrap(vars(k)["__init__"]) for k in parents if "__init__" in vars(k))
    instructions = (each for function in constructors for each in dis.get_instructions(function))
    stored = {each.argval for each in instructions if each.opname == "STORE_ATTR"}
    getters = {name for kind in parents for name in dir(kind) if name.startswith("get_")}
    return {*stored, *getters, "base_model"}


def _op_of(instruction: dis.Instruction) -> str:
    return "LOAD_ATTR" if instruction.opname == "LOAD_METHOD" else instruction.opname


def _names_of(instruction: dis.Instruction) -> list[str]:
    value = instruction.argval
    return list(map(str, value if isinstance(value, tuple) and value else [value]))


def _has_own_initialisation(kind: type) -> bool:
    """A Hugging Face model's constructor counts, because `rebuild` runs it again."""
    names = (*RESETS, *(("_init_weights", "__init__") if hasattr(kind, "_init_weights") else ()))
    codes = (getattr(getattr(kind, name, None), "__code__", None) for name in names)
    return any(code and not is_installed(code.co_filename) for code in codes)


def _users_code(model: Module) -> Iterator[tuple[CodeType, list[dis.Instruction]]]:
    """All of the user's code that may have run, apart from the model's resets, which run again."""
    reached = {frame.f_code: frame.f_lasti for frame in _users_frames()}
    codes = [*reached, *_imported_code()]
    for cell in _cells()[:-1]:
        with contextlib.suppress(SyntaxError):
            codes.append(compile(cell, "a cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
    resets = (getattr(type(module), name, None) for module in model.modules() for name in RESETS)
    seen = {getattr(method, "__code__", None) for method in resets}
    while codes:
        if (code := codes.pop()) not in seen and code.co_name != "forward":
            seen.add(code)
            instructions = _run_so_far(code, reached.get(code, sys.maxsize))
            codes += [each.argval for each in instructions if isinstance(each.argval, CodeType)]
            yield code, instructions


def _users_frames() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(None) if is_users(frame)]


def _run_so_far(code: CodeType, offset: int) -> list[dis.Instruction]:
    instructions = list(dis.get_instructions(code))
    for each in instructions:
        # The end of a loop may have run before its start.
        if "BACKWARD" in each.opname and each.argval <= offset:
            offset = max(offset, each.offset)
    return [each for each in instructions if each.offset <= offset]


def _imported_code() -> Iterator[CodeType]:
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is ModuleType else {}
        file, loader = names.get("__file__"), names.get("__loader__")
        if file and not is_installed(file) and isinstance(loader, SourceFileLoader):
            with contextlib.suppress(OSError, SyntaxError):
                yield from filter(None, [loader.get_code(loader.name)])


def _cells() -> list[str]:
    """Returns the source of IPython's cells. The last cell is running."""
    cells: list[str] = getattr(sys.modules.get("__main__"), "_ih", [])
    return cells

"""What the functions of Python, PyTorch and Hugging Face do, for a reader that does not enter them.

A library's function may call the functions that it is given. It writes to a tensor only if its name
says so, as that of `normal_` does.
"""

import functools
import inspect
import types
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import torch
from torch.nn import Module

from distopt.frontend.host.code import is_installed, is_platform_module
from distopt.frontend.meta import hugging_face
from distopt.frontend.meta.reader import Reader
from distopt.frontend.meta.values import (
    ANY,
    PART,
    SELF,
    UNKNOWN,
    Arguments,
    Box,
    Closure,
    Partial,
    Symbol,
    Values,
    as_keys,
    box_of,
    contents,
    elements,
    is_named,
    is_part,
    lineage,
    parts_in,
    tuple_of,
    union,
)
from distopt.frontend.meta.writes import UNCOUNTED, Write, is_in_place, writes_without_source

_REPLAYED = ("torch", "transformers", "peft", "accelerate", "distopt")
# The methods that give a view of a tensor, or the tensor or module itself.
_ALIASES = {"detach", "view", "view_as", "reshape", "flatten", "t", "transpose", "narrow", "select"}
_ALIASES |= {"diagonal", "squeeze", "unsqueeze", "chunk", "split", "unbind", "permute", "to"}
_ALIASES |= {"float", "double", "half", "bfloat16", "train", "eval", "requires_grad_", "apply"}
_SETTERS = {"add_module", "register_module", "set_submodule", "register_parameter", "__setattr__"}
_ADDERS = {"append", "extend", "insert", "update"}
_SEQUENCES = {"list", "tuple", "set", "frozenset", "deque", "sorted", "reversed", "iter", "filter"}
_SEQUENCES |= {"chain", "islice", "tqdm"}
_DYNAMIC = {"eval", "globals", "locals", "import_module", "__import__"}
_COPIES = {"copy", "deepcopy", "replace", "from_pretrained"}
_TABLES = {"_modules", "_parameters", "_buffers", "__dict__"}
_WALKS = {"parameters", "buffers", "modules", "children"}


class LibraryReader(Reader):
    # Whether the code is in a block that builds on the meta device.
    is_on_meta = False

    @abstractmethod
    def construct(self, kind: type, arguments: Arguments) -> Values:
        """Calls a subclass of `Module`, or `Module` itself in place of one that is not known."""

    @abstractmethod
    def note(self, write: Write) -> None: ...

    @abstractmethod
    def note_moves(self, values: Values) -> None: ...

    @abstractmethod
    def note_unknown_call(self, arguments: Arguments) -> None: ...

    def is_readable(self, function: types.FunctionType) -> bool:
        """Of installed functions, those of a file that uses PyTorch and that no replay knows."""
        names = function.__globals__
        if not is_installed(function.__code__.co_filename):
            return True
        package = names.get("__name__", "").partition(".")[0]
        return package not in _REPLAYED and any(v is torch or v is torch.nn for v in names.values())

    def attribute(self, owner: Any, name: str) -> Values:
        return [owner] if name in _TABLES else super().attribute(owner, name)

    def unread_attribute(self, owner: Any, name: str) -> Values:
        if isinstance(owner, Module | torch.Tensor):
            return [owner]
        if isinstance(owner, Box) and name in ("weight", "bias"):
            return [PART.member(name)]
        if name == "param_groups":
            return [box_of([Box(dict, items={"params": [box_of([PART])]})])]
        if isinstance(owner, Box) and name == "data" and not owner.kind:
            return [UNKNOWN.member(name)]
        return [Box(source=(owner, name), is_held=isinstance(owner, Box) and owner.is_held)]

    def call_one(self, callee: Any, name: str, arguments: Arguments) -> Values:
        if isinstance(callee, type) and any(base is Module for base in lineage(callee)):
            if "_weight" in arguments.keywords:
                self.note(Write(name="weight", owner=torch.nn.Embedding))
            return self.construct(callee, arguments)
        if isinstance(callee, Symbol) and callee.path:
            owner = replace(callee, path=callee.path[:-1])
            return self.call_unread_method(owner, callee.path[-1], arguments)
        if isinstance(callee, Box) and callee.source:
            return self.call_unread_method(*callee.source, arguments)
        return super().call_one(callee, name, arguments)

    def call_unread(self, callee: Any, name: str, arguments: Arguments) -> Values:
        if callee is None or is_part(callee) or isinstance(callee, Module):
            return [Box()]
        if isinstance(callee, types.FunctionType) and not is_installed(callee.__code__.co_filename):
            for write in writes_without_source(callee.__code__):
                self.note(write)
            return [UNKNOWN]
        if not isinstance(callee, type) and not inspect.isroutine(callee):
            self.note_unknown_call(arguments)
            self._call_back(arguments)
            return self.construct(Module, Arguments()) if self.is_on_meta else [UNKNOWN]
        name, module = callee.__name__, getattr(callee, "__module__", None) or "builtins"
        if is_platform_module(module) and (result := self._call_builtin(name, arguments)):
            return result
        if not isinstance(callee, type):
            return self._call_library(module, name, arguments)
        if module in ("threading", "multiprocessing.context"):
            self._call_back(arguments)
        return [Box(callee, attributes=dict(arguments.keywords))]

    def _call_builtin(self, name: str, arguments: Arguments) -> Values:
        first, given = arguments[0], [*arguments.positional, arguments.spread]
        if name == "partial":
            return [Partial(first, replace(arguments, positional=arguments.positional[1:]))]
        if name == "getattr":
            keys = as_keys(arguments[1])
            # A name that is not known may be this one.
            hidden = [part.member("data") for part in first if is_part(part) and ANY in keys]
            return union([*(self.attributes(first, key) for key in keys), hidden, arguments[2]])
        if name == "setattr":
            self.store(first, as_keys(arguments[1]), arguments[2])
        elif name in ("dict", "OrderedDict", "defaultdict"):
            self.update(table := Box(dict), arguments, is_item=True)
            return [table]
        elif name in ("zip", "enumerate"):
            items = map(elements, arguments.positional)
            return [box_of([tuple_of(*[[Box()]] * (name == "enumerate"), *items)])]
        elif name in _SEQUENCES:
            self._call_back(arguments)
            return [box_of(elements(union(given[name == "filter" :])))]
        elif name == "map":
            items = map(elements, arguments.positional[1:])
            return [box_of(self.call(first, Arguments(list(items))))]
        return {"next": elements(first), "vars": first}.get(name, [UNKNOWN] * (name in _DYNAMIC))

    def _call_library(self, module: str, name: str, arguments: Arguments) -> Values:
        package, given = module.partition(".")[0], arguments.all()
        if package == "distopt":
            self.note_moves(given)
            return [Box()]
        self.note_in_place(list(contents(arguments.keywords.get("out", []))))
        if name in UNCOUNTED or f"{name}_" in UNCOUNTED:
            self.note_in_place([*arguments[0], *parts_in(given)], is_counted=False)
        elif is_in_place(name) and "grad" not in name:
            self.note_in_place(list(contents(arguments[0] or given)))
            return arguments[0]
        # A hook runs later, if at all.
        results = [] if "register" in name or "hook" in name else self._call_back(arguments)
        if (parts := list(filter(is_part, arguments[0]))) and package != "builtins":
            is_op = module == "torch" and name != "compile"
            return [Box()] if is_op else [replace(p, wrapped=p.wrapped | {p}) for p in parts]
        if name in _COPIES:
            return [Box(object)]
        if package in _REPLAYED or is_platform_module(module):
            return [Box(), *results]
        return self.construct(Module, Arguments()) if self.is_on_meta else [UNKNOWN]

    def call_unread_method(self, owner: Any, name: str, arguments: Arguments) -> Values:
        if isinstance(owner, Module | torch.Tensor):
            return [owner]
        if isinstance(owner, type):
            if (made := hugging_face.model_class(owner)) and ("config" in name or self.is_on_meta):
                return self.construct(made, arguments)
            if name == "from_pretrained" and is_named(owner, "Embedding"):
                self.note(Write(name="weight", owner=torch.nn.Embedding))
                return self.construct(owner, arguments)
        if name.removeprefix("named_") in _WALKS or name == "state_dict":
            return [_walk(owner, name)]
        if isinstance(owner, Symbol):
            return self._call_symbol(owner, name, arguments)
        kind = owner.kind if isinstance(owner, Box) else type(owner)
        if name.startswith("get_") and name.endswith("config"):
            return [owner]
        if name == "update":
            self.update(owner, arguments, is_item=False)
            return [Box()]
        if kind and not _is_library(kind) and not any(name in vars(k) for k in lineage(kind)):
            self.note_unknown_call(arguments)
        is_ours = isinstance(owner, types.ModuleType) and owner.__name__ == "distopt"
        return self._call_library("distopt" if is_ours else "torch.nn", name, arguments)

    def _call_symbol(self, owner: Symbol, name: str, arguments: Arguments) -> Values:
        last = arguments[max(len(arguments.positional) - 1, 0)]
        if is_in_place(name) or name == "data" or (name == ANY and "data" in owner.path):
            self.note_in_place([owner], is_counted=name != "data")
            return [owner]
        if name.endswith("apply"):
            self.call(arguments.all(), Arguments([[_part_of(owner), _part_of(owner).member(ANY)]]))
        elif name in _SETTERS or (name == "register_buffer" and as_keys(arguments[0]) != [ANY]):
            keys = [key.rpartition(".")[2] for key in as_keys(arguments[0])]
            self.store([owner], keys, arguments[1] or arguments.all())
        elif name in _ADDERS:
            self.note_moves(last)
        elif name.startswith("set_") and name.endswith("_embeddings"):
            self.store([owner], [ANY], last)
        elif name == "load_state_dict":
            is_assigned = "assign" in arguments.keywords and parts_in(arguments[0])
            self.note(Write(is_counted=not is_assigned))
        elif name in hugging_face.INITIALISERS and owner.path == (SELF,):
            self.note(Write())
        elif name in ("items", "values"):
            member = [owner.member(ANY)]
            return [box_of([tuple_of([Box()], member)] if name == "items" else member)]
        elif name.startswith("get_") or name == "pop":
            return [PART if name in ("get_parameter", "get_buffer") else owner.member(ANY)]
        elif not owner.is_part and name not in _ALIASES:
            self.note_unknown_call(arguments)
            return [UNKNOWN]
        return [owner if name in _ALIASES else Box()]

    def _call_back(self, arguments: Arguments) -> Values:
        """Calls the functions among the arguments with the parts among them."""
        given = arguments.all()
        functions = [f for f in given if isinstance(f, Closure | Partial) or inspect.isroutine(f)]
        parts = Arguments(spread=parts_in(given))
        return self.call(functions, parts) if functions else []


def _part_of(owner: Any) -> Symbol:
    """What has a module's methods is a module, of whatever maker."""
    return owner if is_part(owner) else Symbol(is_part=True, maker=Module)


def _walk(owner: Any, name: str) -> Box:
    """The result of a method such as `named_parameters`."""
    if name == "state_dict":
        return Box(dict, items={ANY: [PART if is_part(owner) else UNKNOWN]})
    owner = _part_of(owner)
    members = [owner.member(ANY)] if name.endswith(("modules", "children")) else [PART]
    return box_of([tuple_of([Box()], members)] if name.startswith("named_") else members)


@functools.cache
def _is_library(kind: type) -> bool:
    module = inspect.getmodule(kind)
    return "_bases" not in vars(kind) and is_installed(getattr(module, "__file__", "<frozen"))

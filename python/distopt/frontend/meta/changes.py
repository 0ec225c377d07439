"""Finds, in source code, the changes to a model that leave no mark on it.

A meta tensor counts its in-place writes, but the code is the only evidence of these:

- a write through `.data`, one that PyTorch skips on the meta device, or a replacement;
- a call that is handed a part of a model, if it is not known what is called;
- a layer that leaves its parent, whose constructor no replay will then run;
- a setting that is assigned after a model has been built.
"""

import ast
import functools
import re
import types
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.nn import Module

from distopt.frontend.meta import hugging_face
from distopt.frontend.meta.context import meta
from distopt.frontend.meta.libraries import LibraryReader
from distopt.frontend.meta.members import MODULE_STATE, has_meta
from distopt.frontend.meta.settings import Setting
from distopt.frontend.meta.values import (
    ANY,
    SELF,
    UNKNOWN,
    Arguments,
    Box,
    Scope,
    Symbol,
    Values,
    contents,
    is_container,
    is_named,
    is_part,
    lifted,
    lineage,
    parts_in,
    union,
)
from distopt.frontend.meta.writes import RESETS, Write

BUILDS_ON_META = r"""device\(["']meta|\bmeta\(|init_empty_weights\("""

_MOVED = "is left to the parent that its layer is taken from at {}"
_UNFOLLOWED = "may go on in a call that distopt cannot follow, at {}"
_TENSOR_VIEWS = ("T", "mT")


class Changes(LibraryReader):
    """`running` has the place that each frame has reached. Their code is not read when called.

    Without it, the code is a statement of the model's constructor that a replay cannot run.
    """

    def __init__(self, model: Module, running: Mapping[types.CodeType, str] | None = None) -> None:
        super().__init__()
        self.settings: list[Setting] = []
        self._model, self._running = model, running
        self._modules = set(model.modules())
        self._classes = dict.fromkeys(map(type, model.modules()))
        self._writes: list[Write] = []
        # The place where each layer is given to another parent, or may become the model.
        self._moves: dict[Symbol, str] = {}
        # The layers among them that go to another place in a model of their maker's class.
        self._renamed: set[Symbol] = set()
        # The writes of each class's constructor, and the classes whose constructors are being read.
        self._constructors: dict[type, list[Write]] = {}
        self._building: list[type] = []
        self._is_recorded = False
        # Whether the code so far has a block, a name or a module that may mean the meta device.
        self._may_be_on_meta = False
        # How many modules have been built that may be in the model, and what that count was when
        # each of these objects was made.
        self._builds = 0
        self._made_at: dict[int, int] = {}

    def pop_writes(self) -> list[Write]:
        for layer, place in list(self._moves.items()):
            self._writes += self._writes_left_behind(layer, place)
        writes, self._writes, self._moves = self._writes, [], {}
        return list(dict.fromkeys(writes))

    def _writes_left_behind(self, layer: Symbol, place: str) -> Iterator[Write]:
        """What the constructor of the model that a layer is taken from may have written to it."""
        assert layer.maker
        if layer.maker not in self._constructors:
            self.construct(layer.maker, Arguments())
        # A backbone of Hugging Face initialises itself, whatever model it was in.
        is_backbone = layer.path[-1] in hugging_face.backbone_names(self._modules)
        for write in self._constructors[layer.maker]:
            if not (is_backbone and write.constructor == hugging_face.MODEL):
                write = replace(write, constructor="") if layer in self._renamed else write
                # The layer has another name in its new parent, and a recording stays true.
                yield replace(write, parent=ANY, is_recorded=True, cause=_MOVED, place=place)

    def read_statement(self, node: ast.stmt, scope: Scope) -> None:
        outer = self._is_recorded, self.is_on_meta
        builds, settings = self._builds, len(self.settings)
        for context in node.items if isinstance(node, ast.With) else ():
            self.is_on_meta |= bool(re.search(BUILDS_ON_META, ast.unparse(context)))
            if self.is_on_meta and not self._may_be_on_meta:
                # What has been built before the first such block is real.
                self.settings.clear()
            self._may_be_on_meta = True
            if isinstance(call := context.context_expr, ast.Call):
                # `distopt` loads the name lazily, so a look-up may not find it.
                self._is_recorded |= ast.unparse(call.func) == "distopt.meta" or any(
                    function is meta for function in self.evaluate(call.func, scope)
                )
        super().read_statement(node, scope)
        self._is_recorded, self.is_on_meta = outer
        match node:
            # A setting may change after another model has been built.
            case ast.Assign(targets=[ast.Name(id=name)]) if name in scope.settled and not builds:
                other = scope.names.get(name)
                if isinstance(other, Module) and self._modules.isdisjoint(other.modules()):
                    self._builds = 0
                    del self.settings[settings:]
            # The start of a loop that has ended also comes after what the loop has built.
            case ast.For() | ast.While() if self._builds > builds and not self._building:
                if (node.end_lineno or 0) < scope.last_line:
                    self.read(node.body, scope)

    def evaluate(self, node: ast.AST, scope: Scope) -> Values:
        values = super().evaluate(node, scope)
        self._may_be_on_meta |= any(
            type(v) in (str, torch.device) and str(v) == "meta" for v in values
        )
        return values

    def variable(self, name: str, scope: Scope) -> Values:
        value = scope.names.get(name)
        if isinstance(value, Module) and value in self._modules and has_meta(value):
            self._builds, self._may_be_on_meta = max(self._builds, 1), True
        return super().variable(name, scope)

    def bind(self, name: str, values: Values, scope: Scope) -> None:
        if scope.names.get(name) is self._model:
            self.note_moves(values)
        is_global = name in scope.declared_global or scope.names is scope.globals
        is_setting = isinstance(scope.globals.get(name), int | float | str)
        if is_global and is_setting and name not in scope.settled:
            self.note_store(scope.globals, name, values, is_item=True)
        if name in scope.names and all(isinstance(value, Box) and value.kind for value in values):
            self._made_at[id(scope.names[name])] = self._builds
        super().bind(name, values, scope)

    def member(self, owner: Symbol, name: str) -> Values:
        if not owner.is_part:
            return [owner.member(name)]
        is_root = owner.maker and owner.path in ((), (SELF,))
        found = list(self._attributes.get(name, []))
        # The replay tries the resets that a script may call.
        is_replayed = name in RESETS and self._running is not None and not self._building
        if name not in ("forward", "__class__", ANY) and not is_replayed:
            for kind in [owner.maker] if owner.maker and is_root else self._classes:
                found += self.class_attribute(lineage(kind), name, [owner])
        # Neither a config nor a tensor's property, such as its shape, is a part of the model.
        is_plain = not callable(getattr(torch.Tensor, name, print)) or name == "config"
        if name in self._members or name in ("data", "grad", *_TENSOR_VIEWS):
            return [*found, owner.member(name)]
        return found or [Box() if is_plain else owner.member(name)]

    @functools.cached_property
    def _attributes(self) -> dict[str, Values]:
        """The plain attributes of the model's modules, by name."""
        found: dict[str, Values] = {}
        for module in self._model.modules():
            for name in vars(module).keys() - MODULE_STATE:
                found.setdefault(name, []).append(lifted(vars(module)[name]))
        return {name: union([values]) for name, values in found.items()}

    @functools.cached_property
    def _members(self) -> set[str]:
        return {name for m in self._modules for name in (*m._modules, *m._parameters, *m._buffers)}

    def call_one(self, callee: Any, name: str, arguments: Arguments) -> Values:
        if isinstance(callee, types.FunctionType) and callee.__code__ in (self._running or ()):
            self.note_moves(arguments.all())
            return [UNKNOWN]
        if callee is exec and self._builds and self.place not in (self._running or {}).values():
            self.note(Write(cause=_UNFOLLOWED))
        return super().call_one(callee, name, arguments)

    def construct(self, kind: type, arguments: Arguments) -> Values:
        given = parts_in(arguments.all())
        self.note_moves(given)
        self._classes[kind] = None
        self._constructors.setdefault(kind, [])
        self._building.append(kind)
        this = Symbol((SELF,), is_part=True, maker=kind)
        if constructor := self.class_attribute(lineage(kind), "__init__", [this]):
            self.call(constructor, arguments)
        # Such a constructor is not read, though it initialises the layers below it.
        if kind is Module or is_named(kind, hugging_face.MODEL):
            self.note(Write(constructor="" if kind is Module else hugging_face.MODEL))
        elif issubclass(kind, torch.nn.Transformer):
            self.note(Write(constructor="Transformer"))
        for maker in {part.maker for part in given if not part.path}:
            self._constructors[kind] += self._constructors.get(maker or object, [])
        self._building.pop()
        _hold(arguments.all())
        self._builds += bool(self._constructors[kind]) or kind.__name__ in self._meta_classes
        inner = [each for part in given for each in (part, *part.wrapped)]
        wrapped = frozenset(replace(each, wrapped=frozenset()) for each in inner)
        # What a constructor does with the modules that it makes itself is up to the replay.
        maker = None if self._building else kind
        return [Symbol(is_part=True, maker=maker, wrapped=wrapped)]

    @functools.cached_property
    def _meta_classes(self) -> set[str]:
        return {type(module).__name__ for module in self._modules if has_meta(module)}

    def note(self, write: Write) -> None:
        is_own = write.parent == SELF
        write = replace(
            write,
            parent=ANY if is_own else write.parent,
            name=ANY if write.name == SELF else write.name,
            is_recorded=self._is_recorded,
            place=write.place or self.place,
        )
        if not self._building:
            self._writes.append(write)
        elif not is_own and not write.layer:
            maker = "" if self._building[-1] is Module else self._building[-1].__name__
            for kind in self._building:
                self._constructors[kind].append(
                    replace(write, constructor=write.constructor or maker)
                )

    def note_unknown_call(self, arguments: Arguments) -> None:
        parts = parts_in(arguments.all())
        if self._running is None:
            # A new layer among other arguments goes to a class that the constructor was given.
            parts = parts_in(arguments[0]) or [p for p in parts if p.path or not p.maker]
        if parts:
            self.note(Write(cause=_UNFOLLOWED))

    def note_moves(self, values: Values) -> None:
        for part in parts_in(values):
            if part.maker and part.path and part.path[0] != SELF:
                self._moves.setdefault(replace(part, wrapped=frozenset()), self.place)

    def note_in_place(self, targets: Values, is_counted: bool = True) -> None:
        for target in targets:
            if not isinstance(target, Symbol) or "grad" in target.path:
                continue
            path, is_marked = [ANY, ANY, *target.path], is_counted
            while len(path) > 2 and path[-1] in ("data", ANY, *_TENSOR_VIEWS):
                is_marked &= path.pop() != "data"
            if target.is_part or len(path) > 2 or not is_marked:
                self.note(Write(path[-2], path[-1], is_marked))
            if len(path) > 2 and ANY in target.path[len(path) - 2 :]:
                # The index may have picked a parameter from a list, and not a part of a tensor.
                self.note(Write(path[-1], ANY, is_marked))

    def note_store(self, owner: Any, name: str, values: Values, is_item: bool) -> None:
        if not isinstance(owner, Symbol):
            if not parts_in(values):
                self._note_setting(owner, name)
            return
        if is_item and not name.isidentifier():
            self.note_in_place([owner])
            name = ANY
        elif name == "data":
            self.note_in_place([owner.member(name)])
            return
        elif self._builds and owner.path[:1] != (SELF,) and not parts_in(values):
            self.settings.append(Setting(name, None, self.place))
        self.note_moves(values)
        for value in values:
            self._note_replacement(owner.member(name), value)

    def _note_setting(self, owner: Any, name: str) -> None:
        if isinstance(owner, Box):
            if owner.is_held and owner.kind is not list:
                self.settings.append(Setting(name, None, self.place))
        elif self._builds > self._made_at.get(id(owner), 0):
            # A local class stands for the model's class of the same name.
            local = owner.__name__ if isinstance(owner, type) else ""
            kinds = [kind for kind in self._classes if is_named(kind, local)]
            self.settings += [Setting(name, each, self.place) for each in (owner, *kinds)]

    def _note_replacement(self, target: Symbol, value: Any) -> None:
        parent, name = (ANY, *target.path)[-2:]
        if is_part(value):
            for part in (value, *value.wrapped):
                if part.maker is target.maker and part in self._moves:
                    # A layer that stays in its model is replayed there, if its old name is left.
                    if part.path[-1] == ANY or part.path[-1] in self._members:
                        del self._moves[part]
                    else:
                        self._renamed.add(part)
            is_new = value.maker and not value.path
            # A wrapper keeps the layer that it replaces.
            if target not in value.wrapped and (target.is_part or is_new or name != ANY):
                self.note(Write(parent, name, layer=(value.maker if is_new else Module).__name__))
            if not is_new and name != ANY:
                self.note(Write(parent, name, may_tie=True))
        elif isinstance(value, Box) and value.kind is torch.nn.Parameter:
            self.note(Write(parent, name))
        elif isinstance(value, Box | Symbol) and name != ANY and not is_container(value):
            self.note(Write(parent, name))
            self.note(Write(parent, name, layer="Module"))


def _hold(values: Values) -> None:
    for value in contents(values):
        if isinstance(value, Box) and not value.is_held:
            value.is_held = True
            _hold(union(value.attributes.values()))

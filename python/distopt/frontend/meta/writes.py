"""Finds, in source code, the writes to a model's tensors that a replay has not run.

A meta tensor counts its in-place writes, but some leave no mark: those through `.data`, those that
PyTorch skips on the meta device, and the replacement of a tensor or a layer by a new one. The code
that made them is the only evidence. It is read, never run, so a write that is found here may not
have happened, or may concern another model. It can therefore only lead to a refusal.
"""

import ast
import functools
import inspect
import linecache
import re
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch.nn import Module

from distopt.frontend.meta.context import meta
from distopt.frontend.meta.members import has_meta, is_meta
from distopt.frontend.meta.source import (
    definitions,
    is_reference,
    last_name,
    look_up,
    names_in,
    names_of,
    top_level,
)

RESETS = ("reset_parameters", "_reset_parameters")

_SKIPPED_ON_META = {"trunc_normal_", "orthogonal_", "dirac_", "sparse_"}
_WRITES_NO_VALUES = {"requires_grad_", "share_memory_", "detach_"}
_SETTERS = {"setattr", "add_module", "register_module", "set_submodule", "register_parameter"}
_SETTERS |= {"register_buffer", "set_input_embeddings", "set_output_embeddings"}
_METHODS = (types.MethodType, classmethod, staticmethod)
_VIEWS = {"detach", "view", "view_as", "reshape", "flatten", "t", "transpose", "narrow", "select"}
_VIEWS |= {"diagonal", "squeeze", "unsqueeze", "chunk", "split"}
_LIBRARIES = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
    *(str(Path(package).parent) for package in torch.__path__),
    str(Path(__file__).parents[2]),
    "<frozen",
)
_REPLAYED = ("torch", "transformers", "peft", "accelerate", "distopt")
_BUILDS_ON_META = r"""device\(["']meta|\bmeta\(|init_empty_weights\("""
_ANY = "*"


@dataclass(frozen=True)
class Write:
    """A write to `parent.name`, as in `model.layers[0].fc.weight`. Either may be a wildcard."""

    parent: str = _ANY
    name: str = _ANY
    # Whether the tensor's version counter shows the write, unless a copy has erased the count.
    is_counted: bool = False
    # Whether it is inside `distopt.meta()`.
    is_recorded: bool = False
    # The class of the layer that it assigns, if it replaces a layer.
    layer: type | None = None
    # The class of the layer whose tensor it writes.
    owner: type = Module
    # Whether it assigns a tensor that exists, which is harmless if the model shows the tie.
    may_tie: bool = False
    # The file and the line.
    place: str = ""

    def reaches(self, path: str, name: str) -> bool:
        return self.parent in (_ANY, path.rpartition(".")[2]) and self.name in (_ANY, name)

    def reaches_tensor(self, path: str, owner: Module, name: str) -> bool:
        """A write to a tensor of no known name is taken to be in a loop over the parameters."""
        is_meant = self.name != _ANY or name in owner._parameters
        is_meant = is_meant and not self.layer and isinstance(owner, self.owner)
        return is_meant and self.reaches(path, name)


@dataclass
class _Scope:
    file: str
    names: Mapping[str, object]
    # What the local variables were last assigned, or loop over.
    aliases: dict[str, ast.expr] = field(default_factory=dict)
    last_line: int = sys.maxsize


def writes_of_script(model: Module) -> list[Write]:
    """The writes in what the user's frames on the stack have run so far, and in what that calls."""
    frames, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        frames += [frame] if _is_users(frame.f_code.co_filename) else []
    reader = _Reader(model, skipped={frame.f_code for frame in frames})
    for frame in frames:
        names = frame.f_globals | dict(frame.f_locals)
        scope = _Scope(frame.f_code.co_filename, names, last_line=frame.f_lineno)
        reader.read_code(frame.f_code, scope)
    for file, text, names in _finished_code(model, frames):
        reader.read(top_level(text), _Scope(file, names))
    return reader.writes


def _finished_code(
    model: Module, frames: list[types.FrameType]
) -> Iterator[tuple[str, str, dict[str, object]]]:
    """The file, text and globals of top-level code that may have built the model and has ended."""
    running = [frame.f_globals for frame in frames if frame.f_code.co_name == "<module>"]
    for names in running:
        # IPython keeps the cells here. The last is running, and those before the model are stale.
        cells = names.get("_ih", [])[:-1]
        builds = [i for i, cell in enumerate(cells) if re.search(_BUILDS_ON_META, cell)]
        for index in range(max(builds, default=0), len(cells)):
            yield f"In[{index}]", cells[index], names
    parts = {id(module) for module in model.modules()}
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is types.ModuleType else {}
        file = names.get("__file__")
        is_finished = file and _is_users(file) and all(names is not other for other in running)
        if is_finished and not parts.isdisjoint(map(id, names.values())):
            yield str(file), "".join(linecache.getlines(str(file))), names


def writes_of_statement(
    statement: ast.AST, file: str, names: Mapping[str, object], module: Module
) -> list[Write]:
    """The writes in a statement of the constructor of `module`, and in what it calls."""
    reader = _Reader(module, skipped=set())
    reader.read([statement], _Scope(file, names))
    return reader.writes


def writes_without_source(code: types.CodeType) -> list[Write]:
    """The bytecode's names tell that there may be a write, but not to what."""
    names = names_in(code)
    is_hidden = ("data" in names and any(map(_is_in_place, names))) or (
        not _SKIPPED_ON_META.isdisjoint(names)
    )
    return [Write(place=f"{code.co_qualname}, which has no source file")] if is_hidden else []


class _Reader:
    def __init__(self, model: Module, skipped: set[types.CodeType]) -> None:
        self.writes: list[Write] = []
        self._model = model
        # A function may be used both inside `distopt.meta()` and outside it.
        self._seen = {(code, is_recorded) for code in skipped for is_recorded in (False, True)}
        self._is_recorded = False

    @functools.cached_property
    def _classes(self) -> set[type]:
        return {type(module) for module in self._model.modules()}

    @functools.cached_property
    def _held(self) -> set[tuple[str, int]]:
        """The functions that the model keeps as attributes, which its own methods call."""
        values = (value for module in self._model.modules() for value in vars(module).values())
        codes = (value.__code__ for value in values if type(value) is types.FunctionType)
        return {(code.co_filename, code.co_firstlineno) for code in codes}

    def read_code(self, code: types.CodeType, scope: _Scope) -> None:
        found = definitions(code)
        for definition in found:
            body = definition.body
            self.read(body if isinstance(body, list) else [body], scope)
        if not found:
            self.writes += writes_without_source(code)

    def read(self, nodes: Iterable[ast.AST], scope: _Scope) -> None:
        for node in nodes:
            if getattr(node, "lineno", 0) <= scope.last_line:
                self._read(node, scope)

    def _read(self, node: ast.AST, scope: _Scope) -> None:
        match node:
            case ast.ClassDef():
                return
            # The names of a running frame tell which of its functions it uses.
            case ast.FunctionDef() if node.name in scope.names:
                return
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda() | ast.Dict()) if (
                name in scope.names
            ):
                return
            case ast.Lambda() if (scope.file, node.lineno) in self._held:
                return
            case ast.With(items=items) if any(_is_recording(i.context_expr, scope) for i in items):
                outer, self._is_recorded = self._is_recorded, True
                self.read(node.body, scope)
                self._is_recorded = outer
                return
            case ast.For(target=target, iter=source):
                _bind_loop(target, source, scope)
            case ast.ListComp(generators=loops) | ast.GeneratorExp(generators=loops):
                for loop in loops:
                    _bind_loop(loop.target, loop.iter, scope)
            case ast.Assign(targets=targets, value=value):
                self.read([value], scope)
                for target in targets:
                    self._read_assignment(target, value, scope)
                return
            case ast.AugAssign(target=target):
                self._add_in_place(target, scope)
            case ast.Call():
                self._read_call(node, scope)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                self._follow(look_up(node, scope.names))
                if isinstance(node, ast.Attribute) and node.attr not in (*RESETS, "forward"):
                    for kind in self._classes:
                        self._follow(inspect.getattr_static(kind, node.attr, None))
        self.read(ast.iter_child_nodes(node), scope)

    def _follow(self, value: object) -> None:
        """Reads a function that the code mentions, since it may call it or pass it on."""
        kind, names = type(value), dict[str, object]()
        if isinstance(value, functools.partial):
            for part in (value.func, *value.args, *value.keywords.values()):
                self._follow(part)
        if kind is type and not issubclass(value, Module):  # type: ignore[arg-type]
            self._follow(vars(value).get("__init__"))
        if kind is types.MethodType:
            names["self"] = value.__self__  # type: ignore[attr-defined]
        function = getattr(value, "__func__", None) if kind in _METHODS else value
        if type(function) is not types.FunctionType:
            return
        self._follow(getattr(function, "__wrapped__", None))
        code = function.__code__
        is_models = code.co_name in RESETS or (code.co_filename, code.co_firstlineno) in self._held
        if (code, self._is_recorded) in self._seen or is_models or not _may_write(function):
            return
        self._seen.add((code, self._is_recorded))
        outer = {k: v for k, v in names_of(function).items() if k not in code.co_varnames}
        self.read_code(code, _Scope(code.co_filename, outer | names))

    def _read_call(self, call: ast.Call, scope: _Scope) -> None:
        name, callee = last_name(call.func), look_up(call.func, scope.names)
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        has_table = any(keyword.arg == "_weight" for keyword in call.keywords)
        if has_table or (name == "from_pretrained" and owner and "Embedding" in last_name(owner)):
            self._add(call, scope, Write(name="weight", owner=torch.nn.Embedding))
        elif name in _SETTERS and arguments:
            made = self._made_by(arguments[-1], scope)
            key = arguments[min(name == "setattr", len(arguments) - 1)]
            if made is torch.nn.Parameter or name in ("register_buffer", "register_parameter"):
                # A buffer of no known name is taken to be new, and so has no twin anyway.
                if isinstance(key, ast.Constant) or name != "register_buffer":
                    self._add(call, scope, Write(name=str(getattr(key, "value", _ANY))))
            elif made and issubclass(made, Module):
                self._add(call, scope, Write(layer=made))
        elif name == "load_state_dict" and owner:
            self._add(owner, scope, Write(is_counted=True))
        elif _is_in_place(name):
            is_function = not owner or inspect.isfunction(callee) or last_name(owner) == "init"
            if is_function and arguments:
                self._add_in_place(arguments[0], scope, name not in _SKIPPED_ON_META, True)
            elif owner:
                self._add_in_place(owner, scope)

    def _read_assignment(self, target: ast.expr, value: ast.expr, scope: _Scope) -> None:
        if isinstance(target, ast.Name):
            scope.aliases[target.id] = _expanded(value, scope)
        elif isinstance(target, ast.Attribute) and target.attr == "data":
            self._add_in_place(target, scope)
        elif isinstance(target, ast.Attribute | ast.Subscript):
            if isinstance(target, ast.Subscript):
                self._add_in_place(target, scope)
            if isinstance(look_up(target.value, scope.names), Module | None):
                self._read_replacement(target, _expanded(value, scope), scope)

    def _read_replacement(self, target: ast.expr, value: ast.expr, scope: _Scope) -> None:
        parent, name = (_ANY, _ANY, *_path(target, scope))[-2:]
        made = self._made_by(value, scope) or type(look_up(value, scope.names))
        if issubclass(made, Module):
            # A wrapper keeps the layer that it replaces.
            if ast.unparse(target) not in map(ast.unparse, getattr(value, "args", ())):
                self._add(target, scope, Write(parent, name, layer=made))
        elif name == _ANY and not issubclass(made, torch.nn.Parameter):
            return
        elif is_reference(value):
            self._add(target, scope, Write(parent, name, layer=Module))
            if name == "weight" or issubclass(made, torch.Tensor):
                self._add(target, scope, Write(parent, name, may_tie=True))
        elif isinstance(value, ast.Call | ast.BinOp | ast.Attribute | ast.IfExp):
            self._add(target, scope, Write(parent, name))
            self._add(target, scope, Write(parent, name, layer=Module))

    def _made_by(self, value: ast.expr, scope: _Scope) -> type | None:
        """The class that the expression calls."""
        value = _expanded(value, scope)
        while isinstance(value, ast.Call) and last_name(value.func) in ("to", "requires_grad_"):
            value = getattr(value.func, "value", value.func)
        callee = look_up(value.func, scope.names) if isinstance(value, ast.Call) else None
        return callee if isinstance(callee, type) else None

    def _add_in_place(
        self, target: ast.expr, scope: _Scope, is_counted: bool = True, is_weight: bool = False
    ) -> None:
        path = _without_views(_path(target, scope))
        if "grad" in path:
            return
        if path[-1:] == ("data",):
            if path[0] == "data" and not _may_be_parameter(target, scope):
                return
            path, is_counted, is_weight = _without_views(path[:-1]), False, True
        if path or is_weight or _is_from_parameters(target, scope):
            parent, name = (_ANY, _ANY, *path)[-2:]
            self._add(target, scope, Write(parent, name, is_counted))

    def _add(self, node: ast.expr, scope: _Scope, write: Write) -> None:
        root = scope.names.get(_root(node, scope))
        if isinstance(root, Module) and not has_meta(root):
            return
        place = f"{Path(scope.file).name}:{node.lineno}"
        self.writes.append(replace(write, place=place, is_recorded=self._is_recorded))


def _links(node: ast.expr, scope: _Scope) -> Iterator[ast.expr]:
    """The parts of `a.b[0].c()` from the outside in, through local variables."""
    seen = set()
    while True:
        yield node
        if isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            node = node.func.value
        elif isinstance(node, ast.Name) and node.id in scope.aliases and node.id not in seen:
            seen.add(node.id)
            node = scope.aliases[node.id]
        else:
            return


def _path(node: ast.expr, scope: _Scope) -> tuple[str, ...]:
    """`("b", "*", "c")` for `a.b[0].c`. It starts after the last call that gives no view."""
    path: list[str] = []
    for link in _links(node, scope):
        if isinstance(link, ast.Call):
            if last_name(link.func) not in _VIEWS and not _is_in_place(last_name(link.func)):
                break
        elif not isinstance(link, ast.Name):
            path.insert(0, getattr(link, "attr", _ANY))
    return tuple(path)


def _without_views(path: tuple[str, ...]) -> tuple[str, ...]:
    return _without_views(path[:-1]) if path and path[-1] in (_ANY, "T", "mT") else path


def _root(node: ast.expr, scope: _Scope) -> str:
    """The innermost variable that the frame has a module for."""
    names = [link.id for link in _links(node, scope) if isinstance(link, ast.Name)]
    return next((n for n in reversed(names) if isinstance(scope.names.get(n), Module)), "")


def _is_from_parameters(node: ast.expr, scope: _Scope) -> bool:
    calls = (last_name(link.func) for link in _links(node, scope) if isinstance(link, ast.Call))
    return any("parameter" in name or name == "state_dict" for name in calls)


def _may_be_parameter(node: ast.expr, scope: _Scope) -> bool:
    """Other objects, such as batches and configurations, have an attribute `data` too."""
    if _is_from_parameters(node, scope):
        return True
    name = next((link.id for link in _links(node, scope) if isinstance(link, ast.Name)), "")
    value = scope.names.get(name)
    if isinstance(value, torch.Tensor):
        return is_meta(value)
    return value is None and name != "self"


def _bind_loop(target: ast.expr, source: ast.expr, scope: _Scope) -> None:
    for node in ast.walk(target):
        if isinstance(node, ast.Name):
            scope.aliases.pop(node.id, None)
            if isinstance(source, ast.Call):
                scope.aliases[node.id] = source


def _expanded(value: ast.expr, scope: _Scope) -> ast.expr:
    return scope.aliases.get(value.id, value) if isinstance(value, ast.Name) else value


def _is_recording(context: ast.expr, scope: _Scope) -> bool:
    """`distopt` loads the name lazily, so a look-up may not find it."""
    return isinstance(context, ast.Call) and (
        ast.unparse(context.func) == "distopt.meta" or look_up(context.func, scope.names) is meta
    )


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and name not in _WRITES_NO_VALUES


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and "site-packages" not in file


def _may_write(function: types.FunctionType) -> bool:
    """Of installed functions, those of a file that uses PyTorch and that no replay knows."""
    if _is_users(function.__code__.co_filename):
        return True
    package = function.__globals__.get("__name__", "").partition(".")[0]
    uses_torch = any(each is torch or each is torch.nn for each in function.__globals__.values())
    return uses_torch and package not in _REPLAYED

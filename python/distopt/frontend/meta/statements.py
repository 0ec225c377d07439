"""Runs those statements of a constructor whose variables are known, on a twin. Take

    def __init__(self, width, depth):
        self.position = nn.Parameter(torch.randn(16, width) * 0.02)
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.apply(self._init_weights)

The shape of `position` gives `width`, so the first statement runs. Nothing gives `depth`, so
`blocks` gets twins of the module's own blocks. The last statement then runs on those.
"""

import ast
import contextlib
import copy
import functools
import inspect
import re
import types
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.nn import Module

from distopt.frontend.host.code import names_in
from distopt.frontend.meta import hugging_face
from distopt.frontend.meta.arguments import factory_of, member_assigned, recover
from distopt.frontend.meta.changes import Changes
from distopt.frontend.meta.contents import Unknown
from distopt.frontend.meta.members import (
    has_members,
    has_meta,
    is_meta,
    own_tensors,
    set_tensor,
    tensors_of,
)
from distopt.frontend.meta.settings import Hidden
from distopt.frontend.meta.source import (
    definitions,
    is_reference,
    last_name,
    look_up,
    names_of,
)
from distopt.frontend.meta.values import SELF, Scope, Symbol, lifted
from distopt.frontend.meta.writes import Write, writes_without_source

if TYPE_CHECKING:
    from distopt.frontend.meta.constructors import Builder


class Constructor:
    """One class's `__init__`, which built `module` and is now to build `twin`."""

    def __init__(
        self, builder: "Builder", module: Module, twin: Module, kind: type, given: dict[str, object]
    ) -> None:
        self._builder, self._module, self._twin, self._kind = builder, module, twin, kind
        self._function = inspect.unwrap(vars(kind)["__init__"])
        self._code = self._function.__code__
        self._locals = {*self._code.co_varnames, *self._code.co_cellvars}
        self._names = {k: v for k, v in names_of(self._function).items() if k not in self._locals}
        self._given = given
        self._assignments: Counter[str] = Counter()
        # The writes of skipped statements, whose layers may join the twin only later.
        self._writes: list[Write] = []
        # Whether the twin's containers already have all the layers that the module's have.
        self._are_containers_full = isinstance(module, nn.ModuleList | nn.Sequential)

    def run(self) -> None:
        definition = next(iter(definitions(self._code)), None)
        if not isinstance(definition, ast.FunctionDef) or self._code.co_varnames[0] != "self":
            self._builder.initialise(self._module, self._twin, self._bases(), {})
            self._builder.complete(self._module, self._twin)
            self._builder.doubt(self._twin, writes_without_source(self._code))
            return
        for name, value in recover(self._module, definition, self._names).items():
            # A child is built where it is assigned.
            if not isinstance(value, Module):
                with contextlib.suppress(Exception):
                    self._names[name] = self._builder.argument(value)
        if hugging_face.is_model(self._module) and "config" in self._locals:
            config = self._builder.argument(self._module.config)
            self._names["config"] = vars(self._twin)["config"] = config
        self._names |= self._given | {"self": self._twin}
        self._assignments.update(_members_assigned(ast.walk(definition)))
        self._run(definition.body)

    def _run(self, statements: list[ast.stmt]) -> bool:
        """Returns whether the constructor goes on after the statements."""
        for index, statement in enumerate(statements):
            match statement:
                case ast.Return():
                    return False
                case ast.If() if (branch := self._branch(statement)) is not None:
                    if not self._run(branch):
                        return False
                case ast.With(items=[item]) if ast.unparse(item).endswith("no_grad()"):
                    if not self._run(statement.body):
                        return False
                case _ if any(isinstance(node, ast.Return) for node in _walk(statement)):
                    for rest in statements[index:]:
                        self._skip(rest)
                    return False
                case ast.Expr(ast.Call() as call) if last_name(call.func) == "__init__":
                    self._run_base_call(call)
                case _ if assigned := member_assigned(statement):
                    self._assign(statement, *assigned)
                case _ if self._are_containers_full and _appends(statement):
                    self._skip(statement)
                case _ if self._concerns_model(statement) and not self._execute(statement):
                    self._skip(statement)
        return True

    def _branch(self, statement: ast.If) -> list[ast.stmt] | None:
        """The branch that was taken, going by the condition or by what it left in the module."""
        with contextlib.suppress(Exception):
            return statement.body if self._evaluate(statement.test) else statement.orelse
        for branch, other in (statement.body, statement.orelse), (statement.orelse, statement.body):
            for name in _members_assigned(branch):
                member = getattr(self._module, name, None)
                if self._assignments[name] == 1 and (member is None or has_members(member)):
                    return other if member is None else branch
            for line in branch:
                if (is_tied := self._is_tied(line)) is not None:
                    return branch if is_tied else other
        return None

    def _is_tied(self, line: ast.stmt) -> bool | None:
        """If the line ties two of the module's tensors, whether they are in fact tied."""
        sides = (line.targets[0], line.value) if isinstance(line, ast.Assign) else ()
        if sides and all(is_reference(s) and ast.unparse(s).startswith("self.") for s in sides):
            with contextlib.suppress(Exception):
                first, second = (eval(ast.unparse(side), {"self": self._module}) for side in sides)
                if is_meta(first) and is_meta(second):
                    return first.untyped_storage() is second.untyped_storage()
        return None

    def _run_base_call(self, call: ast.Call) -> None:
        assert isinstance(call.func, ast.Attribute)
        base = look_up(call.func.value, self._names)
        classes = base.__mro__ if isinstance(base, type) else self._bases()
        function = next(vars(kind)["__init__"] for kind in classes if "__init__" in vars(kind))
        names = list(inspect.signature(function).parameters)[not isinstance(base, type) :]
        nodes = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        if not any(isinstance(argument, ast.Starred) for argument in call.args):
            nodes |= dict(zip(names, call.args, strict=False))
        given = {}
        for name, node in nodes.items():
            with contextlib.suppress(Exception):
                given[name] = self._evaluate(node)
        self._builder.initialise(self._module, self._twin, classes, given)
        for argument in call.args:
            self._writes += self._read(argument)
        self._builder.doubt(self._twin, self._writes)

    def _bases(self) -> tuple[type, ...]:
        classes = type(self._module).__mro__
        return classes[classes.index(self._kind) + 1 :]

    def _assign(self, statement: ast.stmt, name: str, value: ast.expr) -> None:
        member = getattr(self._module, name, None)
        if isinstance(member, Hidden) and self._execute(statement):
            return
        if not has_members(member):
            # The twin has the attribute already, but making it may have written a tensor.
            self._builder.doubt(self._twin, self._read(value))
            return
        is_real = isinstance(member, Module) and not has_meta(member)
        if not is_real and self._execute(statement):
            return
        if isinstance(member, torch.Tensor) and self._execute_with_shape(name, value, member):
            return
        writes = self._writes + self._read(statement)
        self._forget(statement)
        if isinstance(member, Module):
            self._builder.graft(self._module, self._twin, name)
            child = self._twin.get_submodule(name)
            self._builder.doubt(child, writes, prefix=name)
            if self._clones(value):
                make = self._builder.copy if _copies_several(value) else self._builder.clones
                self._twin._modules[name] = make(child)
        elif name in own_tensors(self._module):
            self._builder.graft(self._module, self._twin, name)
            reason = f"depends on arguments that the module does not keep, at {self._place(value)}"
            self._builder.recorder[own_tensors(self._twin)[name]] = Unknown(reason, is_open=True)

    def _execute_with_shape(self, name: str, value: ast.expr, member: torch.Tensor) -> bool:
        """The module's own tensor tells the sizes, the type and that it is not None."""
        value = copy.deepcopy(value)
        if isinstance(value, ast.IfExp):
            choices = [side for side in (value.body, value.orelse) if not _is_none(side)]
            value = choices[0] if len(choices) == 1 else value
        if not (factory := factory_of(value)):
            return False
        shape = ast.parse(repr(tuple(member.shape)), mode="eval").body
        factory.args = [shape, *factory.args[1:]] if last_name(factory.func) == "full" else [shape]
        factory.keywords = [keyword for keyword in factory.keywords if keyword.arg == "fill_value"]
        try:
            tensor = self._evaluate(value)
        except Exception:
            return False
        set_tensor(self._module, self._twin, name, tensor)
        return True

    def _clones(self, value: ast.expr) -> bool:
        callees = [node.func for node in ast.walk(value) if isinstance(node, ast.Call)]
        functions = [look_up(callee, self._names) for callee in callees]
        return any(last_name(callee) == "deepcopy" for callee in callees) or any(
            "deepcopy" in names_in(f.__code__).all for f in functions if inspect.isfunction(f)
        )

    def _skip(self, statement: ast.stmt) -> None:
        """The statement may have added members, changed variables and written tensors."""
        writes, earlier = self._read(statement), set(tensors_of(self._twin).values())
        self._forget(statement)
        assigned = set(_members_assigned(ast.walk(statement)))
        for name in assigned & {*self._module._modules, *own_tensors(self._module)}:
            self._builder.graft(self._module, self._twin, name)
        self._builder.complete(self._module, self._twin, but=set(self._assignments))
        self._builder.doubt(self._twin, self._writes, but=earlier)
        self._builder.doubt(self._twin, writes)
        self._writes += writes
        self._are_containers_full = True

    def _forget(self, statement: ast.stmt) -> None:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in self._locals - {"self"}:
                value = self._names.get(node.id)
                if isinstance(node.ctx, ast.Store) or _is_mutable(value):
                    self._names.pop(node.id, None)

    def _concerns_model(self, statement: ast.stmt) -> bool:
        """Statements such as `print(...)` and `Block.count += 1` must not run again."""
        if isinstance(statement, ast.Assert | ast.Raise | ast.Global | ast.Nonlocal):
            return False
        if isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef):
            return True
        names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        if not isinstance(statement, ast.Expr):
            return bool(names & self._locals)
        return any(
            n not in self._names or _is_mutable(self._names[n]) for n in names & self._locals
        )

    def _read(self, node: ast.stmt | ast.expr) -> list[Write]:
        changes, scope = self._reading
        scope.names |= self._names
        for name in scope.variables.keys() & self._names.keys():
            scope.variables[name] = [*scope.variables[name], lifted(self._names[name])]
        scope.variables["self"] = [Symbol((SELF,), is_part=True, maker=type(self._module))]
        statement = node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)
        changes.read([statement], scope)
        return changes.pop_writes()

    @functools.cached_property
    def _reading(self) -> tuple[Changes, Scope]:
        """The reader remembers the variables that the skipped statements have made."""
        return Changes(self._module), Scope(self._code.co_filename, {}, self._function.__globals__)

    def _is_known(self, node: ast.AST) -> bool:
        names = [name for name in ast.walk(node) if isinstance(name, ast.Name)]
        stored = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        return all(name.id in self._names for name in names if name.id in self._locals - stored)

    def _execute(self, statement: ast.stmt) -> bool:
        if self._is_known(statement):
            with contextlib.suppress(Exception):
                exec(
                    compile(ast.Module([statement], []), self._code.co_filename, "exec"),
                    self._names,
                )
                return True
        return False

    def _evaluate(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), self._names)

    def _place(self, node: ast.expr) -> str:
        return f"line {node.lineno} of {self._code.co_qualname}"


def _is_mutable(value: object) -> bool:
    return isinstance(value, list | dict | set | Module | torch.Tensor | types.FunctionType)


def _copies_several(value: ast.expr) -> bool:
    """Whether the expression copies another layer each time, or a whole container at once."""
    names = (node for node in ast.walk(value) if isinstance(node, ast.Name))
    loop_variables = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    calls = (node for node in ast.walk(value) if isinstance(node, ast.Call))
    copies = [call for call in calls if last_name(call.func) == "deepcopy"]
    parts = (part for call in copies for source in call.args for part in ast.walk(source))
    return value in copies or any(
        isinstance(part, ast.Call) or getattr(part, "id", None) in loop_variables for part in parts
    )


def _appends(statement: ast.stmt) -> bool:
    calls = (ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(re.fullmatch(r"self\..*\b(append|extend|insert)", call) for call in calls)


def _is_none(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) and value.value is None


def _members_assigned(statements: Iterable[ast.AST]) -> list[str]:
    assignments = filter(None, map(member_assigned, statements))
    return [name for name, value in assignments if not _is_none(value)]


def _walk(node: ast.AST) -> Iterable[ast.AST]:
    """The nodes of a statement, but not of the functions that it defines."""
    if not isinstance(node, ast.FunctionDef):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _walk(child)

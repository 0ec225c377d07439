"""Reads Python source as an interpreter would, with placeholders for what it cannot know.

It enters every branch and every loop once, and the functions that the code calls. A variable keeps
all the values that it has been assigned. So in

    def initialise(layer, method):
        method(layer.weight)

    for method in (nn.init.zeros_, nn.init.orthogonal_):
        initialise(model.head, method)

it finds a call of either function on the symbol `head.weight`. A subclass says what that means.
"""

import ast
import builtins
import sys
import types
from collections import Counter
from collections.abc import Iterable
from typing import Any

from distopt.frontend.meta.operations import Operations
from distopt.frontend.meta.source import Function, definitions, last_name, names_of, place_of
from distopt.frontend.meta.values import (
    ANY,
    UNKNOWN,
    Arguments,
    Box,
    Closure,
    Scope,
    Symbol,
    Values,
    as_keys,
    box_of,
    elements,
    entries,
    is_container,
    is_real,
    item,
    lifted,
    lineage,
    local_class,
    parts_in,
    tuple_of,
    union,
)

_DEEPEST_CALL = 24
_MOST_READINGS = 64
_DESCRIPTORS = {kind.__name__: kind for kind in (staticmethod, classmethod, property)}


class Reader(Operations):
    def __init__(self) -> None:
        self._stack: list[Function] = []
        self._readings: Counter[Function] = Counter()

    def read(self, nodes: Iterable[ast.AST], scope: Scope) -> Values:
        return union([self.evaluate(node, scope) for node in nodes])

    def evaluate(self, node: ast.AST, scope: Scope) -> Values:
        if (line := getattr(node, "lineno", 0)) > scope.last_line:
            return []
        if isinstance(node, ast.stmt):
            self.place = place_of(scope.file, line)
            self.read_statement(node, scope)
            return []
        match node:
            case ast.Constant(value=value):
                return [value]
            case ast.Name(id=name):
                return self.variable(name, scope)
            case ast.Attribute(value=owner, attr=name):
                return self.attributes(self.evaluate(owner, scope), name)
            case ast.Subscript(value=owner, slice=index):
                owners, keys = self.evaluate(owner, scope), as_keys(self.evaluate(index, scope))
                if isinstance(index, ast.Slice):
                    return [box_of(item(o)) if is_container(o) else item(o)[0] for o in owners]
                return union(item(each, keys) for each in owners)
            case ast.Call():
                return self._read_call(node, scope)
            case ast.Lambda():
                return [Closure(node, scope)]
            case ast.IfExp(test=test, body=first, orelse=second):
                self.evaluate(test, scope)
                return self.read([first, second], scope)
            case ast.BoolOp(values=operands):
                return self.read(operands, scope)
            case ast.NamedExpr(target=target, value=value):
                self.assign(target, values := self.evaluate(value, scope), scope)
                return values
            case ast.Starred(value=value):
                return elements(self.evaluate(value, scope))
            case ast.Tuple(elts=items) if not any(isinstance(i, ast.Starred) for i in items):
                return [tuple_of(*(self.evaluate(each, scope) for each in items))]
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                return [Box(list, items={ANY: self.read(items, scope)})]
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                inner = self._read_loops(node.generators, scope)
                return [box_of(self.evaluate(node.elt, inner))]
            case ast.Dict(keys=names, values=items):
                return [self._dict(zip(names, items, strict=True), scope)]
            case ast.DictComp():
                inner = self._read_loops(node.generators, scope)
                return [self._dict([(node.key, node.value)], inner)]
        operands = self.read(ast.iter_child_nodes(node), scope)
        if isinstance(node, ast.Yield):
            scope.results.append(box_of(operands))
        elif isinstance(node, ast.YieldFrom):
            scope.results += operands
        elif isinstance(node, ast.BinOp):
            # An operator on containers, such as `+` or `|`, gives their items.
            return [*filter(is_container, operands), Box()]
        return [Box()]

    def read_statement(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                function: Any = Closure(node, scope)
                for name in _DESCRIPTORS.keys() & map(last_name, node.decorator_list):
                    function = _DESCRIPTORS[name](function)
                self.bind(node.name, [function], scope)
            case ast.ClassDef():
                body = _inside(scope)
                self.read(node.body, body)
                kind = local_class(node.name, self.read(node.bases, scope), body.variables)
                body.variables = {"__class__": [kind]}
                self.bind(node.name, [kind], scope)
            case ast.Import(names=names):
                for alias in names:
                    name = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.bind(alias.asname or name, [sys.modules.get(name, UNKNOWN)], scope)
            case ast.ImportFrom(module=module, names=names):
                source = UNKNOWN if node.level else sys.modules.get(module or "", UNKNOWN)
                for alias in names:
                    self.bind(
                        alias.asname or alias.name, self.attributes([source], alias.name), scope
                    )
            case ast.Global(names=declared):
                scope.declared_global.update(declared)
            case ast.Return(value=ast.expr() as value):
                scope.results += self.evaluate(value, scope)
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                values = self.evaluate(value, scope)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.assign(target, values, scope)
            case ast.AugAssign(target=target, value=value):
                added = [*filter(is_container, self.evaluate(value, scope)), Box()]
                targets = self.evaluate(target, scope)
                self.note_in_place(targets)
                if not any(isinstance(each, Symbol) for each in targets):
                    self.assign(target, added, scope)
            case ast.For(target=target, iter=source):
                self.assign(target, elements(self.evaluate(source, scope)), scope)
                self.read([*node.body, *node.orelse], scope)
            case ast.With(items=contexts):
                for context in contexts:
                    values = self.evaluate(context.context_expr, scope)
                    if context.optional_vars:
                        self.assign(context.optional_vars, values, scope)
                self.read(node.body, scope)
            case _:
                self.read(ast.iter_child_nodes(node), scope)

    def variable(self, name: str, scope: Scope) -> Values:
        if name in scope.variables:
            return scope.variables[name]
        if scope.parent:
            return self.variable(name, scope.parent)
        return [lifted(scope.names.get(name, vars(builtins).get(name, UNKNOWN)))]

    def bind(self, name: str, values: Values, scope: Scope) -> None:
        existing = [lifted(scope.names[name])] if name in scope.names else []
        if name not in scope.settled or not existing:
            values = union([scope.variables.get(name, []), values, existing])
        elif is_real(existing) or not parts_in(values + existing):
            values = existing
        elif not parts_in(values):
            # A symbol tells where a layer is from, which the layer itself does not.
            values = union([values, existing]) if any(map(is_container, values)) else existing
        scope.variables[name] = values

    def assign(self, target: ast.expr, values: Values, scope: Scope) -> None:
        match target:
            case ast.Name(id=name):
                self.bind(name, values, scope)
            case ast.Starred(value=inner):
                self.assign(inner, [box_of(values)], scope)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                is_exact = not any(isinstance(each, ast.Starred) for each in targets)
                for index, each in enumerate(targets):
                    keys = [str(index) if is_exact else ANY]
                    self.assign(each, union(item(value, keys) for value in values), scope)
            case ast.Attribute(value=owner, attr=name):
                self.store(self.evaluate(owner, scope), [name], values)
            case ast.Subscript(value=owner, slice=index):
                keys = as_keys(self.evaluate(index, scope))
                self.store(self.evaluate(owner, scope), keys, values, is_item=True)

    def _read_call(self, call: ast.Call, scope: Scope) -> Values:
        function, name = call.func, last_name(call.func)
        is_method = isinstance(function, ast.Attribute)
        owner = function.value if isinstance(function, ast.Attribute) else function
        is_super = isinstance(owner, ast.Call) and last_name(owner.func) == "super"
        owners = [] if is_super else self.evaluate(owner, scope)
        arguments = self._arguments(call, scope)
        if is_super:
            kinds = [kind for kind in self.variable("__class__", scope) if isinstance(kind, type)]
            this = self.variable("self", scope)
            methods = union(self.class_attribute(lineage(k)[1:], name, this) for k in kinds)
            if methods:
                return self.call(methods, arguments)
            return union([self.call_unread_method(each, name, arguments) for each in this])
        if is_method:
            return union([self.call_method(each, name, arguments) for each in owners])
        return self.call(owners, arguments, name)

    def _arguments(self, call: ast.Call, scope: Scope) -> Arguments:
        arguments = Arguments()
        for node in call.args:
            if isinstance(node, ast.Starred) or arguments.spread:
                arguments.spread = arguments.spread + self.evaluate(node, scope)
            else:
                arguments.positional.append(self.evaluate(node, scope))
        for keyword in call.keywords:
            values = self.evaluate(keyword.value, scope)
            if keyword.arg:
                arguments.keywords[keyword.arg] = values
            for table in filter(is_container, [] if keyword.arg else values):
                arguments.keywords |= entries(table)
        return arguments

    def call_function(self, function: types.FunctionType | Closure, arguments: Arguments) -> Values:
        if isinstance(function, Closure):
            return self._enter(function.definition, _inside(function.scope), arguments, {})
        code, inner = function.__code__, vars(function).get("__wrapped__")
        found = definitions(code) if self.is_readable(function) else []
        if not found:
            if inner is not None:
                return self.call([lifted(inner)], arguments)
            return self.call_unread(function, function.__name__, arguments)
        own = {*code.co_varnames, *code.co_cellvars}
        names = {key: value for key, value in names_of(function).items() if key not in own}
        positions = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positions, reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        return union(
            self._enter(
                each, Scope(code.co_filename, names, function.__globals__), arguments, defaults
            )
            for each in found
            if not isinstance(each, ast.Module)
        )

    def _enter(
        self, function: Function, scope: Scope, arguments: Arguments, defaults: dict[str, Any]
    ) -> Values:
        if len(self._stack) >= _DEEPEST_CALL:
            return self.call_unread(UNKNOWN, getattr(function, "name", "lambda"), arguments)
        self._readings[function] += 1
        if self._stack.count(function) > 1 or self._readings[function] > _MOST_READINGS:
            return [UNKNOWN]
        signature, keywords = function.args, dict(arguments.keywords)
        positional = [*signature.posonlyargs, *signature.args]
        written = dict(zip(reversed(positional), reversed(signature.defaults), strict=False))
        for index, parameter in enumerate([*positional, *signature.kwonlyargs]):
            name = parameter.arg
            values = keywords.pop(name, []) + (arguments[index] if parameter in positional else [])
            if not values and name in defaults:
                values = [lifted(defaults[name])]
            elif not values and parameter in written:
                values = self.evaluate(written[parameter], scope)
            scope.variables[name] = values + keywords.get(ANY, []) or [UNKNOWN]
        if signature.vararg:
            rest = union([*arguments.positional[len(positional) :], arguments.spread])
            scope.variables[signature.vararg.arg] = [box_of(rest)]
        if signature.kwarg:
            scope.variables[signature.kwarg.arg] = [Box(dict, items=keywords)]
        self._stack.append(function)
        body, self.place = function.body, place_of(scope.file, function.lineno)
        values = self.read(body if isinstance(body, list) else [body], scope)
        self._stack.pop()
        return union([values, scope.results])

    def _read_loops(self, loops: list[ast.comprehension], scope: Scope) -> Scope:
        inner = _inside(scope)
        for loop in loops:
            self.assign(loop.target, elements(self.evaluate(loop.iter, inner)), inner)
            self.read(loop.ifs, inner)
        return inner

    def _dict(self, pairs: Iterable[tuple[ast.expr | None, ast.expr]], scope: Scope) -> Box:
        table = Box(dict)
        for key, value in pairs:
            values = self.evaluate(value, scope)
            if key:
                self.store([table], as_keys(self.evaluate(key, scope)), values, is_item=True)
            else:
                self.update(table, Arguments([values]), is_item=True)
        return table


def _inside(scope: Scope) -> Scope:
    return Scope(scope.file, {}, scope.globals, parent=scope)

"""Recovers the arguments of a constructor from the module that it built."""

import ast
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping

import torch
from torch.nn import Module

from distopt.frontend.meta.source import definitions, last_name, look_up, names_of

_FACTORIES = ("empty", "zeros", "ones", "full", "rand", "randn")


def recover(
    module: Module, constructor: ast.FunctionDef, names: Mapping[str, object]
) -> dict[str, object]:
    """The arguments that the constructor stores, or uses as the size of a layer or a tensor.

    A default value is no evidence, since the caller may have given another.
    """
    signature = constructor.args
    wanted = {a.arg for a in (*signature.args[1:], *signature.kwonlyargs)}
    stores = Counter(
        ast.unparse(node)
        for node in ast.walk(constructor)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
    )
    found: dict[str, object] = {}
    for statement in constructor.body:
        name, value = member_assigned(statement) or ("", None)
        if value is None or stores[f"self.{name}"] > 1 or not hasattr(module, name):
            continue
        for node, argument in _evidence(value, getattr(module, name), names):
            if isinstance(node, ast.Name) and node.id in wanted and not stores[node.id]:
                found.setdefault(node.id, argument)
    return found


def recover_all(module: Module) -> dict[str, object]:
    """What `recover` finds for the constructor of the module's own class."""
    function = inspect.unwrap(type(module).__init__)
    found = definitions(function.__code__) if inspect.isfunction(function) else []
    if not found or not isinstance(found[0], ast.FunctionDef):
        return {}
    return recover(module, found[0], names_of(function))


def stored_layers(module: Module) -> list[Module]:
    """The children that were given to the module's constructor, as a wrapper's layer is."""
    return [value for value in recover_all(module).values() if isinstance(value, Module)]


def member_assigned(statement: ast.AST) -> tuple[str, ast.expr] | None:
    """The name and the value in `self.name = value` or `self.register_buffer("name", value)`."""
    match statement:
        case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value):
            is_own = isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self"
            return (last_name(target), value) if is_own and value else None
        case ast.Expr(ast.Call(func=method, args=[ast.Constant(str(name)), value, *_])):
            setters = ("self.register_buffer", "self.register_parameter", "self.add_module")
            return (name, value) if ast.unparse(method) in setters else None
    return None


def factory_of(value: ast.expr) -> ast.Call | None:
    """The call that gives a tensor its shape, as in `nn.Parameter(torch.randn(n, d) * 0.02)`."""
    match value:
        case ast.Call(func=function) if ast.unparse(function).removeprefix("torch.") in _FACTORIES:
            return value
        case ast.Call(func=function, args=[inner, *_]) if last_name(function) in (
            "Parameter",
            "Buffer",
        ):
            return factory_of(inner)
        case ast.UnaryOp(operand=inner):
            return factory_of(inner)
        case ast.BinOp(left=left, op=op, right=right) if not isinstance(op, ast.MatMult):
            first, second = factory_of(left), factory_of(right)
            return None if first and second else first or second
    return None


def _evidence(
    value: ast.expr, member: object, names: Mapping[str, object]
) -> Iterator[tuple[ast.expr, object]]:
    """Parts of the expression that made `member`, each with the value that it must have had."""
    if isinstance(member, torch.Tensor):
        if (factory := factory_of(value)) and factory.args:
            sizes = getattr(factory.args[0], "elts", factory.args)
            # A lone name may be a whole shape, which is the same only for one dim.
            if len(sizes) == member.dim() and (len(sizes) > 1 or last_name(factory.func) != "full"):
                yield from zip(sizes, member.shape, strict=True)
    elif isinstance(value, ast.Name):
        yield value, member
    elif (
        isinstance(value, ast.Call)
        and look_up(value.func, names) is type(member)
        and type(member).__module__.startswith("torch.nn.")
        and not any(isinstance(argument, ast.Starred) for argument in value.args)
    ):
        given = dict(zip(inspect.signature(type(member)).parameters, value.args, strict=False))
        for name, node in (given | {k.arg: k.value for k in value.keywords if k.arg}).items():
            if type(size := vars(member).get(name)) is int:
                yield node, size

"""Decides whether a function that asks if it is being traced may get a yes, with the same result.

    if is_tracing(ids):
        return
    if self.pad_id in ids:
        logger.warning("The input is padded.")

A yes is safe if the code that only eager PyTorch would run is a check, which raises or reports and
computes nothing that lasts. A yes is also safe for an unchanged copy of a function of transformers,
whose shortcuts on data change no result.
"""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from distopt.torch.source import syntax

_REPORTS = re.compile(r"print|(.*\.)?(warn\w*|info\w*|debug|error)")
_ASKS = re.compile(r"is_(tracing|exporting|torchdynamo_\w+)\(")


@dataclass
class _Branch:
    test: ast.expr
    # What runs only if the function is not being traced, and what runs otherwise.
    eager: list[ast.stmt]
    traced: list[ast.stmt]


def guards_a_shortcut(frame: FrameType, question: int, line: int) -> bool:
    """Whether the call at the offset `question` guards a shortcut that reads data on `line`."""
    source = syntax.source_of(frame.f_code)
    call = source.expression_at(frame.f_code, question)
    if not isinstance(call, ast.Call):
        return False
    return _guards_a_check(source, call, line) or _is_copy_from_transformers(
        source.function_of(call)
    )


def _guards_a_check(source: syntax.Source, call: ast.Call, line: int) -> bool:
    is_reached = False
    for branch in _branches_on(source, call, set(), means_tracing=True):
        if branch is None:
            return False
        is_here = _has_line([branch.test, *branch.eager], line)
        if not _is_check(source, branch, is_here):
            return False
        is_reached |= is_here
    return is_reached


def _is_check(source: syntax.Source, branch: _Branch, needs_data: bool) -> bool:
    """Whether the eager side only checks.

    Both sides may return, if they return the same variable.
    """
    eager, traced = (list(_effects(source, each)) for each in (branch.eager, branch.traced))
    if not eager and branch.eager and isinstance(branch.eager[-1], ast.Raise):
        return needs_data or not traced
    is_alike = set(map(ast.dump, eager)) == set(map(ast.dump, traced))
    return is_alike and all(map(_only_returns, eager))


def _is_copy_from_transformers(function: ast.AST) -> bool:
    if not isinstance(function, ast.FunctionDef):
        return False
    files = Path(sys.modules["transformers"].__path__[0]).rglob("*.py")
    texts = (file.read_text(encoding="utf-8") for file in files)
    likely = (text for text in texts if f"def {function.name}(" in text and _ASKS.search(text))
    nodes = syntax.walk(map(ast.parse, likely))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    return _statements_of(function) in map(_statements_of, functions)


def _statements_of(function: ast.FunctionDef) -> list[str]:
    has_docstring = ast.get_docstring(function) is not None
    return list(map(ast.dump, function.body[has_docstring:]))


def _branches_on(
    source: syntax.Source, answer: ast.AST, seen: set[ast.AST], *, means_tracing: bool
) -> Iterator[_Branch | None]:
    """Yields the branches on the answer, and `None` for each other use of the answer."""
    if answer in seen:
        return
    seen.add(answer)
    match parent := source.parents[answer]:
        case ast.BoolOp():
            yield from _branches_on(source, parent, seen, means_tracing=means_tracing)
        case ast.UnaryOp(op=ast.Not()):
            yield from _branches_on(source, parent, seen, means_tracing=not means_tracing)
        case ast.Assign(targets=[ast.Name() as variable]):
            for read in source.reads_of(variable):
                yield from _branches_on(source, read, seen, means_tracing=means_tracing)
        case ast.Assert(test=test):
            yield _Branch(test, [], [])
        case ast.If(test=test, body=body, orelse=rest):
            if isinstance(body[-1], ast.Return):
                rest = [*rest, *_statements_after(source, parent)]
            yield _Branch(test, rest, body) if means_tracing else _Branch(test, body, rest)
        case _:
            yield None


def _statements_after(source: syntax.Source, statement: ast.stmt) -> list[ast.stmt]:
    nodes = ast.walk(source.function_of(statement))
    end = statement.end_lineno or statement.lineno
    return [node for node in nodes if isinstance(node, ast.stmt) and node.lineno > end]


def _effects(source: syntax.Source, statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields the statements whose effects other code can see."""
    inside = set(syntax.walk(statements))
    for statement in inside:
        match statement:
            case ast.If() | ast.Raise() | ast.Assert() | ast.Pass():
                pass
            case ast.Expr(ast.Call(func=function)) if _REPORTS.fullmatch(ast.unparse(function)):
                pass
            case ast.Assign([ast.Name() as variable]) | ast.AugAssign(ast.Name() as variable):
                if not inside.issuperset(source.reads_of(variable)):
                    yield statement
            case ast.stmt():
                yield statement


def _only_returns(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Return) and isinstance(statement.value, ast.Name | None)


def _has_line(nodes: Sequence[ast.stmt | ast.expr], line: int) -> bool:
    return any(node.lineno <= line <= (node.end_lineno or node.lineno) for node in nodes)

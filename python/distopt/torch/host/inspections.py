"""Refuses code that inspects a string whose values only the step will compute; see `texts`.

    line = f"loss {loss:.3f}"            # The string is made here,
    print(line + ", " + note.upper())    # is passed on here,
    if "nan" in line:                    # and is inspected here.

Python joins the parts of an f-string into a plain `str`, whose uses nothing can intercept. So the
string is followed through the syntax tree of each function that holds it.
"""

import ast
import functools
from pathlib import Path
from types import CodeType, FrameType

from distopt.torch.host.calls import Calls
from distopt.torch.host.texts import INSPECTION, has_field
from distopt.torch.ir.values import Origin
from distopt.torch.source import syntax
from distopt.torch.source.code import innermost_caller
from distopt.torch.source.problems import Problems

# These methods keep the entire string, and their results do not depend on its length.
_KEEPING = ("encode", "format", "upper", "lower", "strip", "lstrip", "rstrip")
_MEASURING = ("len", "hash", "list", "tuple", "set", "sorted", "reversed", "enumerate", "zip")
_LAYING_OUT = ("re", "textwrap")


class InspectionWatch:
    def __init__(self, calls: Calls, problems: Problems) -> None:
        self._calls, self._problems = calls, problems

    def note_field(self) -> None:
        """Starts to follow a string, because the running code is putting a field in it."""
        self._check_result(innermost_caller())
        self._calls.on_call_or_return = self._check_call_or_return

    def _check_call_or_return(self, frame: FrameType, result: object) -> None:
        """Follows a string that enters or leaves a function as an argument, attribute or result."""
        for variable, line in _inspected_variables(frame.f_code):
            if has_field(syntax.value_of(variable, frame)):
                self._refuse(frame, line)
        if has_field(result) and frame.f_back:
            self._check_result(frame.f_back)

    def _check_result(self, frame: FrameType) -> None:
        if self._calls.is_own(frame) and (line := _inspects_result(frame.f_code, frame.f_lasti)):
            self._refuse(frame, line)

    def _refuse(self, frame: FrameType, line: int) -> None:
        self._problems.add(INSPECTION, Origin(source=(Path(frame.f_code.co_filename).name, line)))


@functools.cache
def _inspects_result(code: CodeType, offset: int) -> int | None:
    """Returns the line on which the function inspects the result of the instruction at `offset`."""
    source = syntax.source_of(code)
    expression = source.expression_at(code, offset)
    return _follow(source, expression, set()) if expression else None


@functools.cache
def _inspected_variables(code: CodeType) -> list[tuple[ast.expr, int]]:
    """Returns the variables and attributes that the function inspects, each with the line."""
    source, lines = syntax.source_of(code), {line for *_, line in code.co_lines()}
    reads = (x for x in source.parents if isinstance(x, ast.Name | ast.Attribute))
    own = (x for x in reads if x.lineno in lines and isinstance(x.ctx, ast.Load))
    return [(read, line) for read in own if (line := _follow(source, read, set()))]


def _follow(source: syntax.Source, text: ast.expr, seen: set[ast.expr]) -> int | None:
    if _is_inspected(source, text):
        return text.lineno
    seen.add(text)
    lines = (_follow(source, x, seen) for x in _containing(source, text) if x not in seen)
    return next(filter(None, lines), None)


def _is_inspected(source: syntax.Source, text: ast.expr) -> bool:
    match source.parents[text]:
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
            return False
        case ast.Compare() | ast.Match() | ast.Starred():
            return True
        case ast.Subscript(value=operand) | ast.For(iter=operand) | ast.comprehension(iter=operand):
            return operand is text
        case ast.Attribute(attr=method):
            return hasattr(str, method) and method not in _KEEPING
        case ast.FormattedValue(value=shown, format_spec=width):
            return shown is text and width is not None
        case ast.Call(func=ast.Name(function)):
            return function in _MEASURING
        case ast.Call(func=ast.Attribute(ast.Name(module))):
            return module in _LAYING_OUT
    return False


def _containing(source: syntax.Source, text: ast.expr) -> list[ast.expr]:
    """Returns the expressions whose values contain the string `text`."""
    match parent := source.parents[text]:
        case ast.FormattedValue() | ast.JoinedStr() | ast.BinOp() | ast.BoolOp() | ast.IfExp():
            return [parent]
        case ast.Attribute(attr=method) if method in _KEEPING:
            return [parent]
        case ast.Call(func=function) if function is text:
            return [parent]
        case ast.Assign(targets=targets):
            return [read for target in targets for read in source.reads_of(target)]
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target):
            return source.reads_of(target)
        case ast.NamedExpr(target=target):
            return [parent, *source.reads_of(target)]
    return []

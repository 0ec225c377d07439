"""The syntax tree around the instruction that a frame is running."""

import ast
import functools
import inspect
import itertools
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)


@dataclass(frozen=True)
class Source:
    # Maps each node to its parent. The keys are in breadth-first order.
    parents: dict[ast.AST, ast.AST]

    def expression_at(self, code: CodeType, offset: int) -> ast.expr | None:
        """Returns the innermost expression around the instruction at `offset`."""
        line, end_line, column, end_column = next(
            itertools.islice(code.co_positions(), offset // 2, None)
        )
        around = [
            node
            for node in self.parents
            if isinstance(node, ast.expr) and column is not None
            if (node.lineno, node.col_offset) <= (line, column)
            if (node.end_lineno, node.end_col_offset) >= (end_line, end_column)
        ]
        return around[-1] if around else None

    def function_of(self, node: ast.AST) -> ast.AST:
        while not isinstance(node, _FUNCTIONS):
            node = self.parents[node]
        return node

    def reads_of(self, target: ast.AST) -> list[ast.expr]:
        """Returns the places where the target's function reads that variable, attribute or item."""
        return [
            node
            for node in ast.walk(self.function_of(target))
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
            if isinstance(node.ctx, ast.Load) and ast.unparse(node) == ast.unparse(target)
        ]


def source_of(code: CodeType) -> Source:
    """Returns the syntax tree of the code's file. The tree is empty if Python lacks the text."""
    return _parsed("".join(linecache.getlines(code.co_filename)))


def value_of(node: ast.AST, frame: FrameType) -> Any:
    """Returns the present value of a local variable or of its attribute. It runs no model code."""
    match node:
        case ast.Name(name):
            return frame.f_locals.get(name)
        case ast.Attribute(base, name):
            owner = value_of(base, frame)
            is_module = issubclass(type(owner), torch.nn.Module)
            tensor = (owner._parameters | owner._buffers).get(name) if is_module else None
            return inspect.getattr_static(owner, name, tensor)
    return None


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return itertools.chain.from_iterable(map(ast.walk, nodes))


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> Source:
    try:
        tree = ast.parse(text)
    except SyntaxError:
        tree = ast.parse("")
    return Source({x: node for node in ast.walk(tree) for x in ast.iter_child_nodes(node)})

"""Walks a captured graph, evaluating what is constant and converting the rest to `nn` ops."""

import operator
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from distopt.torch.aten import checks, complex_numbers, converter_of, unsigned
from distopt.torch.custom import calls
from distopt.torch.custom.rules import is_custom
from distopt.torch.frontend.folding import Folder, makes_large_matrix
from distopt.torch.frontend.named_sizes import NamedSizes, RunTimeNumber
from distopt.torch.graph.functions import OUTGOING_GRADIENTS
from distopt.torch.host.scalars import SETTING
from distopt.torch.ir import backward_passes, constants, nn, sizes
from distopt.torch.ir.simplifier import Simplifier
from distopt.torch.ir.sizes import NeedsStaticSize
from distopt.torch.ir.values import (
    ELEMENT_TYPES,
    Argument,
    Known,
    Op,
    Origin,
    Type,
    Value,
)
from distopt.torch.source import origins
from distopt.torch.source.problems import DEPENDS_ON_DATA, Problems, Unsupported, summary_of

_ASSERT_TYPE = torch.ops.aten._assert_tensor_metadata.default
_ASSERT_SCALAR, _SIZE = torch.ops.aten._assert_scalar.default, torch.ops.aten.sym_size.int
_ITEM = torch.ops.aten._local_scalar_dense.default
_SELECTS = (torch.ops.aten.select.int, torch.ops.aten.select_scatter.default)
_ASSERT_VALUE = (torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg)


class _Undefined:
    """The result of an unsupported op whose shape is unknown too."""


class Translator:
    """`setting` returns the argument for a Python number, given its index in the graph."""

    def __init__(
        self, setting: Callable[[int, torch.dtype], Argument], sizes: NamedSizes, problems: Problems
    ) -> None:
        self._setting, self._sizes, self._problems = setting, sizes, problems
        self._simplifier = Simplifier()
        self._results: dict[Node, Any] = {}
        # The constant nodes that have become ops, since they or their operands are large masks.
        self._deferred: set[Node] = set()
        self.ops: list[Op] = []
        # The checks and the markers that are needed although nothing uses them.
        self.assertions: set[Value] = set()

    def run(self, graph: Graph, inputs: list[Value]) -> list[tuple[Value, Origin]]:
        """Returns the graph's outputs, which mean nothing if there are problems."""
        self._results.update(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        folder = Folder(graph)
        for node in graph.nodes:
            if node.target is SETTING:
                self._results[node] = self._setting(*node.args)
            elif node.target in _ASSERT_VALUE:
                self._assert(node)
            elif self._sizes.is_known(number := node.meta.get("val")):
                self._results[node] = self._sizes.number_of(number)
            elif node.target is _SIZE and type(number) is int:
                self._results[node] = number
            elif node.target is _ITEM:
                self._results[node] = self._index(node)
            elif node.op == "call_function" and not self._is_checked_already(node):
                try:
                    self._results[node] = self._translate(node, folder)
                except NeedsStaticSize as need:
                    need.add_note(f"{_name(node)} {origins.of_node(node).describe()}")
                    raise
        for stream, op in enumerate(op for op in self.ops if "stream" in op.attributes):
            op.attributes["stream"] = stream
        outputs: list[Node] = tree_leaves(graph.output_node().args)
        return [(self._output(node), origins.of_node(node)) for node in outputs]

    def _index(self, item: Node) -> Value | _Undefined:
        """A tensor's one element can be the place of a view, but no size."""
        tensor = self._results[item.all_input_nodes[0]]
        if isinstance(tensor, Value) and all(user.target in _SELECTS for user in item.users):
            return nn.reshape(tensor, ())
        users = (user for user in item.users if origins.of_node(user).source)
        self._problems.add(DEPENDS_ON_DATA, origins.of_node(next(users, item)))
        return _Undefined()

    def _is_checked_already(self, node: Node) -> bool:
        """Tracing has checked the types, and what it needs of the sizes is among its guards."""
        return node.target is _ASSERT_TYPE or (
            node.target is _ASSERT_SCALAR
            and all(self._sizes.is_known(each.meta.get("val")) for each in node.all_input_nodes)
        )

    def _assert(self, node: Node) -> None:
        condition, origin = self._results[node.all_input_nodes[0]], origins.of_node(node)
        text = node.args[1] if len(node.args) > 1 else "an assertion fails"
        try:
            if isinstance(condition, Value):
                fails = nn.unary("not", nn.convert(condition, torch.bool))
                check = checks.unless(fails, fails, str(text).replace("{}", "{ }"))
                self.assertions.add(self.place(check, origin))
        except Unsupported as reason:
            self._problems.add(f"an assertion {reason}", origin)

    def _output(self, node: Node) -> Value:
        value = self._results[node]
        return value if isinstance(value, Value) else nn.full((), 0, torch.float32)

    def _translate(self, node: Node, folder: Folder) -> Any:
        origin = origins.of_node(node)
        try:
            try:
                result = self._evaluate_or_convert(node, folder, may_defer=True)
            except Unsupported:
                # What has no converter can still be evaluated.
                self._evaluate_operands(node, folder)
                result = self._evaluate_or_convert(node, folder, may_defer=False)
        except Unsupported as reason:
            if self._sizes.free:
                raise NeedsStaticSize(self._symbols_at(node)) from reason
            self._problems.add(f"{_name(node)} {reason}".strip(), origin)
            return self._placeholder_for(node)
        except NeedsStaticSize:
            raise
        except Exception as cause:
            # PyTorch's own functions fail in many ways where they are given a formula.
            if self._sizes.free:
                raise NeedsStaticSize(self._symbols_at(node)) from cause
            self._problems.add(f"{_name(node)} with these operands ({summary_of(cause)})", origin)
            return self._placeholder_for(node)
        if self._sizes.free:
            result = tree_map_only(Op, self._simplifier.simplified, result)
        for op in tree_leaves(result):
            if isinstance(op, complex_numbers.Pair):
                op.parts = [self.place(part, origin) for part in op.parts]
            elif isinstance(op, Op):
                self.place(op, origin)
                self.assertions |= {op} if backward_passes.is_marker(op) else set()
        return result

    def _evaluate_or_convert(self, node: Node, folder: Folder, *, may_defer: bool) -> Any:
        args: tuple[Any, ...] = torch.fx.map_arg(node.args, self._results.get)
        kwargs = torch.fx.map_arg(node.kwargs, self._results.get)
        operands = tree_leaves((args, kwargs))
        if any(isinstance(operand, _Undefined) for operand in operands):
            return _Undefined()
        numbers = [operand for operand in operands if isinstance(operand, RunTimeNumber)]
        if numbers and torch.Tag.pointwise not in getattr(node.target, "tags", ()):
            raise NeedsStaticSize(numbers[0].symbols)
        if numbers:
            args, kwargs = tree_map_only(RunTimeNumber, lambda each: each.build(), (args, kwargs))
        is_static = not numbers and sizes.is_static(operands)
        if is_static and _can_fold(node) and all(map(self._is_constant, node.all_input_nodes)):
            is_known = self._deferred.isdisjoint(node.all_input_nodes)
            result = node.meta.get("val")
            shape = (isinstance(result, torch.Tensor) and self._sizes.shape_of(result)) or ()
            if is_known and not (may_defer and makes_large_matrix(node, shape)):
                self._deferred.discard(node)
                if node.target is not operator.getitem:
                    return folder.evaluate(node, args, kwargs, shape)
            else:
                self._deferred.add(node)
        if node.target is operator.getitem:
            return self._element(node, *args)
        return _convert(node, args, kwargs, self._types_of(node))

    def _is_constant(self, node: Node) -> bool:
        values = [x for x in tree_leaves(self._results.get(node)) if isinstance(x, Value)]
        return node in self._deferred or all(isinstance(value, Known) for value in values)

    def _evaluate_operands(self, node: Node, folder: Folder) -> None:
        for operand in node.all_input_nodes:
            if operand in self._deferred:
                self._evaluate_operands(operand, folder)
                self._results[operand] = self._evaluate_or_convert(operand, folder, may_defer=False)

    def _element(self, node: Node, results: list[Any], index: int) -> Any:
        if results[index] is None and node.users:
            source = node.all_input_nodes[0]
            self._problems.add(f"result {index} of {_name(source)}", origins.of_node(source))
            return self._placeholder_for(node)
        return results[index]

    def _types_of(self, node: Node) -> list[Type] | None:
        """The types of a node's results, if all are tensors whose shapes do not depend on data."""
        types = []
        for result in tree_leaves(node.meta.get("val")):
            shape = self._sizes.shape_of(result) if isinstance(result, torch.Tensor) else None
            if shape is None:
                return None
            types.append(Type(shape, result.dtype))
        return types

    def _placeholder_for(self, node: Node) -> Any:
        """Returns a value of the node's type, so that the walk can go on to further problems."""
        types = self._types_of(node)
        if types is None:
            return _Undefined()
        values = (Value(each.shape, each.dtype) for each in types)
        return tree_map_only(torch.Tensor, lambda _: next(values), node.meta["val"])

    def _symbols_at(self, node: Node) -> Collection[str]:
        """Returns the symbols to give up on where a node fails. The batch's rows are the last."""
        found = tree_leaves([self._results.get(each) for each in node.all_input_nodes])
        shapes = [x.shape if isinstance(x, Value) else (x,) for x in found]
        names = sizes.symbols_of(*(size for shape in shapes for size in shape)) or self._sizes.free
        return {name for name in names if not name.endswith(".0")} or names

    def place(self, value: Value, origin: Origin) -> Value:
        return append_new(value, origin, self.ops)


def append_new(value: Value, origin: Origin, ops: list[Op]) -> Value:
    """Appends the new ops behind `value` to `ops`.

    Returns `value`, or the ops of a known tensor.
    """
    if isinstance(value, Known):
        value = constants.materialize(value.tensor)
    if isinstance(value, Op) and value.origin is None:
        value.origin = origin
        value.operands = [append_new(operand, origin, ops) for operand in value.operands]
        ops.append(value)
    return value


def _name(node: Node) -> str:
    if isinstance(node.target, torch._ops.OpOverload):
        return str(node.target).removesuffix(".default")
    return str(getattr(node.target, "__name__", node.target))


def _can_fold(node: Node) -> bool:
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return False
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return False
    converter = converter_of(node.target)
    return converter is None or converter.folds


def _convert(node: Node, args: Any, kwargs: Any, expected: list[Type] | None) -> Any:
    converter = converter_of(node.target)
    if converter is None and expected is not None and is_custom(node.target):
        return calls.convert(node, args, kwargs, expected)
    function = converter.function if converter else None
    if function and node.target is OUTGOING_GRADIENTS:
        return function(None, *args)
    operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Value)]
    dtypes = {x.dtype for x in (*operands, *(expected or ()))}
    if any(dtype.is_complex for dtype in dtypes):
        function = partial(complex_numbers.convert, node.target, function)
    elif function and torch.uint8 in dtypes:
        function = partial(unsigned.convert, node.target, function)
    if function is None:
        raise Unsupported
    if expected is None:
        raise Unsupported("with a shape that depends on data")
    for dtype in dtypes - {*ELEMENT_TYPES, torch.uint8, torch.complex64, torch.complex128}:
        raise Unsupported(f"on {dtype}")
    if len(expected) == 1 and 0 in expected[0].shape and isinstance(node.meta["val"], torch.Tensor):
        return nn.full(expected[0].shape, 0, expected[0].dtype)
    if converter and converter.takes_layout:
        kwargs = {**kwargs, "layout": node.all_input_nodes[0].meta["val"]}
    result = function(expected[0], *args, **kwargs)
    for value, wanted in zip(tree_leaves(result), expected, strict=True):
        assert value is None or value.type == wanted, f"{node.target}: {value.type} for {wanted}"
    return result

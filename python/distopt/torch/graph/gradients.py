"""Marks where a graph stops gradients, which decomposition would forget.

A detached tensor shares its memory with the original, so `detach` becomes a plain alias, and the
gradient is stopped wherever the alias is read. A write that autograd does not see changes a
tensor's values and leaves its gradient alone:

    with torch.no_grad():          old = w.clone()
        w.mul_(s)             ->   w.mul_(stop_gradient(s))
                                   w.copy_(overwritten(old, w))
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from distopt.torch.graph.regions import inline_regions
from distopt.torch.source import origins
from distopt.torch.source.problems import Problems
from distopt.torch.storage.memory import storage_of
from distopt.torch.tape.schemas import by_name, written_by

aten = torch.ops.aten


@torch.library.custom_op("distopt::stop_gradient", mutates_args=())
def _stop_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


@torch.library.custom_op("distopt::overwritten", mutates_args=())
def _overwritten(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    return new.clone()


_stop_gradient.register_fake(lambda x: x.clone())
_overwritten.register_fake(lambda old, new: torch.empty_like(old))
_overwritten.register_autograd(lambda context, gradient: (gradient, None))

# Decomposition removes `detach` and inlines `no_grad` regions, but it leaves a custom op alone.
STOP_GRADIENT = torch.ops.distopt.stop_gradient.default
# This op returns the values of `new`, and passes its gradient on to `old`.
OVERWRITTEN = torch.ops.distopt.overwritten.default


def mark_stopped_gradients(module: GraphModule, trained: list[bool], problems: Problems) -> None:
    """`trained` says of each of the graph's inputs whether it needs a gradient."""
    marker = _Marker(inline_regions(module), problems)
    inputs = module.graph.find_nodes(op="placeholder")[-len(trained) :]
    for node, is_trained in zip(inputs, trained, strict=False):
        marker.tracked |= _storages(node) if is_trained else set()
    for node in list(module.graph.nodes):
        if node.op in ("call_function", "output"):
            marker.visit(node)
    module.recompile()


class _Marker:
    def __init__(self, without_gradient: set[Node], problems: Problems) -> None:
        # The storages whose values have a gradient.
        self.tracked: set[int] = set()
        self._without_gradient, self._problems = without_gradient, problems
        # Maps each detached alias to its root: the alias at which the gradient was first stopped.
        self._detached: dict[Node, Node] = {}
        # Maps each root that has been given a gradient again to the write that gave it.
        self._reattached: dict[Node, Node] = {}

    def visit(self, node: Node) -> None:
        if node.target is aten.detach.default:
            node.target = aten.alias.default
            self._detached[node] = node
        elif node.target is aten.detach_.default:
            node.target = STOP_GRADIENT if _is_float(node) else aten.alias.default
            self._detached[node] = node
        elif written := _written_by(node):
            self._visit_write(node, written)
        elif base := _base_of(node):
            if base in self._detached:
                self._detached[node] = self._detached[base]
            elif node in self._without_gradient and not _returns_operand(node, base):
                self._detached[node] = node
        elif self._stop_operands(node, node in self._without_gradient, []):
            self.tracked |= _storages(node)

    def _visit_write(self, node: Node, written: list[Node]) -> None:
        is_unseen = node in self._without_gradient
        roots = [self._detached[target] for target in written if target in self._detached]
        if roots and not is_unseen:
            operands = (x for x in node.all_input_nodes if x not in written)
            if any(self._is_tracked(x) and x not in self._detached for x in operands):
                self._reattached |= dict.fromkeys(roots, node)
        if self._stop_operands(node, is_unseen or bool(roots), written):
            self.tracked |= {storage for target in written for storage in _storages(target)}
        for target in written:
            if (is_unseen or target in self._detached) and self._is_tracked(target):
                _keep_gradient(node, target)
        if roots:
            self._detached[node] = roots[0]

    def _stop_operands(self, node: Node, stops_all: bool, written: list[Node]) -> bool:
        """Returns whether a gradient still flows from the node to an operand."""
        flows = False
        for operand in node.all_input_nodes:
            if operand in written:
                continue
            if not stops_all and (write := self._reattached.get(self._detached.get(operand))):  # type: ignore[arg-type]
                what = "a write with a gradient to memory that a detached tensor shares"
                self._problems.add(f"{what}; clone() it first", origins.of_node(write))
            if self._is_tracked(operand) and (stops_all or operand in self._detached):
                with node.graph.inserting_before(node):
                    node.replace_input_with(operand, _added(STOP_GRADIENT, node, operand))
            else:
                flows |= self._is_tracked(operand)
        return flows

    def _is_tracked(self, node: Node) -> bool:
        value = node.meta.get("val")
        could_be = isinstance(value, tuple | list) or _is_float(node)
        return could_be and not self.tracked.isdisjoint(_storages(node))


def _keep_gradient(write: Node, target: Node) -> None:
    graph = write.graph
    with graph.inserting_before(write):
        old = _added(aten.clone.default, write, target)
    with graph.inserting_before(write.next):
        _added(aten.copy_.default, write, target, _added(OVERWRITTEN, write, old, target))


def _added(op: Callable[..., Any], served: Node, *operands: Node) -> Node:
    """Adds a node with the type of its first operand and the origin of `served`."""
    node = served.graph.call_function(op, operands)
    node.meta = served.meta | {"val": operands[0].meta["val"]}
    return node


def _written_by(node: Node) -> list[Node]:
    if not isinstance(node.target, OpOverload) or not node.target._schema.is_mutable:
        return []
    return written_by(node.target, by_name(node.target, node.args, node.kwargs), Node)


def _base_of(node: Node) -> Node | None:
    """The operand whose memory the result shares, if any."""
    storages = _storages(node) if node.op == "call_function" else set()
    return next((x for x in node.all_input_nodes if storages & _storages(x)), None)


def _returns_operand(node: Node, base: Node) -> bool:
    """Whether the op returns `base` itself, as `x.float()` may.

    Such a tensor keeps its gradient.
    """
    if not isinstance(node.target, OpOverload):
        return isinstance(base.meta["val"], tuple | list)
    args, kwargs = map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
    return node.target(*args, **kwargs) is base.meta["val"]


def _is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _storages(node: Node) -> set[int]:
    """Identifies the memory of a node's results."""
    tensors = (x for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor))
    return {storage_of(x) for x in tensors if x.layout == torch.strided}

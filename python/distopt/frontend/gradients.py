"""Marks where a graph stops gradients, which decomposition would forget."""

import torch
from torch._ops import OpOverload
from torch.amp import autocast_mode
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from distopt.frontend import origins
from distopt.frontend.problems import Problems

aten = torch.ops.aten

_GRAD_REGION = torch.ops.higher_order.wrap_with_set_grad_enabled
_AUTOCAST_REGION = torch.ops.higher_order.wrap_with_autocast


@torch.library.custom_op("distopt::stop_gradient", mutates_args=())
def _stop_gradient(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


_stop_gradient.register_fake(lambda x: x.clone())

# Decomposition removes `detach` and inlines `no_grad` regions, but it leaves a custom op alone.
STOP_GRADIENT = torch.ops.distopt.stop_gradient.default


def mark_stopped_gradients(module: GraphModule, problems: Problems) -> None:
    """Puts `STOP_GRADIENT` in place of each `detach`, and on each result of a `no_grad` region.

    The marker copies where the original shares memory, so writes that would tell are refused.
    """
    _inline_regions(module, problems)
    nodes = list(module.graph.nodes)
    writes = [node for node in nodes if _written_storage(node) is not None]
    for node in nodes:
        if node.target is aten.detach.default and _is_float(node):
            for write in _writes_seen_through(node, writes):
                what = "a write to memory that a detached tensor shares; clone() it first"
                problems.add(what, origins.of_node(write))
        if node.target in (aten.detach.default, aten.detach_.default) and _is_float(node):
            node.target = STOP_GRADIENT
    module.recompile()


def _writes_seen_through(detach: Node, writes: list[Node]) -> list[Node]:
    storage = _storage(detach)
    later = [write for write in writes if write > detach and _written_storage(write) == storage]
    if any(_storage(user) == storage for user in detach.users):
        return later
    return [write for write in later if any(user > write for user in detach.users)]


def _inline_regions(module: GraphModule, problems: Problems) -> None:
    """Decomposition would inline them too, but forget the modules and lines of their ops."""
    graph = module.graph
    for call in list(graph.nodes):
        if call.target not in (_GRAD_REGION, _AUTOCAST_REGION):
            continue
        body, *operands = (arg for arg in call.args if isinstance(arg, Node))
        region = module.get_submodule(str(body.target))
        assert isinstance(region, GraphModule)
        _inline_regions(region, problems)
        placeholders = region.graph.find_nodes(op="placeholder")
        with graph.inserting_before(call):
            if call.target is _AUTOCAST_REGION:
                settings = call.args[: call.args.index(body)]
                autocast = graph.call_function(autocast_mode._enter_autocast, settings)
            copies = dict(zip(placeholders, operands, strict=True))
            results: list[Node] = tree_leaves(graph.graph_copy(region.graph, copies))
            if call.target is _AUTOCAST_REGION:
                graph.call_function(autocast_mode._exit_autocast, (autocast,))
            elif not call.args[0]:
                _refuse_outward_writes(region, problems)
                results = [_marked(result, operands) for result in results]
        for element in list(call.users):
            element.replace_all_uses_with(results[element.args[1]])
            graph.erase_node(element)
        graph.erase_node(call)
        graph.erase_node(body)
        module.delete_submodule(str(body.target))


def _marked(node: Node, outside: list[Node]) -> Node:
    """A tensor that only passes through a region keeps its gradient."""
    if not _is_float(node) or _same_tensor(node, outside) in outside:
        return node
    marked = node.graph.call_function(STOP_GRADIENT, (node,))
    marked.meta = dict(node.meta)
    return marked


def _same_tensor(node: Node, outside: list[Node]) -> Node:
    """Looks back through ops that return their operand itself, as `x.float()` may."""
    if node in outside or not isinstance(node.target, OpOverload) or not node.all_input_nodes:
        return node
    operand = node.all_input_nodes[0]
    if _storage(operand) != _storage(node) or node.target._schema.is_mutable:
        return node
    args, kwargs = map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
    is_operand = node.target(*args, **kwargs) is operand.meta["val"]
    return _same_tensor(operand, outside) if is_operand else node


def _refuse_outward_writes(region: GraphModule, problems: Problems) -> None:
    placeholders = region.graph.find_nodes(op="placeholder")
    outside = {_storage(node) for node in placeholders if _is_float(node)}
    for node in region.graph.nodes:
        if _written_storage(node) in outside:
            what = "a write under torch.no_grad() to a tensor from outside that region"
            problems.add(what, origins.of_node(node))


def _is_float(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _storage(node: Node) -> int | None:
    """Identifies the memory of a node's result, or of the first of several."""
    tensors = [leaf for leaf in tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]
    return int(tensors[0].untyped_storage()._cdata) if tensors else None


def _written_storage(node: Node) -> int | None:
    is_write = isinstance(node.target, OpOverload) and node.target._schema.is_mutable
    return _storage(node) if is_write and node.target is not aten.detach_.default else None

"""Inlines a graph's `no_grad` and `autocast` regions, and notes each op's modes.

Decomposition would inline the regions too, but would lose the modes, and the modules and lines of
their ops.
"""

import contextlib
import sys
from typing import Any
from unittest import mock

import torch
from torch.amp import autocast_mode
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from distopt.torch.source import origins

_GRAD_REGION = torch.ops.higher_order.wrap_with_set_grad_enabled
_AUTOCAST_REGION = torch.ops.higher_order.wrap_with_autocast
_GRAD_MODE, _AUTOCAST_MODE = "distopt.grad_enabled", "distopt.autocast_enabled"


def inline_regions(module: GraphModule) -> set[Node]:
    """Returns the nodes that run without a gradient, and marks the nodes that have autocast off."""
    _inline(module)
    for node in module.graph.nodes:
        if node.meta.get(_AUTOCAST_MODE) is False:
            origins.change(node, is_full_precision=True)
    return {node for node in module.graph.nodes if node.meta.get(_GRAD_MODE) is False}


def seeing_optional_autocast() -> contextlib.AbstractContextManager[object]:
    """Tells Hugging Face's `maybe_autocast` that autocast is on.

    That function switches autocast off only if it is on, and a plan's precision takes autocast's
    place.
    """
    is_enabled = torch.is_autocast_enabled

    def answer(*device: Any) -> bool:
        return sys._getframe(1).f_code.co_name == "maybe_autocast" or is_enabled(*device)

    return mock.patch.object(torch, "is_autocast_enabled", answer)


def _inline(module: GraphModule) -> None:
    graph = module.graph
    for call in list(graph.nodes):
        if call.target not in (_GRAD_REGION, _AUTOCAST_REGION):
            continue
        body, *operands = (arg for arg in call.args if isinstance(arg, Node))
        region = module.get_submodule(str(body.target))
        assert isinstance(region, GraphModule)
        _inline(region)
        is_autocast = call.target is _AUTOCAST_REGION
        # The innermost region decides.
        mode, is_on = (_AUTOCAST_MODE, call.args[2]) if is_autocast else (_GRAD_MODE, call.args[0])
        for node in region.graph.nodes:
            node.meta.setdefault(mode, bool(is_on))
        placeholders = region.graph.find_nodes(op="placeholder")
        with graph.inserting_before(call):
            if is_autocast:
                settings = call.args[: call.args.index(body)]
                autocast = graph.call_function(autocast_mode._enter_autocast, settings)
            copies = dict(zip(placeholders, operands, strict=True))
            results: list[Node] = tree_leaves(graph.graph_copy(region.graph, copies))
            if is_autocast:
                graph.call_function(autocast_mode._exit_autocast, (autocast,))
        for element in list(call.users):
            element.replace_all_uses_with(results[element.args[1]])
            graph.erase_node(element)
        graph.erase_node(call)
        graph.erase_node(body)
        module.delete_submodule(str(body.target))

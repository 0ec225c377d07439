"""Constant folding: evaluates the ops whose operands are all known."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_map_only

from distopt.torch.ir import constants
from distopt.torch.ir.values import Known, Shape

aten = torch.ops.aten
_LARGE = 2**20
_LONG = 256


def makes_large_matrix(node: Node, shape: Shape) -> bool:
    """Whether the op would fill a matrix whose sides are both long, as those of a mask are.

    Such an op is left to the ranks, which compute a mask where they use it and never store it.
    """
    is_view = getattr(node.target, "is_view", False)
    return not is_view and sum(size >= _LONG for size in shape[-2:]) == 2


class Folder:
    """Evaluates a large pointwise op only along the dims in which its operands vary.

    A mask is often the same for all rows of a batch. It is computed for one row and then expanded,
    so its cost does not grow with the batch.
    """

    def __init__(self, graph: Graph) -> None:
        self._strides_matter = any("as_strided" in str(node.target) for node in graph.nodes)

    def evaluate(self, node: Node, args: Any, kwargs: Any, shape: Shape) -> Any:
        """`shape` is that of the result, or empty unless that is one tensor."""
        args, kwargs = tree_map_only(Known, lambda known: known.tensor, (args, kwargs))
        if kwargs.get("device") is not None:
            kwargs = {**kwargs, "device": "cpu"}
        function = node.target
        if function in (aten.view.default, aten._unsafe_view.default):
            function = aten.reshape.default
        assert callable(function)
        if self._is_worth_shrinking(node, shape):
            args, kwargs = tree_map_only(torch.Tensor, _shrunk, (args, kwargs))
            return Known(function(*args, **kwargs).expand(shape))
        result = function(*args, **kwargs)
        return tree_map_only(torch.Tensor, Known, result)

    def _is_worth_shrinking(self, node: Node, shape: Shape) -> bool:
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        return (
            (is_pointwise or node.target is aten._to_copy.default)
            and not self._strides_matter
            and math.prod(shape) >= _LARGE
        )


def _shrunk(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor with a size of 1 in each dim along which it is constant."""
    if tensor.is_complex() or tensor.numel() == 0:
        return tensor
    dims, core = constants.varying(tensor)
    return core.reshape([size if dim in dims else 1 for dim, size in enumerate(tensor.shape)])

"""The ops that stand for a `torch.autograd.Function` in a graph.

Its backward pass is traced after the model's forward pass, into the same graph:

    y, = custom_gradient([value], [x], call=0)
    ...
    g, = incoming_gradients([y], call=0)
    outgoing_gradients([-g], [0], call=0)       # The gradient of the input at position 0.
"""

from typing import Any

import torch

Tensors = list[torch.Tensor]


def _like(tensors: Tensors, *rest: object, **named: object) -> Tensors:
    return [torch.empty_like(tensor) for tensor in tensors]


def _no_gradients(context: Any, gradients: Tensors) -> None:
    raise NotImplementedError("only the compiled program has this gradient")


@torch.library.custom_op("distopt::custom_gradient", mutates_args=())
def _custom_gradient(
    values: list[torch.Tensor], inputs: list[torch.Tensor], call: int
) -> list[torch.Tensor]:
    return [value.clone() for value in values]


@torch.library.custom_op("distopt::incoming_gradients", mutates_args=())
def _incoming_gradients(outputs: list[torch.Tensor], call: int) -> list[torch.Tensor]:
    raise NotImplementedError("only the compiled program has these gradients")


@torch.library.custom_op("distopt::outgoing_gradients", mutates_args=())
def _outgoing_gradients(gradients: list[torch.Tensor], positions: list[int], call: int) -> None:
    pass


_custom_gradient.register_fake(_like)
_custom_gradient.register_autograd(_no_gradients)
_incoming_gradients.register_fake(_like)
_outgoing_gradients.register_fake(lambda gradients, positions, call: None)

CUSTOM_GRADIENT = torch.ops.distopt.custom_gradient.default
INCOMING_GRADIENTS = torch.ops.distopt.incoming_gradients.default
OUTGOING_GRADIENTS = torch.ops.distopt.outgoing_gradients.default
# No result of the graph uses a backward pass, which would otherwise be removed.
torch.fx.node.has_side_effect(INCOMING_GRADIENTS)
torch.fx.node.has_side_effect(OUTGOING_GRADIENTS)

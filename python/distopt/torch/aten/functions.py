"""The ops that mark the two passes of a `torch.autograd.Function`; see `ir.backward_passes`."""

from distopt.torch.aten.registry import converts
from distopt.torch.graph.functions import CUSTOM_GRADIENT, INCOMING_GRADIENTS, OUTGOING_GRADIENTS
from distopt.torch.ir import backward_passes
from distopt.torch.ir.values import Op, Type, Value


@converts(CUSTOM_GRADIENT, folds=False)
def custom_gradient(first: Type, values: list[Value], inputs: list[Value], call: int) -> list[Op]:
    return backward_passes.outputs(call, values, inputs)


@converts(INCOMING_GRADIENTS, folds=False)
def incoming_gradients(first: Type, outputs: list[Value], call: int) -> list[Op]:
    return backward_passes.incoming(call, outputs)


@converts(OUTGOING_GRADIENTS, folds=False)
def outgoing_gradients(
    nothing: None, gradients: list[Value], positions: list[int], call: int
) -> Op:
    return backward_passes.outgoing(call, gradients, positions)

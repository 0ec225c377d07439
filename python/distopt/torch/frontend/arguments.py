"""Turns a model's tensors and a batch into the arguments of a function."""

import math
from collections.abc import Collection, Mapping

import torch

from distopt.runtime.errors import Error
from distopt.torch.capture.backward import has_hooks
from distopt.torch.ir.values import ELEMENT_TYPES, LOSS, Argument, Distribution, Function, Role
from distopt.torch.meta import InitialValues
from distopt.torch.source.names import named_state


def of_model(model: torch.nn.Module, trained: Collection[torch.Tensor] | None) -> list[Argument]:
    """One argument for each parameter and persistent buffer, however many names it has.

    A parameter is frozen unless it requires a gradient and is in `trained`, if that is given.
    """
    trained_ids = {id(tensor) for tensor in (model.parameters() if trained is None else trained)}
    found: dict[int, Argument] = {}
    for name, tensor in named_state(model):
        if id(tensor) in found:
            found[id(tensor)].aliases.append(name)
            continue
        _check_tensor(f'the model\'s "{name}"', tensor)
        role: Role = "parameter" if tensor.requires_grad and id(tensor) in trained_ids else "frozen"
        found[id(tensor)] = Argument(name, role, tensor)
    return list(found.values())


def set_initial_values(initial_values: InitialValues, state: list[Argument]) -> None:
    """Gives each argument that is on the meta device its distribution or its values."""
    for argument in state:
        initial = initial_values.get(argument.tensor, argument.tensor)
        if isinstance(initial, Distribution):
            argument.distribution = initial
        else:
            argument.tensor = initial


def measure(function: Function) -> None:
    """Describes each weight by its distribution, for a program that runs without the weights."""
    for argument in function.arguments:
        if argument.role in ("parameter", "frozen") and not argument.distribution:
            argument.distribution = _measured(argument.tensor)


def _measured(tensor: torch.Tensor) -> Distribution | None:
    """The mean and deviation, to two digits of the larger: further digits are sampling noise."""
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return None
    samples = tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))
    deviation, mean = map(float, torch.std_mean(samples, correction=0))
    if not math.isfinite(mean + deviation):
        return None
    digits = 1 - math.floor(math.log10(max(abs(mean), deviation) or 1))
    return Distribution(round(mean, digits) or 0.0, round(deviation, digits))


def of_batch(batch: Mapping[str, torch.Tensor], state: list[Argument]) -> list[Argument]:
    taken = {LOSS, *(name for argument in state for name in (argument.name, *argument.aliases))}
    for name, tensor in batch.items():
        if name in taken:
            raise Error(f"the batch's \"{name}\" has the name of the loss or of a model's tensor")
        _check_tensor(f'the batch\'s "{name}"', tensor, torch.uint8)
    return [Argument(name, "input", tensor) for name, tensor in batch.items()]


def _check_tensor(what: str, tensor: torch.Tensor, *other_types: torch.dtype) -> None:
    if tensor.dtype not in (*ELEMENT_TYPES, *other_types):
        raise Error(f"{what} is of {tensor.dtype}, which distopt does not have")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Error(f"{what} is not dense")
    if torch.nn.parameter.is_lazy(tensor):
        raise Error(f"{what} has no values yet")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Error(f"{what} is a {type(tensor).__name__}, which computes in a way of its own")


def check_hooks(name: str, tensor: torch.Tensor) -> None:
    if not tensor.requires_grad or not tensor.is_leaf:
        return
    with torch._C.DisableTorchFunction(), torch.inference_mode(False), torch.enable_grad():
        is_hooked = tensor._backward_hooks or tensor._post_accumulate_grad_hooks
        if is_hooked or has_hooks(torch.autograd.graph.get_gradient_edge(tensor).node):
            raise Error(
                f'the model\'s "{name}" has a hook on its gradient, which distopt cannot run'
            )

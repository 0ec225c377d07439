"""Copies of a model with other tensors in place of its own."""

import copy
from collections.abc import Callable, Mapping

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from distopt.errors import Error
from distopt.frontend.meta.members import tensors_of


def without_values(tensor: torch.Tensor, device: str = "meta") -> torch.Tensor:
    """A parameter for a parameter."""
    empty = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(empty, tensor.requires_grad) if is_parameter else empty


def copy_with(
    model: torch.nn.Module, replace: Callable[[torch.Tensor], torch.Tensor]
) -> torch.nn.Module:
    """Ties and shared modules stay as they are."""
    replacements = {id(tensor): replace(tensor) for tensor in tensors_of(model).values()}
    try:
        return copy.deepcopy(model, replacements)
    except Exception as cause:
        raise Error(
            "a model with tensors on the meta device must allow copy.deepcopy, and "
            f"{type(model).__name__} does not: {type(cause).__name__}: {cause}"
        ) from cause


def traceable(model: torch.nn.Module, starts: Mapping[torch.Tensor, object]) -> torch.nn.Module:
    """The model as if its meta tensors were on the CPU, beside the others and the batch."""
    if not starts:
        return model
    fake_mode = FakeTensorMode()

    def on_the_cpu(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_meta:
            return tensor
        start = starts[tensor]
        if isinstance(start, torch.Tensor) and not isinstance(tensor, torch.nn.Parameter):
            return start
        with fake_mode:
            return without_values(tensor, "cpu")

    return copy_with(model, on_the_cpu)

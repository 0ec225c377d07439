"""The tensors that modules hold, by name."""

import torch
from torch.nn import Module, Parameter
from torch.utils._pytree import tree_leaves

# The attributes that every module has.
MODULE_STATE = frozenset(vars(Module()))


def own_tensors(module: Module) -> dict[str, torch.Tensor]:
    """The parameters and buffers of the module itself."""
    members = (*module._parameters.items(), *module._buffers.items())
    return {name: tensor for name, tensor in members if tensor is not None}


def tensors_of(model: Module) -> dict[str, torch.Tensor]:
    """The parameters and all buffers, under each of their names."""
    return {
        **dict(model.named_parameters(remove_duplicate=False)),
        **dict(model.named_buffers(remove_duplicate=False)),
    }


def is_meta(tensor: torch.Tensor) -> bool:
    """A recorder takes a look at `Tensor.is_meta` for an initialisation that is being skipped."""
    return tensor.device.type == "meta"


def has_meta(module: Module) -> bool:
    return any(map(is_meta, module.parameters())) or any(map(is_meta, module.buffers()))


def set_tensor(module: Module, twin: Module, name: str, tensor: torch.Tensor | None) -> None:
    """Makes the tensor a parameter or a buffer of the twin, as `name` is in the module."""
    if name not in module._parameters:
        twin._buffers[name] = tensor
    elif tensor is None or isinstance(tensor, Parameter):
        twin._parameters[name] = tensor
    else:
        twin._parameters[name] = Parameter(tensor, requires_grad=False)


def has_members(value: object) -> bool:
    return any(isinstance(leaf, Module | torch.Tensor) for leaf in tree_leaves(value))

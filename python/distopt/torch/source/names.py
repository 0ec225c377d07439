"""The names by which plans, checkpoints and messages know a model's modules and tensors."""

import torch

# PyTorch's checkpoint wrapper and `torch.compile` hold the wrapped module under these names.
WRAPPED = ("_checkpoint_wrapped_module", "_orig_mod")


def join(path: str, name: str) -> str:
    """The path of a member of the module at `path`, which is empty for the model itself."""
    return f"{path}.{name}" if path else name


def without_wrappers(path: str) -> str:
    """Removes wrappers from a path, so that a module keeps its name when it is wrapped."""
    return ".".join(part for part in path.split(".") if part not in WRAPPED)


def named_state(model: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """The parameters and persistent buffers, under each of their names, in `state_dict`'s order."""
    named: list[tuple[str, torch.Tensor]] = []
    for path, module in model.named_modules(remove_duplicate=False):
        transient = module._non_persistent_buffers_set
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and name not in transient:
                named.append((without_wrappers(join(path, name)), tensor))
    return named

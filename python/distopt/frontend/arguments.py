"""Makes a function's arguments of a model's tensors and of a batch."""

import math
from collections.abc import Collection, Mapping

import torch

from distopt.errors import Error
from distopt.frontend.ir import ELEMENT_TYPES, Argument, Distribution, Function, Role
from distopt.frontend.meta import Starts
from distopt.frontend.sharing import sharing_pairs

LOSS = "loss"


def of_model(model: torch.nn.Module, trained: Collection[torch.Tensor] | None) -> list[Argument]:
    """One argument for each parameter and persistent buffer, however many names it has.

    A parameter is frozen unless it requires a gradient and is in `trained`, if that is given.
    """
    trained_ids = {id(tensor) for tensor in (model.parameters() if trained is None else trained)}
    found: dict[int, Argument] = {}
    for name, tensor in _named_tensors(model):
        if id(tensor) in found:
            found[id(tensor)].aliases.append(name)
            continue
        _check_tensor(f'the model\'s "{name}"', tensor)
        role: Role = "parameter" if tensor.requires_grad and id(tensor) in trained_ids else "frozen"
        found[id(tensor)] = Argument(name, role, tensor)
    arguments = list(found.values())
    _check_independent(arguments)
    return arguments


def start_from(starts: Starts, state: list[Argument]) -> None:
    """Gives each argument that is on the meta device its distribution or its values."""
    for argument in state:
        start = starts.get(argument.tensor, argument.tensor)
        if isinstance(start, Distribution):
            argument.distribution = start
        else:
            argument.tensor = start


def measure(function: Function) -> None:
    """Describes each weight by its distribution, for a program that is to run without them."""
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
    if not isinstance(batch, Mapping):
        raise Error(f"the example batch must be a dict of tensors, not a {type(batch).__name__}")
    taken = {LOSS, *(name for argument in state for name in (argument.name, *argument.aliases))}
    for name, tensor in batch.items():
        if not isinstance(name, str):
            raise Error(f"the batch's keys must be the model's keywords, not {name!r}")
        if not isinstance(tensor, torch.Tensor):
            raise Error(f'the batch\'s "{name}" must be a tensor, not a {type(tensor).__name__}')
        if name in taken:
            raise Error(f"the batch's \"{name}\" has the name of the loss or of a model's tensor")
        _check_tensor(f'the batch\'s "{name}"', tensor)
    return [Argument(name, "input", tensor) for name, tensor in batch.items()]


def _named_tensors(model: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """As `state_dict` orders them, but free of whatever its hooks rename or add."""
    named: list[tuple[str, torch.Tensor]] = []
    for path, module in model.named_modules(remove_duplicate=False):
        named += module.named_parameters(path, recurse=False, remove_duplicate=False)
        buffers = module.named_buffers(path, recurse=False, remove_duplicate=False)
        transient = module._non_persistent_buffers_set
        named += [item for item in buffers if item[0].rpartition(".")[2] not in transient]
    return named


def _check_tensor(what: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in ELEMENT_TYPES:
        raise Error(f"{what} is of {tensor.dtype}, which distopt does not have")
    if tensor.layout != torch.strided:
        raise Error(f"{what} is not dense")
    if torch.nn.parameter.is_lazy(tensor):
        raise Error(f"{what} has no values yet")
    if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
        raise Error(f"{what} has a hook on its gradient, which distopt cannot run")


def _check_independent(arguments: list[Argument]) -> None:
    """Two tensors over one memory would be trained apart here, and together in PyTorch."""
    for pair in sharing_pairs([argument.tensor for argument in arguments]):
        first, second = (arguments[index] for index in pair)
        if "parameter" in (first.role, second.role):
            raise Error(
                f'"{first.name}" and "{second.name}" share memory but are different tensors; '
                "to tie them, assign one parameter to both"
            )

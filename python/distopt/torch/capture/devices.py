"""Traces a model on the devices on which PyTorch would run it.

A forward pass may name its device, and autocast has different rules for each type of device. Once
traced, the graph no longer depends on a device, so its constants are on the CPU.
"""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

Tensor = torch.Tensor
# The types of devices for which autocast is on, each with the type that it casts to.
Autocast = tuple[tuple[str, torch.dtype], ...]

_CPU = torch.device("cpu")
DEVICE_TYPES = ("cpu", "cuda")


def present_autocast() -> Autocast:
    enabled = filter(torch.is_autocast_enabled, DEVICE_TYPES)
    return tuple((kind, torch.get_autocast_dtype(kind)) for kind in enabled)


@contextlib.contextmanager
def under(autocast: Autocast) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for kind, dtype in autocast:
            stack.enter_context(torch.autocast(kind, dtype))
        yield


@contextlib.contextmanager
def without_autocast() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for kind, _ in present_autocast():
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def examples_of(tensors: list[Tensor], batch: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Returns fake tensors, since a cluster's model may not fit on this machine.

    If the model is on a GPU, the batch and the meta tensors are put there too.
    """
    model_device = next((x.device for x in tensors if x.is_cuda), _CPU)
    placed = [(x, model_device if x.is_meta else x.device) for x in tensors] + [
        (x, model_device) for x in batch
    ]
    types = [(x.shape, x.dtype, device, x.requires_grad) for x, device in placed]
    with FakeTensorMode():
        return tuple(
            torch.empty(shape, dtype=dtype, device=device, requires_grad=requires_grad)
            for shape, dtype, device, requires_grad in types
        )

"""The devices on which a model is traced, which are those on which PyTorch would run it.

A forward pass may name its device, and autocast acts on one type of device and by that type's
rules. The graph's meaning then no longer depends on a device, so its constants are on the CPU.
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
    """Returns tensors with no memory, since a cluster's model may not fit on this machine.

    The batch and the meta tensors join the model on its GPU, if it is on one.
    """
    home = next((x.device for x in tensors if x.is_cuda), _CPU)
    placed = [(x, home if x.is_meta else x.device) for x in tensors] + [(x, home) for x in batch]
    types = [(x.shape, x.dtype, device, x.requires_grad) for x, device in placed]
    with FakeTensorMode():
        return tuple(
            torch.empty(shape, dtype=dtype, device=device, requires_grad=requires_grad)
            for shape, dtype, device, requires_grad in types
        )

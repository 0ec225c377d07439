"""PyTorch's global switches and modes. A trace is valid only while they stay the same."""

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from distopt.runtime.errors import Error
from distopt.torch.capture.devices import DEVICE_TYPES
from distopt.torch.capture.watch import has_saved_tensor_hooks
from distopt.torch.source import code


def present_switches() -> tuple[object, ...]:
    """Returns the switches that a forward pass, or PyTorch on its behalf, may read."""
    backends = torch.backends
    return (
        torch.get_default_dtype(),
        *map(torch.get_autocast_dtype, DEVICE_TYPES),
        torch.are_deterministic_algorithms_enabled(),
        torch.is_anomaly_enabled(),
        torch.distributions.Distribution._validate_args,
        backends.mha.get_fastpath_enabled(),
        *(getattr(backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")),
        *(torch._C._get_fp32_precision_getter(name, "matmul") for name in ("cuda", "mkldnn")),
        torch._C._get_flash_sdp_enabled(),
        torch._C._get_mem_efficient_sdp_enabled(),
        torch._C._get_math_sdp_enabled(),
        *((type(mode), getattr(mode, "device", None)) for mode in function_modes()),
    )


def function_modes() -> list[object]:
    """Includes the mode of `torch.device` and `torch.set_default_device`."""
    return list(_get_current_function_mode_stack())


def check_modes(*, trains: bool) -> None:
    """Refuses the modes that would have to see the ranks' ops. PyTorch's own modes only measure."""
    for mode in _get_current_dispatch_mode_stack():
        if not code.is_library_module(type(mode).__module__):
            raise Error(f"the dispatch mode {type(mode).__name__} cannot see the ops of the ranks")
    if trains and has_saved_tensor_hooks():
        raise Error("there is a hook on saved tensors, which distopt cannot run")


def check_backward_pass() -> None:
    if not torch.is_grad_enabled():
        raise Error("a step trains, so it cannot run under torch.no_grad(); use trainer.evaluate")
    if torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled():
        raise Error(
            "anomaly detection is on, and a step cannot look for NaN in its backward pass; "
            "switch it off, or run the model's own backward() to find the op"
        )

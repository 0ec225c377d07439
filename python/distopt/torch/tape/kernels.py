"""Puts a recording kernel in front of each of PyTorch's kernels for the meta device.

The dispatcher is the one place that every op passes: from any thread, library or `exec`, through
`.data` or a view, and in inference mode. Tensors on other devices never come here.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload

from distopt.torch.tape import events, schemas

_LIBRARY: Any = torch.library.Library("aten", "IMPL")
_META = torch._C.DispatchKey.Meta
_COMPOSED = "CompositeImplicitAutograd"
# An example number for each kind of scalar, for type promotion.
_NUMBERS = {bool: True, int: 1, float: 1.0, complex: 1j}
_NUMBERS |= {torch.SymBool: True, torch.SymInt: 1, torch.SymFloat: 1.0}


def install() -> None:
    for op in _ops():
        # `Library.impl` would make a later registration by another library an error.
        _LIBRARY.m.impl(op.name(), "Meta", _recording(op, _kernel_of(op)), False)


def _ops() -> Iterator[OpOverload]:
    """Yields the ops to record. A view writes nothing, and a composite op arrives as its parts."""
    dispatcher: Any = torch._C
    for name in dispatcher._dispatch_get_all_op_names():
        if (
            name.startswith("aten::")
            and dispatcher._dispatch_has_computed_kernel_for_dispatch_key(name, "Meta")
            and not dispatcher._dispatch_has_kernel_for_dispatch_key(name, _COMPOSED)
        ):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if not schemas.is_view(op):
                yield op


def _kernel_of(op: OpOverload) -> Callable[..., Any]:
    # PyTorch may look up a Python kernel by its op and key, and would then find the recording
    # kernel.
    if f"{op.name().replace('::', '/')}/Meta" in torch.library._impls and _META in op.py_kernels:
        return op.py_kernels[_META]
    native: Any = torch.library.get_kernel(op, "Meta")
    keys = torch._C.DispatchKeySet(_META)
    return lambda *args, **kwargs: native.call_boxed(keys, *_without_numbers(op, args), **kwargs)


def _recording(op: OpOverload, original: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        # A fake tensor takes its shape from the same kernels.
        if events.thread.is_paused or torch._C._meta_in_tls_dispatch_include():
            return original(*args, **kwargs)
        # The ops that a kernel runs only work out shapes.
        with events.paused():
            result = original(*args, **kwargs)
            with torch._C.DisableTorchFunction():
                events.record(op, args, kwargs, result)
        return result

    return kernel


def _without_numbers(op: OpOverload, args: tuple[Any, ...]) -> list[Any]:
    """Turns numbers back into tensors that promote alike. The 2 of `x * 2` arrives as a number."""
    given, positions = list(args), _tensor_positions(op)
    for index in positions:
        if (number := _NUMBERS.get(type(args[index]))) is not None:
            with torch._C.DisableTorchFunction():
                peers = [args[i] for i in positions if isinstance(args[i], torch.Tensor)]
                dtype = torch.result_type(peers[-1] if peers else number, number)
                given[index] = torch.empty((), dtype=dtype, device="meta")
    return given


@functools.cache
def _tensor_positions(op: OpOverload) -> list[int]:
    parameters = enumerate(op._schema.arguments)
    return [i for i, p in parameters if isinstance(p.type, torch.TensorType) and not p.kwarg_only]

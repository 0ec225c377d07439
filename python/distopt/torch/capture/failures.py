"""Makes a traced op fail as it does in eager PyTorch, since the model may catch the exception."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import has_guarding_hint

from distopt.torch.capture.known import eagerly

# These reductions have no value for an empty tensor, which tracing does not always notice.
_NEED_AN_ELEMENT = {"max", "min", "amax", "amin", "aminmax", "argmax", "argmin"}


def raise_if_empty(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> None:
    """Runs such a reduction on a real tensor that is empty in the same dims."""
    if getattr(function, "__name__", "") not in _NEED_AN_ELEMENT or not args:
        return
    x, *options = args
    if any(isinstance(each, torch.Tensor) for each in (*options, *kwargs.values())):
        return
    sizes = [0 if has_guarding_hint(size) and size == 0 else 1 for size in x.shape]
    if 0 in sizes:
        with eagerly():
            function(torch.zeros(sizes, device="cpu"), *options, **kwargs)


def erase_failed_op() -> None:
    """An op gets its node before it runs, and the node of one that has raised has no value."""
    if mode := get_proxy_mode():
        last = next(iter(reversed(mode.tracer.graph.nodes)))
        has_results = isinstance(last.target, torch._ops.OpOverload) and last.target._schema.returns
        if has_results and "val" not in last.meta:
            mode.tracer.graph.erase_node(last)

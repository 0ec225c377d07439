"""Keeps the backward pass that `register_autograd` has given a custom op.

PyTorch applies it below the tracer, which so sees nothing of `setup_context`. The op is therefore
called through an ordinary `autograd.Function`, both of whose passes are traced.
"""

import inspect
from typing import Any

import torch
from torch._library.utils import fill_defaults
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from distopt.torch.aten import converter_of
from distopt.torch.custom.rules import is_custom, overload_of


class RegisteredGradients(TorchFunctionMode):
    """It is the first mode to see a call, so that the others see the ops of both passes."""

    def __torch_function__(
        self,
        func: Any,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if is_custom(op := overload_of(func)) and converter_of(op) is None:
            return _call_with_gradient(op, args, kwargs or {})
        return func(*args, **kwargs or {})


def _call_with_gradient(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = op(*args, **kwargs)
    nodes = (x.grad_fn for x in tree_leaves(result) if isinstance(x, torch.Tensor))
    if (node := next(filter(None, nodes), None)) is None:
        return result
    generated = getattr(node, "_forward_cls", None)
    info = generated and inspect.getclosurevars(generated.backward).nonlocals.get("info")
    if not (info and info._backward_fn):
        return result
    inputs, keywords = fill_defaults(op._schema, args, kwargs)

    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if info._setup_context_fn:
            more = {"keyword_only_inputs": keywords} if keywords else {}
            info._setup_context_fn(ctx=context, inputs=inputs, output=output, **more)

    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        """It may leave out the arguments that were not passed."""
        found = info._backward_fn(context, *gradients)
        found = found if isinstance(found, tuple) else (found,)
        return (*found, *[None] * (len(inputs) - max(len(found), len(args))))

    methods: dict[str, Any] = {
        "forward": lambda *inputs: op(*inputs, **keywords),
        "setup_context": setup_context,
        "backward": backward,
    }
    statics = {name: staticmethod(method) for name, method in methods.items()}
    function: Any = type(op.name(), (torch.autograd.Function,), statics)
    return function.apply(*inputs)

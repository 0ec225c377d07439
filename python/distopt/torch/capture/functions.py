"""Traces both passes of a `torch.autograd.Function`, of which `torch.export` keeps only the first.

`apply` is compiled code, and users keep it under other names, so it cannot be patched. It runs, and
finds a `forward` of ours on the class. That one runs the real `forward` with a context of its own,
and ties the outputs to the inputs by an op of `graph.functions`.
"""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.autograd.function import BackwardCFunction, Function, FunctionCtx, FunctionMeta

from distopt.torch.capture.placeholders import Placeholders
from distopt.torch.capture.scopes import Scopes
from distopt.torch.graph.functions import CUSTOM_GRADIENT, INCOMING_GRADIENTS, OUTGOING_GRADIENTS
from distopt.torch.source import origins
from distopt.torch.source.problems import Problems, Refused

Tensor = torch.Tensor
# PyTorch makes these functions for custom ops and for modules' hooks, which are checked elsewhere.
PYTORCHS_OWN = ("GeneratedBackwardFor_", "BackwardHookFunction")


class _Context(FunctionCtx):
    """The `ctx` of a traced call. The base class has the methods that fill it."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.needs_input_grad = tuple(isinstance(x, Tensor) and x.requires_grad for x in arguments)
        self.to_save = self.dirty_tensors = self.non_differentiable = ()
        self.materialize_grads = True

    @property
    def saved_tensors(self) -> tuple[Tensor, ...]:
        return self.to_save


@dataclass
class _Call:
    number: int
    function: Any
    context: _Context
    module: str
    arguments: tuple[Any, ...]
    outputs: list[Any]
    # The positions of the outputs that can get a gradient.
    differentiable: list[int]
    # The number of writes that each saved tensor has had when the forward pass ends.
    versions: list[int | None]


class Functions(contextlib.ExitStack):
    def __init__(self, placeholders: Placeholders, scopes: Scopes, problems: Problems) -> None:
        super().__init__()
        # The calls, by their nodes of autograd's graph.
        self.calls: dict[object, _Call] = {}
        self._placeholders, self._scopes, self._problems = placeholders, scopes, problems
        # For a thread in `apply`, the next method that it looks up, and what it is to find.
        self._next: dict[tuple[int, str], Callable[..., Any]] = {}

    def __enter__(self) -> "Functions":
        thread = threading.get_ident()

        def begin(node: Any) -> None:
            """`apply` makes its node before it switches gradients off and looks up `forward`."""
            if threading.get_ident() == thread and not type(node).__name__.startswith(PYTORCHS_OWN):
                forward = partial(self._forward, type(node)._forward_cls, torch.is_grad_enabled())
                self._next[thread, "forward"] = forward

        def look_up(name: str, function: type) -> Any:
            return self._next.pop((threading.get_ident(), name), None) or _method(function, name)

        self.enter_context(mock.patch.object(BackwardCFunction, "__init__", begin))
        for name in ("forward", "setup_context"):
            method = property(partial(look_up, name), partial(_set_method, name))
            self.enter_context(mock.patch.object(FunctionMeta, name, method, create=True))
        return self

    def _forward(self, function: Any, was_grad_enabled: bool, *args: Any, **kwargs: Any) -> Any:
        has_setup = function.setup_context is not Function.setup_context
        arguments = args if has_setup else args[1:]
        context = _Context(arguments)
        # The graph learns of the mode only from these calls.
        torch._C._set_grad_enabled(False)
        if has_setup:
            returned = function.forward(*arguments, **kwargs)
            function.setup_context(context, arguments, returned)
        else:
            returned = function.forward(context, *arguments, **kwargs)
        torch._C._set_grad_enabled(was_grad_enabled)
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        results = [
            x.detach() if isinstance(x, Tensor) and not _is_among(x, context.dirty_tensors) else x
            for x in outputs
        ]
        differentiable = [
            position
            for position, x in enumerate(outputs)
            if isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())
            if not _is_among(x, context.non_differentiable)
        ]
        if was_grad_enabled and differentiable and any(context.needs_input_grad):
            call = _Call(
                *(len(self.calls), function, context, self._scopes.path),
                *(arguments, outputs, differentiable, []),
            )
            self._link(call, results)
        if has_setup:
            self._next[threading.get_ident(), "setup_context"] = lambda *_: None
        # `apply` gives a node of its own to what it returns, so it gets other tensors.
        proxies = [self._placeholders.proxy_for(x) if isinstance(x, Tensor) else x for x in results]
        return tuple(proxies) if isinstance(returned, tuple) else proxies[0]

    def _link(self, call: _Call, results: list[Any]) -> None:
        needs = zip(call.arguments, call.context.needs_input_grad, strict=True)
        inputs = [argument for argument, is_needed in needs if is_needed]
        values = [results[position].detach() for position in call.differentiable]
        linked = CUSTOM_GRADIENT(values, inputs, call.number)
        self.calls[linked[0].grad_fn] = call
        for position, output in zip(call.differentiable, linked, strict=True):
            is_dirty = _is_among(results[position], call.context.dirty_tensors)
            results[position] = results[position].copy_(output) if is_dirty else output
        call.versions = _versions(call.context)

    def trace_backward(self, node: Any, defined: set[int]) -> set[int]:
        """Traces a call's backward pass. `defined` are the node's outputs that get a gradient.

        Returns the numbers of the node's edges along which it sends a gradient.
        """
        call = self.calls[node]
        origin = replace(origins.of_function(call.function.backward), module=call.module)

        def refuse(what: str) -> Refused:
            self._problems.add(f"{call.function.__name__}.backward {what}", origin)
            return Refused()

        if call.versions != _versions(call.context):
            raise refuse("needs a saved tensor that was written in place since; clone() it first")
        with self._scopes.entered(call.module), torch.no_grad():
            gradients = _backward_of(call.function)(call.context, *_incoming(call, defined))
            gradients = gradients if isinstance(gradients, tuple) else (gradients,)
            count = len(call.arguments)
            if len(gradients) < count or any(x is not None for x in gradients[count:]):
                raise refuse(f"returns {len(gradients)} gradients for {count} arguments")
            needs = zip(call.arguments, gradients, call.context.needs_input_grad, strict=False)
            sent = {}
            for position, (x, gradient) in enumerate((x, g) for x, g, needed in needs if needed):
                if gradient is None:
                    continue
                if not (isinstance(gradient, Tensor) and _can_sum_to(gradient, x)):
                    raise refuse(f"returns no gradient of the shape {list(x.shape)} of its input")
                sent[position] = gradient.sum_to_size(x.shape).to(x.dtype)
            OUTGOING_GRADIENTS(list(sent.values()), list(sent), call.number)
        return {len(call.differentiable) + position for position in sent}


def _incoming(call: _Call, defined: set[int]) -> list[Tensor | None]:
    """Returns the gradient of each output, or what PyTorch gives for an output without one."""
    fills = call.context.materialize_grads
    gradients = [
        torch.zeros_like(x) if fills and isinstance(x, Tensor) else None for x in call.outputs
    ]
    traced = INCOMING_GRADIENTS([call.outputs[i] for i in call.differentiable], call.number)
    for number in defined:
        gradients[call.differentiable[number]] = traced[number]
    return gradients


def _method(function: type, name: str) -> Any:
    """Reads a method of the class itself, past the properties on its metaclass."""
    owner = next(each for each in function.__mro__ if name in vars(each))
    return vars(owner)[name].__get__(None, function)


def _set_method(name: str, function: type, method: object) -> None:
    """A library that is imported during a trace may do so, as it registers a custom op."""
    with mock.patch.object(FunctionMeta, name, None):
        setattr(function, name, method)


def _backward_of(function: Any) -> Callable[..., Any]:
    backward: Callable[..., Any] = function.backward
    return backward if function.vjp is Function.vjp else function.vjp


def _versions(context: _Context) -> list[int | None]:
    return [None if x is None else x._version for x in context.to_save]


def _is_among(tensor: Tensor, tensors: tuple[Tensor, ...]) -> bool:
    return any(tensor is each for each in tensors)


def _can_sum_to(gradient: Tensor, tensor: Tensor) -> bool:
    sizes = zip(reversed(tensor.shape), reversed(gradient.shape), strict=False)
    return tensor.ndim <= gradient.ndim and all(own == other or own == 1 for own, other in sizes)

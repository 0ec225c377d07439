"""Intercepts each PyTorch call that a model makes while it is traced."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    PendingUnbackedSymbolNotFound,
)
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any, tree_any_only

from distopt.torch.capture import failures, subscripts
from distopt.torch.capture.checkpointing import Checkpoints
from distopt.torch.capture.known import KnownValues
from distopt.torch.capture.scopes import Scopes
from distopt.torch.host import scalars
from distopt.torch.host.calls import Calls
from distopt.torch.host.numbers import Numbers, Symbol
from distopt.torch.ir.values import Origin
from distopt.torch.source import origins
from distopt.torch.source.assertions import assume_no_raise
from distopt.torch.source.problems import DEPENDS_ON_DATA, Problems, Refused

_REFUSED = {
    torch.Tensor.retain_grad: "retain_grad(), since a step hands out no gradient",
    torch.Tensor.register_hook: "a hook on a tensor's gradient",
    torch.Tensor.register_post_accumulate_grad_hook: "a hook on a parameter's gradient",
    torch.Tensor.backward: "backward() in the forward pass; add that loss to the one it returns",
    torch.autograd.backward: "backward() in the forward pass; add that loss to the one it returns",
    torch.autograd.grad: "torch.autograd.grad in the forward pass",
}
_TO_TEXT = (torch.Tensor.__repr__, torch.Tensor.__format__)
_FOREACH = "_foreach_"
_CONVERSIONS: dict[Any, type] = {torch.Tensor.__float__: float, torch.Tensor.__int__: int}
# The functions that return Python numbers, each with a way to get those numbers as a tensor.
_TO_NUMBERS: dict[Any, Callable[..., torch.Tensor]] = {
    **dict.fromkeys((torch.Tensor.item, torch.Tensor.tolist, *_CONVERSIONS), lambda x: x),
    **dict.fromkeys(
        (torch.allclose, torch.Tensor.allclose), lambda *x, **how: torch.isclose(*x, **how).all()
    ),
    **dict.fromkeys(
        (torch.equal, torch.Tensor.equal),
        lambda a, b: (a == b).all() if a.shape == b.shape else torch.tensor(False),
    ),
}


class CallWatch(TorchFunctionMode):
    """Gives ops their origins, and refuses calls that change a gradient without leaving an op."""

    def __init__(
        self,
        scopes: Scopes,
        checkpoints: Checkpoints,
        numbers: Numbers,
        calls: Calls,
        problems: Problems,
    ) -> None:
        super().__init__()
        self._scopes, self._checkpoints, self._problems = scopes, checkpoints, problems
        self._numbers, self._calls = numbers, calls
        self._known = KnownValues()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if any(map(callable, (*args, *(kwargs or {}).values()))):
            # The op may call the model's code back.
            return self._run(func, args, kwargs or {})
        return self._calls.unwatched(self._run, func, args, kwargs or {})

    def _run(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func in _REFUSED:
            self._refuse(_REFUSED[func])
            raise Refused
        if torch.is_inference_mode_enabled() and _any_requires_grad((args, kwargs)):
            self._refuse("torch.inference_mode(); use torch.no_grad()")
        if has_saved_tensor_hooks():
            self._refuse("a hook on the tensors that are saved for the backward pass")
        if isinstance(kwargs.get("generator"), torch.Generator):
            self._refuse("a torch.Generator; the plan's seed decides all random numbers")
            raise Refused
        origin = Origin(self._scopes.path, origins.of_caller().source, self._checkpoints.current)
        if scalars.takes_symbols(func):
            args = tuple(self._numbers.operand(x, origin) for x in args)
            kwargs = {name: self._numbers.operand(x, origin) for name, x in kwargs.items()}
        with origins.marking(origin):
            try:
                result = self._call(func, args, kwargs)
                if self._problems.ragged is None and _is_ragged(result):
                    self._problems.ragged = origin
                return result
            except GuardOnDataDependentSymNode:
                self._problems.on_use_of_data()
                # The model might catch the error, and go another way than in PyTorch.
                self._refuse(DEPENDS_ON_DATA)
            except PendingUnbackedSymbolNotFound:
                self._refuse("a write in place to x[i] for a tensor i; write x[i] = x[i] + y")
            except Exception as failure:
                if not _is_tracers(failure):
                    failures.erase_failed_op()
                    raise
                self._problems.on_use_of_data()
                self._refuse(f"{func.__name__}() of a tensor whose values only a step has")
        raise Refused

    def _call(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if getattr(func, "__name__", "").startswith(_FOREACH):
            return self._for_each(func.__name__.removeprefix(_FOREACH), args, kwargs)
        if func is torch.Tensor.__bool__ and (outcome := assume_no_raise(args[0])) is not None:
            return outcome
        if (answer := self._known.answer(func, args, kwargs)) is not NotImplemented:
            return answer
        if func in (torch.bincount, torch.Tensor.bincount):
            return _count_in_fixed_bins(*args, **kwargs)
        if func is torch.Tensor.__deepcopy__ and not args[0].requires_grad:
            return args[0].clone()
        if func in _TO_TEXT:
            tensor, *options = args
            return self._numbers.text_of(tensor.detach().clone(), lambda x: func(x, *options))
        # A function that is written in Python can pass a symbol on to its callees.
        passes_on = type(func) is FunctionType and not scalars.takes_symbols(func)
        if self._numbers.has_symbols and not passes_on and tree_any(_is_symbol, (args, kwargs)):
            return self._known.call(lambda *a, **k: scalars.call(func, a, k, Symbol), args, kwargs)
        if func in _TO_NUMBERS:
            tensor = _TO_NUMBERS[func](*args, **kwargs).detach().clone()
            if isinstance(tensor, FakeTensor) and tensor.constant is None:
                return self._as_numbers(func, tensor)
        args = self._known.with_sizes(func, args)
        failures.raise_if_empty(func, args, kwargs)
        if func is torch.Tensor.__setitem__ and subscripts.selects_by_data(args[1]):
            func = subscripts.assign
        return self._known.call(func, args, kwargs)

    def _as_numbers(self, func: Callable[..., Any], tensor: torch.Tensor) -> Any:
        if func is torch.Tensor.tolist and tensor.ndim:
            return [self._as_numbers(func, row) for row in tensor.unbind()]
        number = self._numbers.item_of(tensor.reshape(()))
        return _CONVERSIONS[func](number) if func in _CONVERSIONS else number

    def _for_each(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Runs a `_foreach_` op as one op for each tensor."""
        method, count = getattr(torch.Tensor, name), len(args[0])
        columns = [x if isinstance(x, list | tuple) else [x] * count for x in args]
        return [
            self._call(method, operands, dict(kwargs)) for operands in zip(*columns, strict=True)
        ]

    def _refuse(self, what: str) -> None:
        self._problems.add(what, Origin(self._scopes.path, origins.of_caller().source))


def _count_in_fixed_bins(
    input: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0
) -> torch.Tensor:
    """A step fails on a value for which `bincount` would have added a bin."""
    if minlength == 0:
        return torch.bincount(input, weights)
    if weights is None:
        weights = torch.ones_like(input, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(minlength).scatter_add(0, input.long(), weights)


def check_in_each_step(check: Callable[..., None], kind: type, holds: Any, message: object) -> None:
    """Handles `torch._check` and its relatives, whose condition may be a tensor's `item()`."""
    if _is_symbol(holds) and holds.tensor is not None:
        text = f": {message}" if isinstance(message, str) else ""
        torch._assert_async(holds.tensor, f"the model's own check has failed{text}")
    else:
        check(kind, bool(holds) if _is_symbol(holds) else holds, message)


def has_saved_tensor_hooks() -> bool:
    """PyTorch's `save_on_cpu` does not count, since it changes no gradient."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks is not None and not getattr(hooks[0], "__qualname__", "").startswith("save_on_cpu")


def _is_ragged(result: object) -> bool:
    if type(result) is not FakeTensor:
        return False
    with torch._C.DisableTorchFunction():
        shape: Any = result.shape
    return any(type(size) is torch.SymInt and not size.node.has_hint() for size in shape)


def _is_tracers(failure: Exception) -> bool:
    """Whether the op fails only because its operands are traced."""
    is_of_fakes = type(failure).__module__.startswith("torch._subclasses")
    return is_of_fakes or any(x in str(failure) for x in ("tensor subclass", "FakeTensor, Func"))


def _is_symbol(value: object) -> bool:
    return type(value) is Symbol


def _any_requires_grad(arguments: object) -> bool:
    return tree_any_only(torch.Tensor, lambda tensor: tensor.requires_grad, arguments)

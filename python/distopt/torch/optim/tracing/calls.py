"""Rewrites a step's calls of PyTorch's functions into calls that take only symbolic tensors.

A parameter becomes its placeholder, and a `_foreach_` function becomes a loop. A symbolic number
becomes a scalar tensor, as `x.add_(y, alpha=a)` becomes `x.add_(y * a)`. A function that cannot
take a tensor gets the number's present value, for which alone the trace is then valid.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from distopt.torch.aten.registry import working_type
from distopt.torch.ir.values import Op
from distopt.torch.optim.tracing.graph import Untraceable
from distopt.torch.optim.tracing.numbers import Number, Numbers, as_tensor, is_number, kind_of
from distopt.torch.optim.tracing.tensors import Traced, leaves, mapped

Tensor = torch.Tensor
Function = Callable[..., Any]

_OPERATORS = "add sub mul div truediv floordiv mod pow"
_OTHERS = (
    "multiply subtract divide true_divide floor_divide remainder fmod lt le gt ge eq ne "
    "lerp where masked_fill fill copy setitem"
)
_CLAMPS = {"clamp", "clip", "clamp_min", "clamp_max"}
_ELEMENTWISE = {
    *(prefix + name for name in _OPERATORS.split() for prefix in ("", "r", "i")),
    *_OTHERS.split(),
    *_CLAMPS,
}
_PRODUCTS: dict[str, Function] = {
    "addmm": torch.mm,
    "addmv": torch.mv,
    "addr": torch.outer,
    "baddbmm": torch.bmm,
}
# Each of these computes `beta * x + factor * term`. The table has the factor's keyword, and the
# function that makes the term of the other operands.
_SCALED: dict[str, tuple[str, Function]] = {
    "add": ("alpha", lambda y: y),
    "sub": ("alpha", torch.neg),
    "addcmul": ("value", torch.mul),
    "addcdiv": ("value", torch.div),
    **{name: ("alpha", product) for name, product in _PRODUCTS.items()},
}
_FILLED = {"full": "fill_value", "full_like": "fill_value", "new_full": "fill_value"}
_FILLED |= dict.fromkeys(("tensor", "as_tensor", "scalar_tensor", "new_tensor"), "data")
_FOREACH = {"maximum": "clamp_min", "minimum": "clamp_max"}
_FOREACH |= {f"{name}_": f"{method}_" for name, method in _FOREACH.items()}

_GET_GRADIENT, _SET_GRADIENT = Tensor.grad.__get__, Tensor.grad.__set__  # type: ignore[union-attr]
_GET_DATA, _SET_DATA = Tensor.data.__get__, Tensor.data.__set__  # type: ignore[attr-defined]
_REQUIRES_GRADIENT = Tensor.requires_grad.__get__  # type: ignore[attr-defined]


class Calls(TorchFunctionMode):
    """`weights` and `gradients` have the placeholders of each parameter, by its `id`."""

    def __init__(
        self, numbers: Numbers, weights: dict[int, Traced], gradients: dict[int, Tensor | None]
    ) -> None:
        self._numbers, self._weights, self._gradients = numbers, weights, gradients

    def __torch_function__(
        self, function: Any, types: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if args and id(args[0]) in self._weights:
            if function == _GET_GRADIENT:
                return self._gradients[id(args[0])]
            if function == _SET_GRADIENT:
                self._gradients[id(args[0])] = self._weights.get(id(args[1]), args[1])
                return None
            if function == _REQUIRES_GRADIENT:
                return True
        args, kwargs = mapped(lambda x: self._weights.get(id(x), x), Tensor, (args, kwargs or {}))
        name = getattr(function, "__name__", "")
        if name.startswith("_foreach_"):
            return self._for_each(name.removeprefix("_foreach_"), args, kwargs)
        if function == _GET_DATA:
            return args[0].detach()
        if function == _SET_DATA:
            return self._set_data(*args)
        if name == "item" or (name == "tolist" and args[0].ndim == 0):
            return self._numbers.item(args[0])
        if name in ("__bool__", "is_nonzero"):
            return bool(self._numbers.item(args[0]))
        if name in ("tolist", "numpy", "__array__"):
            raise Untraceable(f"reads a tensor's elements into Python, by {name}")
        if name == "__format__":
            return repr(args[0])
        return self._call(function, args, kwargs)

    def _call(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "").strip("_")
        if name in _SCALED:
            if (
                len(args) > 2
                and is_number(args[1])
                and name in ("add", "sub", "addcmul", "addcdiv")
            ):
                # Older optimizers give the factor first, as in `x.add_(-lr, y)`.
                args, kwargs = (args[0], *args[2:]), kwargs | {_SCALED[name][0]: args[1]}
            if name in _PRODUCTS or _is_symbolic(kwargs.get(_SCALED[name][0])):
                return self._scaled(function.__name__, args, kwargs)
        if name == "setitem" and _is_masked_fill(*args):
            return self._call(Tensor.masked_fill_, _aligned(*args), {})
        if name in _FILLED:
            return _filled(function, args, kwargs, _FILLED[name])
        if name in _CLAMPS and any(map(_is_symbolic, (*args[1:], *kwargs.values()))):
            return function(
                *_as_tensors(args, args, is_number), **_as_tensors(kwargs, args, is_number)
            )
        if not any(type(x) is Number for x in leaves([args, kwargs], float | int)):
            return function(*args, **kwargs)
        if name == "setitem":
            args = (args[0], _specialized(args[1]), args[2])
        if name in _ELEMENTWISE:
            # `where` needs tensors for both choices once either is one.
            converts = is_number if name == "where" else lambda x: type(x) is Number
            args, kwargs = _as_tensors((args, kwargs), args, converts)
        return function(*_specialized(args), **_specialized(kwargs))

    def _scaled(self, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        """Computes in 32 bits or more and rounds once, as PyTorch's kernels do."""
        keyword, make_term = _SCALED[name.strip("_")]
        factor = kwargs.pop(keyword, 1)
        beta, out = kwargs.pop("beta", None), kwargs.pop("out", None)
        # The keywords after `input`, such as `tensor1` and `tensor2`, are in alphabetical order.
        operands = [*args, *(kwargs[k] for k in sorted(kwargs, key=lambda k: (k != "input", k)))]
        x, others = operands[0], operands[1:]
        dtype = torch.result_type(x, kind_of(others[0])(1) if is_number(others[0]) else others[0])
        wide = working_type(dtype)

        def widened(y: Any) -> Tensor:
            return y.to(wide) if isinstance(y, Tensor) else as_tensor(y, wide)

        if name.strip("_") in _PRODUCTS:
            term = self._unrounded(make_term(*others), wide)
        else:
            term = make_term(*map(widened, others))
        start = widened(x) if beta is None else widened(x) * widened(beta)
        result = start + widened(term) * widened(factor)
        out = x if name.endswith("_") else out
        return result.to(dtype) if out is None else out.copy_(result)

    def _unrounded(self, product: Traced, wide: torch.dtype) -> Tensor:
        """A matmul of 16-bit operands sums in f32, and can give that sum."""
        recorder = self._numbers.recorder
        op = recorder.read(product).value
        if not (isinstance(op, Op) and op.name == "matmul"):
            return product
        value = recorder.graph.add(Op(op.name, op.operands, op.shape, wide, **op.attributes))
        return recorder.tensor(value, product.cell.root.owner)

    def _for_each(self, name: str, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
        if name.rstrip("_") in ("addcmul", "addcdiv") and len(args) > 3:
            args, kwargs = args[:3], {"value": args[3]}
        method = _FOREACH.get(name, name)
        function = torch.linalg.vector_norm if name == "norm" else getattr(Tensor, method, None)
        if function is None:
            raise Untraceable(f"uses torch._foreach_{name}")
        if not isinstance(args[0], list | tuple):
            function = getattr(torch, method)
        count = len(next(x for x in args if isinstance(x, list | tuple)))

        def element(operand: Any, index: int) -> Any:
            is_list = isinstance(operand, list | tuple) or getattr(operand, "shape", ()) == (count,)
            return operand[index] if is_list else operand

        return [
            self._call(
                function,
                tuple(element(x, index) for x in args),
                {key: element(x, index) for key, x in kwargs.items()},
            )
            for index in range(count)
        ]

    def _set_data(self, target: Tensor, source: Tensor) -> None:
        old, new = (self._numbers.recorder.read(x).value for x in (target, source))
        if old.type != new.type:
            raise Untraceable("changes a tensor's shape or type through .data")
        assert isinstance(target, Traced)
        assert isinstance(source, Traced)
        target.cell = source.cell


def _is_symbolic(operand: object) -> bool:
    return type(operand) in (Number, Traced)


def _is_masked_fill(target: Tensor, index: object, value: Any) -> bool:
    is_scalar = is_number(value) or (isinstance(value, Tensor) and value.ndim == 0)
    return isinstance(index, Tensor) and index.dtype == torch.bool and is_scalar


def _aligned(target: Tensor, mask: Tensor, value: Any) -> tuple[Any, ...]:
    """An index applies to the first dims, and broadcasting to the last."""
    return target, mask.reshape((*mask.shape, *[1] * (target.ndim - mask.ndim))), value


def _specialized(tree: Any) -> Any:
    return mapped(lambda x: x.specialize() if type(x) is Number else x, float | int, tree)


def _as_tensors(tree: Any, args: Any, converts: Callable[[Any], bool]) -> Any:
    """Turns numbers into tensors whose type leaves the result's type as it would be."""
    floats = [x.dtype for x in leaves(args, Tensor) if x.is_floating_point()]
    real = working_type(floats[0]) if floats else torch.get_default_dtype()

    def convert(x: Any) -> Any:
        is_real = floats or kind_of(x) is float
        return as_tensor(x, real if is_real else None) if converts(x) else x

    return mapped(convert, float | int, tree)


def _filled(function: Function, args: Any, kwargs: dict[str, Any], keyword: str) -> Any:
    """Calls a function that makes a tensor of a number, or of a list of numbers."""
    *others, data = (*args, kwargs.pop(keyword)) if keyword in kwargs else args
    elements = list(leaves(data, Tensor | float | int))
    if not any(map(_is_symbolic, elements)):
        return function(*others, data, **kwargs)
    if isinstance(data, Tensor) and keyword == "data":
        return data.to(kwargs.get("dtype") or data.dtype, copy=function is not torch.as_tensor)
    example = mapped(lambda x: kind_of(x)(0), Tensor | float | int, data)
    like = function(*others, example, **kwargs)
    tensors = [
        x.to(like.dtype) if isinstance(x, Tensor) else as_tensor(x, like.dtype) for x in elements
    ]
    if len(tensors) == 1:
        return like.copy_(tensors[0])
    return torch.stack(tensors).reshape(like.shape)

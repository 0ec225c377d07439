"""Calls PyTorch's functions with a symbol in place of a Python number.

The symbol becomes a 0-d tensor where the function, or an equivalent expression, takes a tensor:
`x.add(y, alpha=s)` becomes `x.add(y * s)`. Any other function gets the symbol's value, so the trace
is valid only for that value.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


@torch.library.custom_op("distopt::setting", mutates_args=())
def _setting(number: int, dtype: torch.dtype) -> torch.Tensor:
    raise NotImplementedError("a setting has a value only in a compiled program")


_setting.register_fake(lambda number, dtype: torch.empty((), dtype=dtype, device="cpu"))

# In a graph, this op is a placeholder for the setting with the given number.
SETTING = torch.ops.distopt.setting.default

_OPERATORS = "add sub mul div truediv floordiv mod pow"
_OTHERS = (
    "multiply subtract divide true_divide floor_divide remainder fmod "
    "lt le gt ge eq ne clamp clip clamp_min clamp_max where masked_fill lerp fill"
)
_ELEMENTWISE = {
    *(prefix + name for name in _OPERATORS.split() for prefix in ("", "r", "i")),
    *_OTHERS.split(),
}
_OF_DATA = {"tensor", "as_tensor", "scalar_tensor", "new_tensor"}
_FILLED = {"full", "full_like", "new_full"}
# The results of these functions are linear in the named argument.
_LINEAR = {"leaky_relu": "negative_slope", "elu": "alpha", "cross_entropy": "label_smoothing"}
# These functions scale their second operand by the named keyword.
_SCALING = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


def takes_symbols(function: Callable[..., Any]) -> bool:
    name = _name(function)
    return function is functional.dropout or any(
        name in names for names in (_ELEMENTWISE, _OF_DATA, _FILLED, _LINEAR, _SCALING)
    )


def call(function: Callable[..., Any], args: Args, kwargs: Kwargs, symbol_type: type) -> Any:
    return _Call(function, symbol_type).run(args, kwargs)


def _name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", "")).strip("_")


class _Call:
    def __init__(self, function: Callable[..., Any], symbol_type: type) -> None:
        self._function, self._name, self._symbol_type = function, _name(function), symbol_type

    def run(self, args: Args, kwargs: Kwargs) -> Any:
        name, function = self._name, self._function
        if function is functional.dropout:
            return _dropout(*args, **kwargs)
        if self._is_symbol(kwargs.get(_SCALING.get(name, ""))) and len(args) > 1:
            scaled = args[1] * kwargs.pop(_SCALING[name])
            return function(args[0], scaled, *args[2:], **kwargs)
        weight: Any = kwargs.get(_LINEAR.get(name, ""))
        if self._is_symbol(weight) and not kwargs.get("inplace"):
            at_zero, at_one = (function(*args, **kwargs | {_LINEAR[name]: x}) for x in (0.0, 1.0))
            return at_zero * (1 - weight) + at_one * weight
        if name in _OF_DATA or name in _FILLED:
            return self._created(args, kwargs)
        if name == "setitem" and self._is_symbol(args[2]):
            return function(args[0], self._specialized(args[1]), args[2].to_tensor(args[0].dtype))
        if name == "getitem" and self._is_symbol(args[1]) and 0 <= args[1] < len(args[0]):
            index = args[1].to_tensor(torch.int64).to(args[0].device)
            return args[0].index_select(0, index[None])[0]
        if name in _ELEMENTWISE:
            return self._elementwise(args, kwargs)
        return function(*self._specialized(args), **self._specialized(kwargs))

    def _elementwise(self, args: Args, kwargs: Kwargs) -> Any:
        """Sets the dtypes explicitly, since a 0-d tensor promotes unlike a Python number."""
        meta_args, meta_kwargs = tree_map(self._example, (args, kwargs))
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            expected = self._function(*meta_args, **meta_kwargs).dtype
        if expected == torch.bool:
            expected = torch.result_type(*meta_args[:2], *meta_kwargs.values())
        if "pow" in self._name and not expected.is_floating_point:
            return self._function(*self._specialized(args), **self._specialized(kwargs))
        # PyTorch computes with the number in f32 where the tensor has 16 bits.
        is_narrow = expected in (torch.float16, torch.bfloat16)
        as_tensor = partial(self._as_tensor, torch.float32 if is_narrow else expected)
        options = {name: x if name == "alpha" else as_tensor(x) for name, x in kwargs.items()}
        result = self._function(*map(as_tensor, args), **options)
        return result.to(expected) if is_narrow and result.dtype == torch.float32 else result

    def _created(self, args: Args, kwargs: Kwargs) -> torch.Tensor:
        is_filled = self._name in _FILLED
        keyword = "fill_value" if is_filled else "data"
        if keyword in kwargs:
            args = (*args, kwargs.pop(keyword))
        *others, data = args
        example = tree_map(lambda x: x.value if self._is_symbol(x) else x, data)
        like = self._function(*self._specialized(others), example, **kwargs)
        elements = [self._as_tensor(like.dtype, x).to(like.device) for x in tree_leaves(data)]
        if is_filled:
            return elements[0].expand(like.shape).clone()  # type: ignore[no-any-return]
        return torch.stack(elements).reshape(like.shape)

    def _is_symbol(self, value: object) -> bool:
        return type(value) is self._symbol_type

    def _specialized(self, tree: Any) -> Any:
        return tree_map(lambda x: x.specialize() if self._is_symbol(x) else x, tree)

    def _example(self, operand: Any) -> Any:
        if isinstance(operand, torch.Tensor):
            dtype, shape = operand.dtype, [1] * operand.ndim
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                return torch.ones(shape, dtype=dtype, device="cpu")
        return type(operand.value)(1) if self._is_symbol(operand) else operand

    def _as_tensor(self, dtype: torch.dtype, operand: Any) -> Any:
        if self._is_symbol(operand):
            return operand.to_tensor(dtype)
        if isinstance(operand, int | float):
            return torch.scalar_tensor(operand, dtype=dtype)
        return operand


def _dropout(x: torch.Tensor, p: Any, training: bool = True, inplace: bool = False) -> torch.Tensor:
    if not training:
        return x
    if not 0 <= p < 1:
        return functional.dropout(x, p.specialize(), training, inplace)
    dropped = torch.where(torch.rand(x.shape, device=x.device) >= p, x / (1 - p), 0)
    return x.copy_(dropped) if inplace else dropped

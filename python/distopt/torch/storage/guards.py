"""Intercepts the first use of a tensor, by giving the tensor a subclass until then.

`put_on` changes a `Parameter` into a `Guarded(Parameter)`, whose `__torch_function__` sees every
op. `p.shape` passes through. `p.sum()` first calls the listener, which may fetch the values and
restores the original class.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Parameter
from torch.nn.utils import clip_grad

Tensor = torch.Tensor
Listener = Callable[[Tensor], None]

# These properties and methods give no access to a tensor's elements.
_PROPERTIES = (
    "shape dtype device ndim layout requires_grad grad grad_fn is_leaf itemsize nbytes _version "
    "is_cpu is_cuda is_meta is_sparse is_nested is_quantized"
)
_METHODS = "size dim numel nelement element_size is_floating_point is_complex __len__"
_SET_FLAG = {Tensor.requires_grad_, Tensor.requires_grad.__set__}  # type: ignore[attr-defined]
_HARMLESS = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(Tensor, name) for name in _METHODS.split()),
    *_SET_FLAG,
    torch.numel,
    torch.is_floating_point,
    torch.is_complex,
}
_GET_GRADIENT, _SET_GRADIENT = Tensor.grad.__get__, Tensor.grad.__set__  # type: ignore[union-attr]

_WRAP = Parameter.__new__.__code__
# These layers avoid their fast path for a subclass, and that path has other results for padding.
_ASKS_FOR_SUBCLASSES = ("torch.nn.modules.transformer", "torch.nn.modules.activation")


class Guards:
    """Puts guards on tensors, and takes them off.

    `on_use` must take the guard off the tensor, or raise. `on_clip` is called when PyTorch is about
    to clip a guarded tensor's gradient.
    """

    # Counts the events after which a tensor that was guarded may have another `requires_grad`.
    epoch = 0

    def __init__(self, on_use: Listener, on_clip: Listener) -> None:
        self._on_use, self._on_clip = on_use, on_clip
        self._classes: dict[type, type] = {}

    def put_on(self, tensor: Tensor) -> None:
        """Guards the tensor. If another trainer guards it, that guard is triggered first."""
        own = type(use(tensor))
        if own not in self._classes:
            self._classes[own] = _guarded_class(own, self._on_use, self._on_clip)
        tensor.__class__ = self._classes[own]

    def is_on(self, tensor: Tensor) -> bool:
        return type(tensor) in self._classes.values()

    def take_off(self, tensor: Tensor) -> None:
        if self.is_on(tensor):
            Guards.epoch += 1
            tensor.__class__ = type(tensor).__bases__[0]


def is_guarded(tensor: Tensor) -> bool:
    return "_distopt_on_use" in vars(type(tensor))


def use(tensor: Tensor) -> Tensor:
    """Triggers the tensor's guard, if it has one."""
    if on_use := vars(type(tensor)).get("_distopt_on_use"):
        on_use(tensor)
    return tensor


def _use_all(value: Any) -> None:
    if isinstance(value, Tensor):
        use(value)
    elif isinstance(value, list | tuple):
        for element in value:
            _use_all(element)


class _Override(classmethod):  # type: ignore[type-arg]
    """A `__torch_function__` that hides itself when a layer checks its weights for overrides."""

    def __get__(self, tensor: Any, kind: type | None = None, /) -> Any:
        is_asked = sys._getframe(1).f_globals.get("__name__") in _ASKS_FOR_SUBCLASSES
        if is_asked and tensor is not None and not torch._C._is_torch_function_mode_enabled():
            use(tensor)
            return torch._C._disabled_torch_function_impl
        return super().__get__(tensor, kind)


def _guarded_class(own: type, on_use: Listener, on_clip: Listener) -> type:
    def call(
        kind: type, func: Any, types: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func == _GET_GRADIENT and sys._getframe(1).f_globals is vars(clip_grad):
            on_clip(args[0])
        Guards.epoch += func in _SET_FLAG
        if func in _HARMLESS or (func == _SET_GRADIENT and args[1] is None):
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        _use_all([*args, *kwargs.values()])
        result = func(*args, **kwargs)
        if func is Tensor.detach and own is Parameter and sys._getframe(1).f_code is _WRAP:
            # `Parameter(p)` has seen a subclass, and expects `detach` to keep the class.
            return Parameter(result, requires_grad=False)
        return result

    class Guarded(own):  # type: ignore[misc]
        __slots__ = ()
        _distopt_on_use = on_use
        __torch_function__ = _Override(call)

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            return copy.deepcopy(use(self), memo)

        def __reduce_ex__(self, protocol: Any) -> Any:
            return use(self).__reduce_ex__(protocol)

        def _use_count(self) -> int:
            """`torch.utils.swap_tensors` asks for this before it takes a tensor apart."""
            return Tensor._use_count(use(self))

        def __repr__(self) -> str:
            return repr(use(self))

    Guarded.__name__ = Guarded.__qualname__ = own.__name__
    return Guarded

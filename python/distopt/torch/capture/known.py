"""Gives Python the values of traced tensors that depend on no input and no tensor of the model.

    index = torch.arange(6).view(2, 3).T.flatten()
    sizes = index[index != 4].tolist()

A trace has no values, so both the mask and `tolist` would depend on data. Calls on such tensors are
recorded, and are run for real only when a value is asked for, since most are large masks whose
values nobody needs. A named size in those calls then becomes a number.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import EllipsisType, NoneType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from distopt.torch.storage.memory import storage_of

Tensor = torch.Tensor
_PLAIN = (bool, int, float, str, NoneType, EllipsisType, torch.Size)
_OPTIONS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_SIZES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
# These functions return Python's values.
_TO_PYTHON = {"__bool__", "__int__", "__float__", "__index__", "item", "tolist", "equal"}
# The shapes of these functions' results depend on their operands' values.
_RAGGED = {
    *("nonzero", "argwhere", "masked_select"),
    *("unique", "unique_consecutive", "bincount"),
}
# These functions take an integer tensor without dims as a size or as a place.
_FACTORIES = {"arange", "linspace", "zeros", "ones", "full"}
_TAKE_SIZES = {
    *_FACTORIES,
    *("__getitem__", "__setitem__", "view", "reshape", "expand", "repeat", "narrow", "split"),
    *("new_zeros", "new_ones", "topk", "pad", "interpolate", "repeat_interleave"),
}


class _Unknown(Exception):
    pass


@dataclass
class _Call:
    function: Callable[..., Any]
    arguments: Any
    results: list[FakeTensor]
    # The storages that the call has read, and those that it has made or written.
    reads: set[int]
    writes: set[int]


class KnownValues:
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        # The results of the recorded calls by their identities, each with its storage.
        self._tensors: dict[int, int] = {}
        # The other tensors that share such a storage. They are held, so that no identity is reused.
        self._aliases: dict[int, Tensor] = {}
        # The storages that no call has written with unknown values.
        self._storages: set[int] = set()

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        """Makes a call in the trace, and records it if it can be run again."""
        leaves = _leaves((args, kwargs))
        operands = [x for x in leaves if id(x) in self._tensors or id(x) in self._aliases]
        is_known = self._are_known(leaves)
        if not (operands or is_known):
            return function(*args, **kwargs)
        arguments, versions = _mapped(lambda x: x, (args, kwargs)), _versions(operands)
        result = function(*args, **kwargs)
        results = [x for x in tree_leaves(result) if type(x) is FakeTensor]
        written = [
            x for x, a, b in zip(operands, versions, _versions(operands), strict=True) if a != b
        ]
        if function == Tensor.data.__set__:  # type: ignore[attr-defined]
            written += [x for x in operands if x is args[0]]
        with torch._C.DisableTorchFunction():
            writes = set(map(storage_of, written))
            if is_known and all(map(_is_plain, results)):
                self._record(
                    _Call(function, arguments, results, set(map(storage_of, operands)), writes)
                )
            else:
                self._storages -= writes
                dense = (x for x in results if x.layout == torch.strided)
                self._aliases |= {id(x): x for x in dense if storage_of(x) in self._storages}
        return result

    def _record(self, call: _Call) -> None:
        made = {id(x): storage_of(x) for x in call.results}
        call.writes.update(made.values())
        self._calls += [call] if call.writes else []
        self._tensors |= made
        self._storages.update(made.values())

    def answer(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        """Runs a call that needs its operands' values. Returns `NotImplemented` for any other."""
        name = getattr(function, "__name__", "")
        given = [*args, *kwargs.values()]
        is_ragged = name in _RAGGED or (name == "where" and len(given) == 1)
        if name == "repeat_interleave":
            # One count for all elements gives a shape that the trace knows.
            is_ragged = len(given) == 1 or any(isinstance(x, Tensor) for x in given[1:])
        if (name in _TO_PYTHON or is_ragged) and self._are_known((args, kwargs)):
            with contextlib.suppress(_Unknown):
                with eagerly():
                    real_args, real_kwargs = self._values((args, kwargs))
                    result = function(*real_args, **real_kwargs)
                device = next(x.device for x in _leaves((args, kwargs)) if isinstance(x, Tensor))
                return _mapped(lambda x: self._literal(x, device), result) if is_ragged else result
        return NotImplemented

    def with_sizes(self, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns the arguments with numbers for known sizes, and indices for a known mask."""
        name = getattr(function, "__name__", "")
        if name not in _TAKE_SIZES:
            return args
        # A method's own tensor and an assigned value are no sizes.
        start = 0 if name in _FACTORIES else 1
        end = {"__setitem__": 2, "full": 1}.get(name, len(args))
        sizes = list(_mapped(self._size, args[start:end]))
        if name == "__getitem__" and (type(sizes[0]) is tuple or isinstance(sizes[0], Tensor)):
            indices = sizes[0] if type(sizes[0]) is tuple else sizes[:1]
            sizes[0] = tuple(part for index in indices for part in self._indices(index))
        return (*args[:start], *sizes, *args[end:])

    def _size(self, x: Any) -> Any:
        is_integer = isinstance(x, Tensor) and x.dtype in (torch.int32, torch.int64)
        number = self.answer(Tensor.item, (x,), {}) if is_integer and not x.ndim else NotImplemented
        return x if number is NotImplemented else number

    def _indices(self, x: Any) -> tuple[Any, ...]:
        is_mask = isinstance(x, Tensor) and x.dtype == torch.bool and x.ndim
        found = self.answer(torch.where, (x,), {}) if is_mask else NotImplemented
        return (x,) if found is NotImplemented else tuple(found)

    def _literal(self, tensor: Tensor, device: torch.device) -> Tensor:
        with eagerly():
            elements, shape, dtype = tensor.flatten().tolist(), tensor.shape, tensor.dtype
        flat = self.call(torch.tensor, (elements,), {"dtype": dtype, "device": device})
        literal: Tensor = self.call(Tensor.reshape, (flat, shape), {})
        return literal

    def _are_known(self, arguments: Any) -> bool:
        return all(
            self._tensors.get(id(x)) in self._storages
            or type(x) in _PLAIN + _OPTIONS
            or (type(x) in _SIZES and x.node.has_hint())
            for x in _leaves(arguments)
        )

    def _values(self, arguments: Any) -> Any:
        needed = {self._tensors[id(x)] for x in _leaves(arguments) if isinstance(x, Tensor)}
        calls = []
        for call in reversed(self._calls):
            if call.writes & needed:
                calls.append(call)
                needed |= call.reads
        real: dict[int, Tensor] = {}

        def value_of(x: Any) -> Any:
            if isinstance(x, torch.device):
                return torch.device("cpu")
            return real[id(x)] if isinstance(x, Tensor) else _SIZES.get(type(x), lambda y: y)(x)

        with _NoDraws():  # type: ignore[no-untyped-call]
            for call in reversed(calls):
                args, kwargs = _mapped(value_of, call.arguments)
                made = (
                    x for x in tree_leaves(call.function(*args, **kwargs)) if isinstance(x, Tensor)
                )
                real |= zip(map(id, call.results), made, strict=False)
        return _mapped(value_of, arguments)


class _NoDraws(TorchDispatchMode):
    """Only a step has random numbers, and the values of distopt's own ops."""

    def __torch_dispatch__(self, op: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in op.tags or op.namespace == "distopt":
            raise _Unknown
        return op(*args, **kwargs or {})


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    with (
        torch._C.DisableTorchFunction(),
        _disable_current_modes(),
        torch._C._ExcludeDispatchKeyGuard(
            torch._C.DispatchKeySet(torch._C.DispatchKey.PreDispatch)
        ),
    ):
        yield


def _is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_inference() or tensor.requires_grad)


def _versions(tensors: list[Tensor]) -> list[int]:
    with torch._C.DisableTorchFunction():
        return [x._version for x in tensors]


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Unlike `tree_map`, it looks into slices."""
    if type(value) in (tuple, list):
        return type(value)(_mapped(function, part) for part in value)
    if type(value) is dict:
        return {key: _mapped(function, part) for key, part in value.items()}
    if type(value) is slice:
        return slice(*_mapped(function, (value.start, value.stop, value.step)))
    return function(value)


def _leaves(value: Any) -> list[Any]:
    leaves: list[Any] = []
    _mapped(leaves.append, value)
    return leaves

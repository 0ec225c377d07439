"""Gives each op of a traced model the graph's placeholders in place of the model's own tensors.

The model keeps its tensors, so it makes no difference how the forward pass finds one: as an
attribute, in a list or in a closure. Comparisons of identity hold as they do in PyTorch, and other
threads never see a fake tensor.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode

from distopt.torch.graph.gradients import OVERWRITTEN, STOP_GRADIENT
from distopt.torch.host.nodes import is_tensor
from distopt.torch.source import origins
from distopt.torch.source.problems import Problems
from distopt.torch.storage.memory import storage_of

Tensor = torch.Tensor
_GET_DATA, _SET_DATA = Tensor.data.__get__, Tensor.data.__set__  # type: ignore[attr-defined]
_GET_FLAG, _SET_FLAG = Tensor.requires_grad.__get__, Tensor.requires_grad.__set__  # type: ignore[attr-defined]


class Placeholders(TorchFunctionMode):
    """`pairs` are the tensors from outside the trace, each with its placeholder."""

    def __init__(
        self,
        pairs: list[tuple[Tensor, Tensor]],
        is_reachable: Callable[[Tensor], bool],
        problems: Problems,
    ) -> None:
        super().__init__()
        # The tensors that the model has reached, and for which the graph needs an input too.
        self.missing: list[Tensor] = []
        # The tensors whose `.data` has been used.
        self.data_users: list[Tensor] = []
        # The traced tensors whose `.data` has been assigned to.
        self.superseded: list[Tensor] = []
        self._pairs, self._is_reachable, self._problems = pairs, is_reachable, problems
        # Maps the `id` of a model's tensor to that tensor and to the traced tensor that ops get.
        self._current = {id(own): (own, placeholder) for own, placeholder in pairs}
        self._inputs = {id(own): placeholder for own, placeholder in pairs}
        self._storages = {storage_of(own) for own, _ in pairs}
        self._owners = {storage_of(placeholder): own for own, placeholder in pairs}
        self._frozen: set[int] = set()
        self._made: list[Tensor] | None = None
        self._copies_on_use = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        is_input = bool(args) and id(args[0]) in self._inputs
        if is_input and func == _GET_FLAG:
            return self._inputs[id(args[0])].requires_grad and id(args[0]) not in self._frozen
        if is_input and (func == _SET_FLAG or func is Tensor.requires_grad_):
            self._set_flag(args[0], *args[1:], **(kwargs or {}))
            return args[0]
        if func == _SET_DATA:
            return self._assign_data(*args)
        # Tracing loses track of `x.data`.
        if func == _GET_DATA:
            self.data_users.append(args[0])
            func = Tensor.detach
        traced = self._traced(args)
        result = func(*traced, **self._traced(kwargs or {}))
        if args and result is traced[0]:
            return args[0]
        if _drops_gradient(result, traced):
            result = STOP_GRADIENT(result)
        if self._made is not None:
            parts = result if isinstance(result, tuple | list) else [result]
            self._made += [x for x in parts if is_tensor(x) and x.requires_grad]
        return result

    @contextlib.contextmanager
    def on_copies(self) -> Iterator[None]:
        """Makes the block's writes to the model's tensors last only until the trace ends."""
        self._copies_on_use = True
        yield
        self._copies_on_use = False
        self._pairs = [
            (own, placeholder)
            for own, placeholder in self._pairs
            if self._current[id(own)][1] is placeholder and id(own) not in self._frozen
        ]

    @contextlib.contextmanager
    def detaching_afterwards(self) -> Iterator[None]:
        """Detaches the block's tensors when it ends, except the results of `keep_gradient`."""
        outer, self._made = self._made, []
        yield
        made, self._made = self._made, outer
        self._current |= {id(x): (x, x.detach()) for x in made}

    def keep_gradient(self, tensor: Tensor) -> Tensor:
        made, self._made = self._made, None
        alias = tensor.view_as(tensor)
        self._made = made
        return alias

    def proxy_for(self, traced: Tensor) -> Tensor:
        """Returns a new tensor, in whose place all ops get `traced`."""
        proxy = traced.detach()
        self._current[id(proxy)] = (proxy, self._traced(traced))
        return proxy

    def owner_of(self, traced: Tensor) -> Tensor | None:
        """Returns the model's tensor whose memory `traced` would share in eager PyTorch."""
        own = self._owners.get(storage_of(self._traced(traced)))
        has_kept_it = own is not None and self._current[id(own)][1] is self._inputs[id(own)]
        return own if has_kept_it else None

    def finish(self, results: list[Tensor]) -> list[Tensor]:
        """Writes the assignments to `.data` into the inputs. Call it outside this mode."""
        results = self.traced(results)
        writes = []
        for own, placeholder in self._pairs:
            if id(own) in self._frozen:
                self._problems.add("a parameter that the forward pass freezes for good")
            if (value := self._current[id(own)][1]) is not placeholder:
                writes.append((placeholder, value.detach().clone()))
        if writes:
            results = [result.clone() for result in results]
        with torch.no_grad():
            for placeholder, value in writes:
                placeholder.copy_(value)
        return results

    def traced(self, tensors: list[Tensor]) -> list[Tensor]:
        return list(map(self._traced, tensors))

    def _traced(self, value: Any) -> Any:
        kind = type(value)
        if kind in (tuple, list):
            return kind(map(self._traced, value))
        if kind is dict:
            return {key: self._traced(item) for key, item in value.items()}
        if not is_tensor(value):
            return value
        if kind is not FakeTensor and id(value) not in self._current:
            self._register(value)
        traced = self._current.get(id(value), (value, value))[1]
        if self._copies_on_use and id(traced) == id(self._inputs.get(id(value))):
            traced = traced.clone()
            self._current[id(value)] = (value, traced)
        return traced.detach() if id(value) in self._frozen else traced

    def _register(self, tensor: Tensor) -> None:
        """Handles a real tensor without a placeholder.

        A tensor that the trace has made is a literal.
        """
        if self._is_reachable(tensor):
            # This trace is thrown away, but goes on so as to find all such tensors.
            self.missing.append(tensor)
            with torch._C.DisableTorchFunction():
                shape, dtype = tensor.shape, tensor.dtype
                device = "cpu" if tensor.is_meta else tensor.device
            self._current[id(tensor)] = (tensor, torch.empty(shape, dtype=dtype, device=device))
        elif torch._C._has_storage(tensor) and storage_of(tensor) in self._storages:
            what = "a new Parameter or Tensor around one of the model's tensors; use detach()"
            self._problems.add(what, origins.of_caller())

    def _set_flag(self, tensor: Tensor, requires_grad: bool = True) -> None:
        if self._inputs[id(tensor)].requires_grad:
            (self._frozen.discard if requires_grad else self._frozen.add)(id(tensor))
        elif requires_grad:
            what = "a frozen tensor that the forward pass makes require a gradient"
            self._problems.add(what, origins.of_caller())

    def _assign_data(self, tensor: Tensor, value: Tensor) -> None:
        """The tensor gets new memory, so its earlier views keep the old values."""
        self.data_users.append(tensor)
        self._traced(tensor)
        old, new = self._current.get(id(tensor), (tensor, tensor))[1], self._traced(value)
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            what = "an assignment to .data that changes a tensor's shape or type"
            self._problems.add(what, origins.of_caller())
        elif _place_of(new) != _place_of(old):
            if self._owners.get(storage_of(new), tensor) is not tensor:
                what = "an assignment to .data that makes two tensors share memory; clone() it"
                self._problems.add(what, origins.of_caller())
            self.superseded.append(old)
            with torch.enable_grad():
                new = OVERWRITTEN(old, new.detach()) if old.requires_grad else new.detach()
            self._current[id(tensor)] = (tensor, new)


def _drops_gradient(result: Any, operands: tuple[Any, ...]) -> bool:
    """Whether autograd stops here, as at `linspace`, whose decomposition might not stop it."""
    if not (is_tensor(result) and result.is_floating_point()) or result.requires_grad:
        return False
    trained = [x for x in operands if is_tensor(x) and x.requires_grad]
    # A result that shares an operand's memory is an alias, which the graph shows.
    is_new = (storage_of(x) != storage_of(result) for x in operands if is_tensor(x))
    return bool(trained) and all(is_new) and torch.is_grad_enabled()


def _place_of(tensor: Tensor) -> tuple[int, object, object]:
    return storage_of(tensor), tensor.storage_offset(), tensor.stride()

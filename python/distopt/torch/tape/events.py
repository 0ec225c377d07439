"""The tape: each meta storage points to the last event that wrote it.

An event's operands point to the events before it, as the nodes of an autograd graph do. After

    weight = torch.randn(4, 4, device="meta") * 0.02
    weight.data[0].zero_()

the storage of `weight` has the event `zero_`, whose operand is a row of what `mul` made, whose
operand is what `randn` made. The tape holds no meta tensor, and is freed with the storages.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves, tree_map_only

from distopt.torch.tape.samples import samples
from distopt.torch.tape.schemas import (
    by_name,
    is_seeded,
    running_statistics,
    tensors_in,
    written_by,
)

FORWARD_PASS = "includes a forward pass in training mode, which changes it"

_ATTRIBUTE = "_distopt_tape"
# The tapes copy real operands up to a size. All but the smallest copies must also fit a total.
_ALWAYS_KEPT_BYTES, _LARGEST_KEPT_BYTES, _MOST_KEPT_BYTES = 2**16, 2**22, 2**27
# A loop that computes on the meta device must not fill the memory with events.
_LONGEST_CHAIN = 1000
# Autocast for the CPU would lower the precision of these ops, but passes over meta tensors.
_PRODUCTS = ("mm", "bmm", "addmm", "addbmm", "baddbmm", "convolution")


@dataclass(frozen=True, eq=False)
class Storage:
    """A handle for a storage, which does not keep the storage alive."""

    size: int
    dtype: torch.dtype


@dataclass(frozen=True)
class View:
    """A tensor at one point in time. If it has no event, its storage is older than the tape."""

    storage: Storage
    event: "Event | None"
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Lost:
    """Values that the tape cannot give. The reason completes "its initialisation ..."."""

    reason: str


@dataclass(eq=False)
class Event:
    # The action is an op, or else the outputs' new contents: `Lost`, or a result of
    # `distopt.meta()`.
    action: object
    # The op's arguments, with a view, a real copy or `Lost` for each tensor.
    arguments: tuple[Sequence[Any], dict[str, Any]] = ((), {})
    inputs: list["Event"] = field(default_factory=list)
    # A view for each tensor in the op's result, or None if the op did not allocate that tensor.
    results: list[View | None] = field(default_factory=list)
    outputs: list[Storage] = field(default_factory=list)
    depth: int = 0
    # The name of the numbers that a random op draws.
    sample: int | None = None
    default_dtype: torch.dtype = field(default_factory=torch.get_default_dtype)
    time: int = field(default_factory=itertools.count().__next__)


class _Thread(threading.local):
    is_paused = False
    # The tapes of real storages, while a library builds on the CPU what it then moves.
    real: dict[StorageWeakRef, tuple[Storage, Event]] | None = None


class _Copies:
    """Copies real operands, as long as the live copies stay within the limits."""

    bytes = 0

    def of(self, tensor: torch.Tensor) -> torch.Tensor | Lost:
        room = min(_LARGEST_KEPT_BYTES, _MOST_KEPT_BYTES - self.bytes)
        if not tensor.is_cpu or tensor.nbytes > max(room, _ALWAYS_KEPT_BYTES):
            return Lost("copies a real tensor that is too large to keep, or is not on the CPU")
        copy = tensor.detach().clone()
        self._add(copy.nbytes)
        weakref.finalize(copy, self._add, -copy.nbytes)
        return copy

    def _add(self, size: int) -> None:
        self.bytes += size


thread, _copies = _Thread(), _Copies()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    before, thread.is_paused = thread.is_paused, True
    try:
        yield
    finally:
        thread.is_paused = before


def view_of(tensor: torch.Tensor) -> View:
    memory = tensor.untyped_storage()
    now = Storage(memory.nbytes() // tensor.itemsize, tensor.dtype)
    storage, event = _tape_of(tensor) or (now, None)
    if (storage.size, storage.dtype) != (now.size, now.dtype):
        lost = Lost("resizes it, or views it as another type")
        storage, event = now, Event(lost, outputs=[now])
    return View(storage, event, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def assign(tensor: torch.Tensor, content: object) -> None:
    """Records what the tensor's entire storage holds from now on."""
    storage = view_of(tensor).storage
    _set_tape(tensor, (storage, Event(content, outputs=[storage])))


def record(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    """Adds an op that has just run to the tapes of the storages that it has made or written."""
    operands, results = tensors_in((args, kwargs)), tensors_in(result)
    given = by_name(op, args, kwargs)
    for tensor in filter(is_plain, running_statistics(op, given)):
        assign(tensor, Lost(FORWARD_PASS))
    if not all(map(is_plain, (*operands, *results))):
        for tensor in filter(is_plain, (*written_by(op, given), *results)):
            assign(tensor, Lost(f"uses {op.overloadpacket.__name__} on a special kind of tensor"))
        return
    old = {tensor.untyped_storage()._cdata for tensor in operands}
    made = [None if t.untyped_storage()._cdata in old else view_of(t) for t in results]
    outputs = [(t, view) for t, view in zip(results, made, strict=True) if view]
    outputs += [(t, view_of(t)) for t in written_by(op, given)]
    # A real tensor has its values, so it can do without a tape if an operand has none.
    if not any(t.is_meta for t, _ in outputs) and not all(map(_tape_of, operands)):
        for tensor, _ in outputs:
            _set_tape(tensor, None)
        return
    arguments = tree_map_only(torch.Tensor, lambda t: _operand(op, t), (args, kwargs))
    inputs = [v.event for v in tree_leaves(arguments) if isinstance(v, View) and v.event]
    storages = [view.storage for _, view in outputs]
    depth = max((each.depth + 1 for each in inputs), default=0)
    event = Event(op, arguments, inputs, made, storages, depth)
    if is_seeded(op) and outputs:
        event.sample = samples.next(op, outputs[0][0])
    if op.overloadpacket.__name__ in _PRODUCTS and torch.is_autocast_enabled("cpu"):
        event = Event(Lost("multiplies matrices under autocast"), outputs=storages)
    if depth > _LONGEST_CHAIN:
        event = Event(Lost(f"takes more than {_LONGEST_CHAIN} ops"), outputs=storages)
    for tensor, view in outputs:
        _set_tape(tensor, (view.storage, event))


def history(last: Iterable[Event]) -> list[Event]:
    """The events and all that they depend on, in the order in which they ran."""
    found, left = set[Event](), list(last)
    while left:
        if (event := left.pop()) not in found:
            found.add(event)
            left += event.inputs
    return sorted(found, key=lambda event: event.time)


def forget_real_tapes() -> None:
    """Marks live real tensors' draws as lost, since the ranks cannot redraw the same sample."""
    tapes, thread.real = thread.real or {}, {}
    for event in history(last for memory, (_, last) in tapes.items() if not memory.expired()):
        if isinstance(event.action, OpOverload) and is_seeded(event.action):
            event.action = Lost("shares its random values with a real tensor")


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is a dense tensor with a storage of its own and sizes that are numbers."""
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    is_wrapper = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
    has_storage = is_dense and not is_wrapper and torch._C._has_storage(tensor)
    return has_storage and not tensor._has_symbolic_sizes_strides


def _operand(op: OpOverload, tensor: torch.Tensor) -> View | torch.Tensor | Lost:
    if tensor.is_meta or _tape_of(tensor):
        return view_of(tensor)
    # A model is moved to the meta device so that its memory is freed.
    is_moved = op is torch.ops.aten._to_copy.default and isinstance(tensor, torch.nn.Parameter)
    if is_moved and thread.real is None:
        return Lost("is lost, since it was moved to the meta device")
    return _copies.of(tensor)


def _tape_of(tensor: torch.Tensor) -> tuple[Storage, Event] | None:
    memory = tensor.untyped_storage()
    if tensor.is_meta:
        return vars(memory).get(_ATTRIBUTE)
    # A storage that cannot be resized may be written through an array, which runs no op.
    return thread.real.get(StorageWeakRef(memory)) if thread.real and memory.resizable() else None


def _set_tape(tensor: torch.Tensor, tape: tuple[Storage, Event] | None) -> None:
    memory = tensor.untyped_storage()
    if tensor.is_meta:
        vars(memory)[_ATTRIBUTE] = tape
    elif thread.real is not None and tape:
        thread.real[StorageWeakRef(memory)] = tape
    elif thread.real:
        thread.real.pop(StorageWeakRef(memory), None)

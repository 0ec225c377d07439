"""Replays the events that led to some meta tensors, on fresh *twins* that a recorder watches."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from distopt.torch.meta.contents import Unknown, failure
from distopt.torch.meta.recorder import Recorder, Saved
from distopt.torch.tape import events, schemas
from distopt.torch.tape.events import Event, Lost, Storage, View

_OLDER = Unknown("began before `import distopt`, which records it")


def replay(tensors: Iterable[torch.Tensor], recorder: Recorder) -> dict[torch.Tensor, torch.Tensor]:
    """Returns each tensor's twin."""
    views = {tensor: events.view_of(tensor) for tensor in tensors}
    twins = _Twins(recorder)
    with recorder.recording():
        for event in events.history(view.event for view in views.values() if view.event):
            twins.run(event)
        return {tensor: twins[view] for tensor, view in views.items()}


class _Twins:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._storages: dict[Storage, torch.Tensor] = {}

    def __getitem__(self, view: View) -> torch.Tensor:
        if view.storage not in self._storages:
            self._recorder[self._allocate(view.storage)] = _OLDER
        return self._storages[view.storage].as_strided(view.shape, view.strides, view.offset)

    def run(self, event: Event) -> None:
        match event.action:
            case Saved() as saved:
                self._recorder.restore(self._allocate(event.outputs[0]), saved)
            case Lost(reason):
                self._lose(event, Unknown(reason))
            case OpOverload() as op:
                try:
                    self._run_op(op, event)
                except Exception as cause:
                    # An op may fail on values though it passed on shapes, as with a wrong index.
                    self._lose(event, failure(op.overloadpacket.__name__, cause))

    def _run_op(self, op: OpOverload, event: Event) -> None:
        if lost := [leaf for leaf in tree_leaves(event.arguments) if isinstance(leaf, Lost)]:
            self._lose(event, Unknown(lost[0].reason))
            return
        args, kwargs = tree_map_only(View, self.__getitem__, event.arguments)
        is_placed = any(parameter.name == "device" for parameter in op._schema.arguments)
        device: dict[str, Any] = {"device": torch.device("meta")} if is_placed else {}
        with _default_dtype(event.default_dtype), self._recorder.drawing(event.sample):
            results = schemas.tensors_in(op(*args, **kwargs | device))
        for view, result in zip(event.results, results, strict=True):
            if view is not None:
                self._adopt(view, result)

    def _adopt(self, view: View, result: torch.Tensor) -> None:
        """Stores an op's result, which is a real tensor if the recorder has computed its values."""
        is_alike = result.stride() == view.strides and result.dtype == view.storage.dtype
        if result.device.type == "meta" and is_alike and result.numel() == view.storage.size:
            self._storages[view.storage] = result.as_strided((view.storage.size,), (1,))
        else:
            self._allocate(view.storage)
            self[view].copy_(result)

    def _lose(self, event: Event, problem: Unknown) -> None:
        for storage in event.outputs:
            self._recorder[self._allocate(storage)] = problem

    def _allocate(self, storage: Storage) -> torch.Tensor:
        self._storages[storage] = torch.empty(storage.size, dtype=storage.dtype, device="meta")
        return self._storages[storage]


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Sets the default dtype, on which an op's result may depend, as when integers are divided."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)

"""Tensors whose shards live on the ranks, and cross to frameworks through DLPack."""

import json
from ctypes import byref, c_void_p
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from distopt.runtime.dlpack import CPU, Device, capsule_of
from distopt.runtime.handle import Handle, Turns
from distopt.runtime.native import LendOptions, load_library


class Buffer(Handle):
    """A sharded tensor. `from_dlpack(buffer)` copies the global tensor to the host."""

    owner = "buffer"

    def __init__(self, turns: Turns, handle: c_void_p) -> None:
        super().__init__(turns, handle, load_library().distoptBufferDestroy)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._description["shape"])

    @property
    def dtype(self) -> str:
        """The element type, as safetensors names it."""
        return str(self._description["dtype"])

    def shards(self, *, trusted: bool = False) -> list["Shard"]:
        """Returns this process's shards, which `from_dlpack` views with no copy.

        A view keeps its values for as long as it lives. It is for reading: after a write to it,
        the buffer's next use raises. `trusted` spares the checksums that find such a write.
        """
        return [
            Shard(
                self,
                each["rank"],
                [[range(*run) for run in dim] for dim in each["ranges"]],
                (each["device"][0], each["device"][1]),
                trusted,
            )
            for each in self._description["shards"]
        ]

    def __dlpack_device__(self) -> Device:
        return CPU

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Device | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy is False or dl_device not in (None, CPU):
            raise BufferError("a global tensor is a copy on the host; export a shard instead")
        return capsule_of(self._create(self._library.distoptBufferGather))

    @cached_property
    def _description(self) -> dict[str, Any]:
        return dict(json.loads(self._query(self._library.distoptBufferDescribe)))


@dataclass(frozen=True)
class Shard:
    """One rank's part of a buffer."""

    buffer: Buffer
    rank: int
    # For each dim, the global indices that the shard holds, one run after another.
    ranges: list[list[range]]
    device: Device
    trusted: bool

    def __dlpack_device__(self) -> Device:
        return self.device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Device | None = None,
        copy: bool | None = None,
    ) -> object:
        """A step has ended before its buffers can be lent, so `stream` has nothing to wait for."""
        target = dl_device or self.device
        copies = bool(copy) or target != self.device
        if copies and (copy is False or target != CPU):
            raise BufferError("a shard is lent where it lies, or else copied to the host")
        options = LendOptions(is_trusted=self.trusted, copies_to_host=copies)
        lend = load_library().distoptBufferLend
        return capsule_of(self.buffer._create(lend, self.rank, byref(options)))

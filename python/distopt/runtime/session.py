"""A training run: a program, and a buffer for each of its tensors by name."""

import json
import os
from ctypes import byref, c_char_p, c_int, c_void_p
from typing import Any, Literal, Self

from distopt.runtime import dlpack
from distopt.runtime.buffer import Buffer
from distopt.runtime.client import Bundle, Launch
from distopt.runtime.handle import Handle, Turns
from distopt.runtime.job import Job
from distopt.runtime.native import (
    LoadOptions,
    SaveOptions,
    check,
    encode,
    encode_path,
    load_library,
    meet,
)

Role = Literal["trains", "evaluates", "replaces"]


class BackgroundSave(Handle):
    """A save that threads of the library write. It may outlive its session."""

    owner = "save"

    def wait(self, *, alone: bool = False) -> None:
        """Raises if the save has failed. Unless it waits `alone`, all processes call it."""
        self._call(self._library.distoptSaveWait, alone)


class Session(Handle):
    """Calls take turns with those on the other sessions of its client."""

    owner = "trainer"

    def __init__(
        self,
        bundle: Bundle,
        launch: Launch,
        job: Job,
        other: Self | None = None,
        role: Role = "trains",
    ) -> None:
        """Given an `other` session, it shares that one's client.

        It trains or evaluates the other's weights and state. One that replaces the other has
        tensors of its own, and a client of its own too if it needs another number of ranks.
        """
        library, handle = load_library(), c_void_p()
        if other and (role != "replaces" or other.ranks == bundle.ranks):
            turns = other._turns
            other._start_another(bundle.handle, role, handle)
        else:
            turns = Turns(job)
            where = (encode(launch.backend), job.handle, byref(launch.options()))
            check(library, library.distoptSessionStart(bundle.handle, *where, byref(handle)))
        super().__init__(turns, handle, library.distoptSessionDestroy)
        self.ranks: int = bundle.ranks
        self._job = job
        rank = library.distoptSessionRank(handle)
        self.rank: int | None = None if rank < 0 else rank

    def _start_another(self, bundle: c_void_p, role: Role, started: c_void_p) -> None:
        library = self._library
        with self._using() as handle:
            if role != "replaces":
                start = library.distoptSessionStartBeside
                check(library, start(bundle, handle, role == "evaluates", byref(started)))
                return
            client = self._create(library.distoptSessionGetClient)
            try:
                check(library, library.distoptSessionStartOn(bundle, client, byref(started)))
            finally:
                library.distoptClientDestroy(client)

    def tensors(self) -> list[dict[str, Any]]:
        return list(json.loads(self._query(self._library.distoptSessionTensors)))

    def create_report(self) -> c_void_p:
        return self._create(self._library.distoptSessionCreateReport)

    def timeline(self) -> str:
        return self._query(self._library.distoptSessionTimeline).decode()

    def start_trace(self) -> None:
        self._call(self._library.distoptSessionStartTrace)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        self._call(self._library.distoptSessionSaveTrace, encode_path(path))

    def save(
        self, folder: str | os.PathLike[str], overwrite: bool, attachment: bytes, export: str | None
    ) -> None:
        options = _save_options(overwrite, attachment, export)
        self._call(self._library.distoptSessionSaveWith, encode_path(folder), byref(options))

    def start_save(
        self, folder: str | os.PathLike[str], overwrite: bool, attachment: bytes, export: str | None
    ) -> BackgroundSave:
        library, options = self._library, _save_options(overwrite, attachment, export)
        handle = self._create(library.distoptSessionStartSave, encode_path(folder), byref(options))
        return BackgroundSave(self._turns, handle, library.distoptSaveDestroy)

    def load(self, folder: str | os.PathLike[str], weights_only: bool) -> None:
        # As in PyTorch, the optimizer's groups decide which weights have moments.
        options = LoadOptions(weights_only=bool(weights_only), drops_frozen_moments=True)
        self._call(self._library.distoptSessionLoadWith, encode_path(folder), byref(options))

    def steps(self) -> int:
        with self._using() as handle:
            return int(self._library.distoptSessionSteps(handle))

    def progress(self) -> dict[str, Any]:
        return dict(json.loads(self._query(self._library.distoptSessionProgress)))

    def set_progress(self, progress: dict[str, Any]) -> None:
        self._call(self._library.distoptSessionSetProgress, encode(json.dumps(progress)))

    def write(self, name: str, values: object, first_row: int = -1) -> None:
        """Takes a buffer, or any DLPack producer's global tensor or rows from `first_row` on."""
        if isinstance(values, Buffer) and first_row < 0:
            with values._using() as buffer:
                self._call(self._library.distoptSessionSetBuffer, encode(name), buffer)
            return
        with dlpack.borrow(values) as tensor:
            self._call(self._library.distoptSessionImport, encode(name), tensor, first_row)

    def shard_to_write(self, name: str) -> list[list[range]]:
        """Returns, for each dim, the runs of indices that this process gives to `write_shard`."""
        text = c_char_p()
        with self._using():
            self._call(self._library.distoptSessionShardToWrite, encode(name), byref(text))
            return [[range(*run) for run in dim] for dim in json.loads(text.value or b"")]

    def write_shard(self, name: str, address: int, size: int) -> None:
        self._call(self._library.distoptSessionWriteShard, encode(name), address, size)

    def buffer(self, name: str) -> Buffer:
        """Returns the tensor's present value. While that is open, a step copies what it writes."""
        handle = self._create(self._library.distoptSessionGetBuffer, encode(name))
        return Buffer(self._turns, handle)

    def read(self, name: str, address: int, size: int) -> None:
        """Copies the global tensor to memory of the caller's."""
        self._call(self._library.distoptSessionRead, encode(name), address, size)

    def read_alone(self, name: str, address: int, size: int) -> bool:
        """Returns whether this process has the global tensor, and so has read it."""
        is_read, read = c_int(), self._library.distoptSessionReadAlone
        self._call(read, encode(name), address, size, byref(is_read))
        return bool(is_read.value)

    def meet(self, call: str, data: bytes) -> list[bytes]:
        """Gives each process's `data`, or fails after the timeout."""
        with self._using() as handle:
            return meet(self._library.distoptSessionMeet, handle, call, data, self._job.size)

    def step(self) -> None:
        self._call(self._library.distoptSessionStep)


def _save_options(overwrite: bool, attachment: bytes, export: str | None) -> SaveOptions:
    return SaveOptions(
        overwrite=bool(overwrite),
        attachment=attachment,
        attachment_bytes=len(attachment),
        export_json=None if export is None else encode(export),
    )

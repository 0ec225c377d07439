"""A compiled program with its ranks."""

import contextlib
import json
import os
import threading
import weakref
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_void_p
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from distopt.runtime.errors import Error
from distopt.runtime.job import Job
from distopt.runtime.native import (
    CompileOptions,
    LoadOptions,
    Options,
    SaveOptions,
    check,
    encode,
    encode_path,
    load_library,
    meet,
)


class Sources(NamedTuple):
    """IR and a plan's JSON, each with its name for messages."""

    program: str
    program_name: str
    plan: str | None
    plan_name: str


@dataclass(frozen=True)
class Launch:
    """Where and how programs run."""

    backend: str
    arch: str
    timeout: float
    cuda_graph: bool

    def __post_init__(self) -> None:
        if isinstance(self.timeout, bool) or not isinstance(self.timeout, int | float):
            raise Error(f"timeout must be a number of seconds, not {self.timeout!r}")
        for name in ("backend", "arch"):
            if not isinstance(value := getattr(self, name), str):
                raise Error(f"{name} must be a text, not {value!r}")


class Session:
    """Calls release the GIL, and take turns with those on the sessions beside this one."""

    # What messages call it.
    owner = "trainer"

    def __init__(
        self,
        sources: Sources,
        launch: Launch,
        job: Job,
        lender: Self | None = None,
        evaluates: bool = False,
    ) -> None:
        """With a `lender`, it works on that one's weights and state."""
        self._library = library = load_library()
        self._handle = c_void_p()
        self._lock: threading.RLock = lender._lock if lender else threading.RLock()
        self._job, self._process_id = job, os.getpid()
        bundle = self._compile(sources, launch)
        try:
            if lender:
                with lender._using():
                    start = library.distoptSessionStartBeside
                    check(library, start(bundle, lender._handle, evaluates, byref(self._handle)))
            else:
                options = Options(launch.timeout, True, bool(launch.cuda_graph))
                where = (encode(launch.backend), self._job.handle, byref(options))
                check(library, library.distoptSessionStart(bundle, *where, byref(self._handle)))
        finally:
            library.distoptBundleDestroy(bundle)
        self._destroy = weakref.finalize(self, library.distoptSessionDestroy, self._handle)
        rank = library.distoptSessionRank(self._handle)
        self.rank: int | None = None if rank < 0 else rank

    def _compile(self, sources: Sources, launch: Launch) -> c_void_p:
        options = CompileOptions(
            target=encode(launch.backend),
            arch=encode(launch.arch),
            shows_progress=self._job.process == 0,
            watches_signals=True,
        )
        texts = (None if text is None else encode(text) for text in sources)
        bundle = c_void_p()
        check(self._library, self._library.distoptCompile(*texts, byref(options), byref(bundle)))
        return bundle

    @property
    def is_open(self) -> bool:
        return self._destroy.alive

    def close(self) -> None:
        if os.getpid() == self._process_id:
            with self._lock:
                self._destroy()

    def tensors(self) -> list[dict[str, Any]]:
        return list(json.loads(self._query(self._library.distoptSessionTensors)))

    def create_report(self) -> c_void_p:
        handle = c_void_p()
        self._call(self._library.distoptSessionCreateReport, byref(handle))
        return handle

    def timeline(self) -> str:
        return self._query(self._library.distoptSessionTimeline).decode()

    def start_trace(self) -> None:
        self._call(self._library.distoptSessionStartTrace)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        self._call(self._library.distoptSessionSaveTrace, encode_path(path))

    def save(
        self, folder: str | os.PathLike[str], overwrite: bool, attachment: bytes, export: str | None
    ) -> None:
        described = None if export is None else encode(export)
        options = SaveOptions(bool(overwrite), attachment, len(attachment), described)
        self._call(self._library.distoptSessionSaveWith, encode_path(folder), byref(options))

    def load(self, folder: str | os.PathLike[str], weights_only: bool) -> None:
        # As in PyTorch, the optimizer's groups decide which weights have moments.
        options = LoadOptions(weights_only=bool(weights_only), drops_frozen_moments=True)
        self._call(self._library.distoptSessionLoadWith, encode_path(folder), byref(options))

    def steps(self) -> int:
        with self._using():
            return int(self._library.distoptSessionSteps(self._handle))

    def progress(self) -> dict[str, Any]:
        return dict(json.loads(self._query(self._library.distoptSessionProgress)))

    def set_progress(self, progress: dict[str, Any]) -> None:
        self._call(self._library.distoptSessionSetProgress, encode(json.dumps(progress)))

    def write_rows(self, name: str, rows: range, address: int, size: int) -> None:
        write = self._library.distoptSessionWriteRows
        self._call(write, encode(name), rows.start, len(rows), address, size)

    def write(self, name: str, address: int, size: int) -> None:
        self._call(self._library.distoptSessionWrite, encode(name), address, size)

    def read(self, name: str, address: int, size: int) -> None:
        self._call(self._library.distoptSessionRead, encode(name), address, size)

    def read_alone(self, name: str, address: int, size: int) -> bool:
        """Returns whether this process has the whole tensor, and so has read it."""
        is_read, read = c_int(), self._library.distoptSessionReadAlone
        self._call(read, encode(name), address, size, byref(is_read))
        return bool(is_read.value)

    def meet(self, call: str, data: bytes) -> list[bytes]:
        """Gives each process's `data`, or fails after the timeout."""
        with self._using():
            return meet(self._library.distoptSessionMeet, self._handle, call, data, self._job.size)

    def step(self) -> None:
        self._call(self._library.distoptSessionStep)

    def _query(self, function: Any) -> bytes:
        text = c_char_p()
        # The text lives only until the next call.
        with self._using():
            self._call(function, byref(text))
            return text.value or b""

    def _call(self, function: Any, *arguments: object) -> None:
        with self._using():
            check(self._library, function(self._handle, *arguments))

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        # In a forked child, the lock may be held by a thread that is not there.
        if os.getpid() != self._process_id:
            raise Error(f"the {self.owner} belongs to the process from which this one was forked")
        with self._lock:
            if not self._destroy.alive:
                raise Error(f"the {self.owner} is closed")
            yield

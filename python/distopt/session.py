"""A compiled program with its ranks."""

import json
import os
import threading
import weakref
from ctypes import byref, c_char_p, c_int, c_void_p
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from distopt.errors import Error
from distopt.job import Job
from distopt.native import CompileOptions, Options, check, encode, encode_path, load_library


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
        self, sources: Sources, launch: Launch, lender: Self | None = None, evaluates: bool = False
    ) -> None:
        """With a `lender`, it works on that one's weights and state."""
        self._library = library = load_library()
        self._handle = c_void_p()
        self._lock: threading.RLock = lender._lock if lender else threading.RLock()
        self._job: Job = lender._job if lender else Job.of(launch.backend)
        bundle = self._compile(sources, launch)
        try:
            if lender:
                with self._lock:
                    lender._require_open()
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

    def close(self) -> None:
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

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._call(self._library.distoptSessionSave, encode_path(folder))

    def load(self, folder: str | os.PathLike[str], weights_only: bool) -> None:
        self._call(self._library.distoptSessionLoad, encode_path(folder), weights_only)

    def steps(self) -> int:
        with self._lock:
            self._require_open()
            return int(self._library.distoptSessionSteps(self._handle))

    def write_rows(self, name: str, rows: range, address: int, size: int) -> None:
        write = self._library.distoptSessionWriteRows
        self._call(write, encode(name), rows.start, len(rows), address, size)

    def write(self, name: str, address: int, size: int) -> None:
        self._call(self._library.distoptSessionWrite, encode(name), address, size)

    def read(self, name: str, address: int, size: int) -> None:
        self._call(self._library.distoptSessionRead, encode(name), address, size)

    def is_equal_on_all(self, address: int, size: int) -> bool:
        are_equal = c_int()
        self._call(self._library.distoptSessionCompare, address, size, byref(are_equal))
        return bool(are_equal.value)

    def step(self) -> None:
        self._call(self._library.distoptSessionStep)

    def _query(self, function: Any) -> bytes:
        text = c_char_p()
        # The text lives only until the next call.
        with self._lock:
            self._call(function, byref(text))
            return text.value or b""

    def _call(self, function: Any, *arguments: object) -> None:
        with self._lock:
            self._require_open()
            check(self._library, function(self._handle, *arguments))

    def _require_open(self) -> None:
        if not self._destroy.alive:
            raise Error(f"the {self.owner} is closed")

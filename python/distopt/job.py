"""The processes that run a program together."""

import functools
import os
import weakref
from ctypes import byref, c_int, c_void_p
from typing import Any

from distopt import native


class Job:
    def __init__(self, create: Any, argument: object) -> None:
        library = native.load_library()
        self.handle = c_void_p()
        native.check(library, create(argument, byref(self.handle)))
        weakref.finalize(self, library.distoptJobDestroy, self.handle)
        # The library may call back into it.
        self._argument = argument
        self.process: int = library.distoptJobProcess(self.handle)
        self.size: int = library.distoptJobSize(self.handle)
        # The number of its processes on this machine.
        self.local_size: int = library.distoptJobLocalSize(self.handle)

    def meet(self, call: str, data: bytes) -> list[bytes]:
        """Gives each process's `data`. It waits with no limit."""
        return native.meet(native.load_library().distoptJobMeet, self.handle, call, data, self.size)

    def summon(self) -> None:
        """Asks the other processes to come to this one's next meeting."""
        library = native.load_library()
        native.check(library, library.distoptJobSummon(self.handle))

    def is_summoned(self) -> bool:
        library, answer = native.load_library(), c_int()
        native.check(library, library.distoptJobIsSummoned(self.handle, byref(answer)))
        return bool(answer.value)

    @staticmethod
    def of(backend: str) -> "Job":
        """torchrun's processes under torchrun, and otherwise the back end's own."""
        if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
            return _over_gloo()
        return Job(native.load_library().distoptJobOfBackend, native.encode(backend))


@functools.cache
def _over_gloo() -> Job:
    from distopt.communicator import callbacks_of
    from distopt.gloo import Gloo

    return Job(native.load_library().distoptJobOverCommunicator, byref(callbacks_of(Gloo())))

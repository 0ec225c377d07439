"""The processes that run a program together."""

import weakref
from ctypes import byref, c_int, c_void_p
from typing import Any, Self

from distopt.runtime import native
from distopt.runtime.communicator import Communicator, callbacks_of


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

    @classmethod
    def of_backend(cls, backend: str) -> Self:
        """Returns the processes that the back end finds by itself, such as MPI's."""
        return cls(native.load_library().distoptJobOfBackend, native.encode(backend))

    @classmethod
    def over(cls, communicator: Communicator) -> Self:
        """Returns the processes that `communicator` connects."""
        callbacks = byref(callbacks_of(communicator))
        return cls(native.load_library().distoptJobOverCommunicator, callbacks)

"""The library's objects that live on a client, and the turns that threads take on them."""

import contextlib
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_void_p
from typing import Any, Self

from distopt.runtime.errors import Error
from distopt.runtime.native import check, load_library


class Turns:
    """Lets one thread at a time use a client and all that is on it."""

    def __init__(self, kept: object) -> None:
        """`kept` is what the library may call back into, such as the job."""
        self._kept = kept
        self._lock = threading.RLock()
        self._process_id = os.getpid()
        self._dropped: deque[tuple[Callable[[c_void_p], None], c_void_p]] = deque()

    @property
    def is_forked(self) -> bool:
        """In a forked child, the lock may be held by a thread that is not there."""
        return os.getpid() != self._process_id

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        finally:
            self._destroy_dropped()

    def drop(self, destroy: Callable[[c_void_p], None], handle: c_void_p) -> None:
        """Destroys a handle now, or else when the present turn ends.

        The garbage collector calls this on any thread, even on a rank's within a step, so it
        cannot wait.
        """
        self._dropped.append((destroy, handle))
        self._destroy_dropped()

    def _destroy_dropped(self) -> None:
        while self._dropped and not self.is_forked and self._lock.acquire(blocking=False):
            try:
                if self._dropped:
                    destroy, handle = self._dropped.popleft()
                    destroy(handle)
            finally:
                self._lock.release()


class Handle:
    """Owns one of those objects. Its calls release the GIL."""

    # What messages call the object.
    owner = "handle"

    def __init__(self, turns: Turns, handle: c_void_p, destroy: Callable[[c_void_p], None]) -> None:
        self._library = load_library()
        self._turns, self._handle = turns, handle
        self._destroy = weakref.finalize(self, turns.drop, destroy, handle)

    @property
    def is_open(self) -> bool:
        return self._destroy.alive

    def close(self) -> None:
        if not self._turns.is_forked:
            with self._turns.take():
                self._destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, function: Any, *arguments: object) -> None:
        with self._using():
            check(self._library, function(self._handle, *arguments))

    def _create(self, function: Any, *arguments: object) -> c_void_p:
        """Calls a function whose last parameter gets a new handle."""
        created = c_void_p()
        self._call(function, *arguments, byref(created))
        return created

    def _query(self, function: Any) -> bytes:
        text = c_char_p()
        # The text lives only until the next call.
        with self._using():
            self._call(function, byref(text))
            return text.value or b""

    @contextlib.contextmanager
    def _using(self) -> Iterator[c_void_p]:
        if self._turns.is_forked:
            raise Error(f"the {self.owner} belongs to the process from which this one was forked")
        with self._turns.take():
            if not self._destroy.alive:
                raise Error(f"the {self.owner} is closed")
            yield self._handle

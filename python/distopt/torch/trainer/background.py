"""Keeps each save that runs in the background until a call has waited for it.

A save is kept here and not by its trainer, so its failure is reported even if the trainer is gone.
"""

import atexit
import ctypes
import os
import sys

from distopt.runtime.errors import Error
from distopt.runtime.session import BackgroundSave
from distopt.torch.ranks.locking import exclusively
from distopt.torch.ranks.processes import Processes

_WAITING, _WAITING_TO_CLOSE = "waiting for a save", "closing the trainer after its save"

_pending: dict[Processes, BackgroundSave] = {}
os.register_at_fork(after_in_child=_pending.clear)


def add(processes: Processes, save: BackgroundSave) -> None:
    _pending[processes] = save
    # Handlers run in reverse order, so this one now runs before any session is destroyed.
    atexit.unregister(_wait_at_exit)
    atexit.register(_wait_at_exit)


def wait_for_own(processes: Processes) -> None:
    if processes in _pending:
        # Another process may first need this one's help to read a tensor.
        processes.agree(_WAITING)
        _finish(processes, alone=False)


def wait_for_all(processes: Processes) -> None:
    """Waits for the saves of all trainers of the same processes, which may share a folder."""
    for each in [each for each in _pending if each.job.size == processes.job.size]:
        wait_for_own(each)


def wait_to_close(processes: Processes) -> None:
    """As for the closing itself, the other processes may come late, or exit instead."""
    if processes in _pending:
        _finish(processes, alone=not processes.wait(_WAITING_TO_CLOSE))


def _finish(processes: Processes, *, alone: bool) -> None:
    with _pending.pop(processes) as save:
        save.wait(alone=alone)


def _wait_at_exit() -> None:
    """A process may exit alone, as after an exception, so it does not meet the others."""
    with exclusively():
        for processes in list(_pending):
            try:
                _finish(processes, alone=True)
            except Error as failure:
                print(f"distopt: {failure}", file=sys.stderr, flush=True)
                # Python ignores a handler's exception. C's handlers run after all of Python's, so
                # one of those sets the exit status, and Python's other handlers still run.
                libc = ctypes.CDLL(None)
                libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)

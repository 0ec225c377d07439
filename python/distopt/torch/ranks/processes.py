"""How the processes of a job keep in step, and help one that reads a sharded tensor alone.

Each call of a trainer begins with a meeting. A process that needs a tensor asks for it there, and
the others gather it with that process before they go on with their own call. Those that are not in
a call are summoned, and a thread of theirs attends. So

    if trainer.rank == 0:
        model.save_pretrained(folder)
    barrier()

works, and so does the same at the end of a script.
"""

import atexit
import contextlib
import ctypes
import functools
import itertools
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from distopt.runtime.errors import Error
from distopt.runtime.job import Job
from distopt.torch.ranks.locking import exclusively
from distopt.torch.ranks.tensors import Tensors

_READING = "reading a tensor of the model or the optimizer"
_EXITING = "exiting"
_MEETING = "waiting for the other processes to call the trainer"
# MPI counts bytes in an `int`.
_LARGEST_MESSAGE = 2**28
# The seconds between two looks for a summons.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.25

_numbers = itertools.count()
# Processes make their trainers in the same order, so a number names the same one in all.
_open: weakref.WeakValueDictionary[int, "Processes"] = weakref.WeakValueDictionary()


class Processes:
    """One trainer's view of its job. With a single process, nothing is ever sent."""

    def __init__(self, job: Job) -> None:
        self.job = job
        # The program that holds the weights, once there is one.
        self.home: Tensors | None = None
        self._number = next(_numbers)
        if job.size > 1:
            _open[self._number] = self

    def adopt(self, home: Tensors) -> None:
        self.home = home
        if self.job.size > 1:
            _attendant()

    def agree(self, call: str, work: Callable[[], Any] = lambda: None) -> list[Any]:
        """Gives what `work` returns in each process. An error in one is raised in all."""
        if self.job.size == 1:
            return [work()]
        try:
            outcome = {"result": work()}
        except Error as error:
            self._meet(call, {"error": str(error)})
            raise
        outcomes = self._meet(call, outcome)
        for process, each in enumerate(outcomes):
            if "error" in each:
                raise Error(f"{each['error']}\nnote: on rank {process}")
        return [each["result"] for each in outcomes]

    def wait(self, call: str) -> bool:
        """Waits with no timeout until all processes close the trainer or exit.

        Any other call of theirs fails meanwhile. Returns whether all make this very call.
        """
        while self.job.size > 1:
            calls = {each for each, _ in self._attend_to_reads(call, None, is_patient=True)}
            if calls == {call} or (call != _EXITING and calls == {call, _EXITING}):
                return calls == {call}
        return True

    def read(self, name: str) -> torch.Tensor:
        """Reads a tensor of the home program. One process may call this alone."""
        assert self.home
        if self.job.size == 1:
            return self.home[name]
        if (tensor := self.home.read_alone(name)) is not None:
            return tensor
        self.job.summon()
        wishes = self._exchange(_READING, [self._number, name], is_patient=False)
        return _serve(wishes)[self._number, name]

    def broadcast(self, tensor: torch.Tensor, source: int) -> None:
        """Overwrites a dense tensor on the CPU with that of the process `source`."""
        for offset in range(0, tensor.nbytes, _LARGEST_MESSAGE):
            address, size = (
                tensor.data_ptr() + offset,
                min(_LARGEST_MESSAGE, tensor.nbytes - offset),
            )
            own = ctypes.string_at(address, size) if self.job.process == source else b""
            assert self.home
            ctypes.memmove(address, self.home.session.meet("sharing a tensor", own)[source], size)

    def attend(self) -> bool:
        """Goes to a meeting that this process has been summoned to. Returns whether it was."""
        if is_summoned := self.job.is_summoned():
            _serve(self._exchange("outside the trainer", None, is_patient=False))
        return is_summoned

    def close(self) -> None:
        self.home = None
        _open.pop(self._number, None)

    def _attend_to_reads(self, call: str, value: Any, *, is_patient: bool) -> list[Any]:
        """Meets until no process asks for a tensor, and gives each one's call and value."""
        while _serve(wishes := self._exchange(call, value, is_patient=is_patient)):
            pass
        return wishes

    def _meet(self, call: str, value: Any) -> list[Any]:
        wishes = self._attend_to_reads(call, value, is_patient=False)
        calls = [each for each, _ in wishes]
        if set(calls) != {call}:
            notes = "".join(f"\nnote: rank {rank}: {each}" for rank, each in enumerate(calls))
            raise Error(
                f"every rank must make the same calls in the same order, but they differ{notes}"
            )
        return [each for _, each in wishes]

    def _exchange(self, call: str, value: Any, *, is_patient: bool) -> list[Any]:
        place = self.job if is_patient or self.home is None else self.home.session
        return list(map(json.loads, place.meet(_MEETING, json.dumps([call, value]).encode())))


def _serve(wishes: list[Any]) -> dict[tuple[int, str], torch.Tensor]:
    """Gathers the tensors that any process has asked for."""
    tensors = {}
    for number, name in sorted({tuple(wish) for call, wish in wishes if call == _READING}):
        home = _open[number].home
        assert home
        tensors[number, name] = home[name]
    return tensors


def _any_open() -> Processes | None:
    """All trainers of a process have one job, so any can speak for it."""
    return next((each for each in _open.values() if each.home), None)


class _Attendant:
    """Answers summonses until the process exits, and then waits for the other processes."""

    def __init__(self) -> None:
        self._process_id, self._is_exiting = os.getpid(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="distopt-attendant", daemon=True)
        self._thread.start()
        # Being registered after the first session has started, this runs before the sessions end.
        atexit.register(self._exit)

    def _run(self) -> None:
        """A process that reads one tensor is likely to read more, so the pauses start short."""
        pause = _LONGEST_PAUSE
        while not self._is_exiting.wait(pause):
            with exclusively(), contextlib.suppress(Error):
                has_served = (processes := _any_open()) and processes.attend()
                pause = _SHORTEST_PAUSE if has_served else min(2 * pause, _LONGEST_PAUSE)

    def _exit(self) -> None:
        """A process that ends with an exception does not wait, so the launcher ends the job."""
        if os.getpid() == self._process_id:
            self._is_exiting.set()
            self._thread.join()
            with exclusively(), contextlib.suppress(Error):
                if (processes := _any_open()) and not hasattr(sys, "last_value"):
                    processes.wait(_EXITING)


_attendant = functools.cache(_Attendant)

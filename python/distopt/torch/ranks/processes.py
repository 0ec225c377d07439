"""Keeps the processes of a job in lockstep, and lets one process read a sharded tensor alone.

Each call of a trainer begins with a *meeting*: an all-gather of what each process is calling. A
process that needs a sharded tensor asks for it in a meeting, and all processes gather the tensor
before they go on with their own calls. A process that is in no call is *summoned*, and its
background thread joins the meeting. So

    if trainer.rank == 0:
        model.save_pretrained(folder)
    barrier()

works, and so does the same `if` at the end of a script.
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
# The background thread polls for a summons at intervals between these, in seconds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.25

_numbers = itertools.count()
# All processes make their trainers in the same order, so a number identifies a trainer.
_open: weakref.WeakValueDictionary[int, "Processes"] = weakref.WeakValueDictionary()


class Processes:
    """One trainer's view of its job. With a single process, nothing is ever sent."""

    def __init__(self, job: Job) -> None:
        self.job = job
        # The *home* is the program that holds the weights. It is None until the first compilation.
        self.home: Tensors | None = None
        self._number = next(_numbers)
        if job.size > 1:
            _open[self._number] = self

    def adopt(self, home: Tensors) -> None:
        self.home = home
        if self.job.size > 1:
            _read_server()

    def agree(self, call: str, work: Callable[[], Any] = lambda: None) -> list[Any]:
        """Runs `work`, and returns every process's result.

        An error in any process is raised in all.
        """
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
        """Waits with no timeout until every process closes the trainer or exits.

        Any other call in another process fails meanwhile. Returns whether all processes make
        `call`.
        """
        while self.job.size > 1:
            calls = {each for each, _ in self._exchange_and_serve(call, None, waits_forever=True)}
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
        requests = self._exchange(_READING, [self._number, name], waits_forever=False)
        return _serve(requests)[self._number, name]

    def broadcast(self, tensor: torch.Tensor, source: int) -> None:
        """Overwrites a dense CPU tensor with the values that the process `source` has."""
        for offset in range(0, tensor.nbytes, _LARGEST_MESSAGE):
            address, size = (
                tensor.data_ptr() + offset,
                min(_LARGEST_MESSAGE, tensor.nbytes - offset),
            )
            own = ctypes.string_at(address, size) if self.job.process == source else b""
            assert self.home
            ctypes.memmove(address, self.home.session.meet("sharing a tensor", own)[source], size)

    def serve_if_summoned(self) -> bool:
        """Joins a meeting if this process has been summoned, and returns whether it was."""
        if is_summoned := self.job.is_summoned():
            _serve(self._exchange("outside the trainer", None, waits_forever=False))
        return is_summoned

    def close(self) -> None:
        self.home = None
        _open.pop(self._number, None)

    def _exchange_and_serve(self, call: str, value: Any, *, waits_forever: bool) -> list[Any]:
        """Meets until no process asks for a tensor. Returns each process's call and value."""
        while _serve(requests := self._exchange(call, value, waits_forever=waits_forever)):
            pass
        return requests

    def _meet(self, call: str, value: Any) -> list[Any]:
        requests = self._exchange_and_serve(call, value, waits_forever=False)
        calls = [each for each, _ in requests]
        if set(calls) != {call}:
            notes = "".join(f"\nnote: rank {rank}: {each}" for rank, each in enumerate(calls))
            raise Error(
                f"every rank must make the same calls in the same order, but they differ{notes}"
            )
        return [each for _, each in requests]

    def _exchange(self, call: str, value: Any, *, waits_forever: bool) -> list[Any]:
        place = self.job if waits_forever or self.home is None else self.home.session
        return list(map(json.loads, place.meet(_MEETING, json.dumps([call, value]).encode())))


def _serve(requests: list[Any]) -> dict[tuple[int, str], torch.Tensor]:
    """Gathers the tensors that any process has asked for."""
    tensors = {}
    for number, name in sorted({tuple(request) for call, request in requests if call == _READING}):
        home = _open[number].home
        assert home
        tensors[number, name] = home[name]
    return tensors


def _any_open() -> Processes | None:
    """Returns any open trainer's view. All trainers of a process share one job."""
    return next((each for each in _open.values() if each.home), None)


class _ReadServer:
    """A thread that answers summonses. At exit, it waits for the other processes."""

    def __init__(self) -> None:
        self._process_id, self._is_exiting = os.getpid(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="distopt-read-server", daemon=True)
        self._thread.start()
        # Handlers run in reverse order, so this handler runs before the sessions are destroyed.
        atexit.register(self._exit)

    def _run(self) -> None:
        """A process that reads one tensor is likely to read more, so the pauses start short."""
        pause = _LONGEST_PAUSE
        while not self._is_exiting.wait(pause):
            with exclusively(), contextlib.suppress(Error):
                has_served = (processes := _any_open()) and processes.serve_if_summoned()
                pause = _SHORTEST_PAUSE if has_served else min(2 * pause, _LONGEST_PAUSE)

    def _exit(self) -> None:
        """A process that ends with an exception does not wait, so the launcher ends the job."""
        if os.getpid() == self._process_id:
            self._is_exiting.set()
            self._thread.join()
            with exclusively(), contextlib.suppress(Error):
                if (processes := _any_open()) and not hasattr(sys, "last_value"):
                    processes.wait(_EXITING)


_read_server = functools.cache(_ReadServer)

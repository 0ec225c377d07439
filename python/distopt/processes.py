"""How the processes of a job keep in step, and help one that reads a sharded tensor alone.

Each call of a trainer begins with a meeting. A process that needs a tensor asks for it there, and
the others gather it with that process before they go on with their own call. So

    if trainer.rank == 0:
        model.save_pretrained(folder)

works: the others take part when they reach their next call, or their exit.
"""

import atexit
import contextlib
import ctypes
import itertools
import json
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from distopt.errors import Error
from distopt.job import Job
from distopt.locking import exclusively
from distopt.tensors import Tensors

_READING = "reading a tensor of the model or the optimizer"
_MEETING = "waiting for the other processes to call the trainer"
# MPI counts bytes in an `int`.
_LARGEST_MESSAGE = 2**28

_numbers = itertools.count()
# Processes make their trainers in the same order, so a number names the same one in all.
_open: weakref.WeakValueDictionary[int, "Processes"] = weakref.WeakValueDictionary()


class Processes:
    """One trainer's view of its job. With a single process, nothing is ever sent."""

    def __init__(self, job: Job) -> None:
        self.job = job
        # The program that holds the weights, once there is one.
        self.home: Tensors | None = None
        self._number, self._process_id = next(_numbers), os.getpid()
        if job.size > 1:
            _open[self._number] = self

    def adopt(self, home: Tensors) -> None:
        self.home = home
        if self.job.size > 1:
            # Being the last to be registered, this runs before the sessions end.
            atexit.unregister(_serve_until_all_exit)
            atexit.register(_serve_until_all_exit)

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

    def wait(self, call: str) -> None:
        """Meets with no timeout, for when one process may still have much to do alone."""
        if self.job.size > 1:
            self._meet(call, None, is_patient=True)

    def read(self, name: str) -> torch.Tensor:
        """Reads a tensor of the home program. One process may call this alone."""
        assert self.home
        if self.job.size == 1:
            return self.home[name]
        if (tensor := self.home.read_alone(name)) is not None:
            return tensor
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

    def close(self) -> None:
        self.home = None
        _open.pop(self._number, None)

    def _meet(self, call: str, value: Any, *, is_patient: bool = False) -> list[Any]:
        while True:
            wishes = self._exchange(call, value, is_patient=is_patient)
            if not _serve(wishes):
                break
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


def _serve_until_all_exit() -> None:
    """A process that ends with an exception leaves at once, so that the launcher ends the job."""
    trainers = [each for each in _open.values() if each._process_id == os.getpid()]
    if trainers and not hasattr(sys, "last_value"):
        with exclusively(), contextlib.suppress(Error):
            trainers[0].wait("exiting")

"""Lets the first process read boxes of the ranks' tensors, while the others serve it.

No process holds more than a box beside its own shards. For each box there are two meetings: the
first process names the box, and then the first holder of each shard sends its part of it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from distopt.runtime.dlpack import CPU
from distopt.runtime.errors import Error
from distopt.torch.ranks.boxes import Box, Ranges, overlaps, shape_of, within
from distopt.torch.ranks.processes import Processes
from distopt.torch.ranks.tensors import bytes_of

Reader = Callable[[str, Box], torch.Tensor]


def on_first_process(processes: Processes, call: str, work: Callable[[Reader], None]) -> None:
    """All processes call this, and the first runs `work`. Its `Error` is raised in all."""
    gatherer, failure = _Gatherer(processes, call), None

    def read(name: str, box: Box) -> torch.Tensor:
        processes.agree(call, lambda: [name, [(run.start, run.stop) for run in box]])
        return gatherer.gather(name, box)

    def report() -> None:
        if failure:
            raise failure

    try:
        if processes.job.process == 0:
            try:
                work(read)
            except Error as error:
                failure = error
        while request := processes.agree(call, report)[0]:
            gatherer.gather(request[0], tuple(range(*ends) for ends in request[1]))
    finally:
        gatherer.forget()


class _Gatherer:
    def __init__(self, processes: Processes, call: str) -> None:
        assert processes.home
        self._processes, self._home, self._call = processes, processes.home, call
        self.forget()

    def forget(self) -> None:
        """Gives the last tensor's memory back, since a step would otherwise have to copy it."""
        self._name: str | None = None
        # For each process, the shards that it is the first to hold; and the values of this one's.
        self._shards: list[list[Ranges]] = []
        self._values: list[torch.Tensor] = []

    def gather(self, name: str, box: Box) -> torch.Tensor:
        """Returns the box, whose values only the first process gets."""
        if name != self._name:
            self._borrow(name)
        job = self._processes.job
        gathered = torch.empty(shape_of(box), dtype=self._home.slots[name].dtype, device="cpu")
        sent = []
        for shard, values in zip(self._shards[job.process], self._values, strict=True):
            for place, part in overlaps(shard, box):
                if job.process == 0:
                    gathered[within(part, box)] = values[place]
                else:
                    sent.append(bytes_of(values[place]))
        if job.size > 1:
            received = self._home.session.meet(self._call, b"".join(sent))
            for process in range(1, job.size) if job.process == 0 else ():
                _scatter(bytearray(received[process]), self._shards[process], gathered, box)
        return gathered

    def _borrow(self, name: str) -> None:
        self.forget()
        agree, process = self._processes.agree, self._processes.job.process
        with self._home.session.buffer(name) as buffer:
            own = buffer.shards(trusted=True)
            ends = [[[[x.start, x.stop] for x in dim] for dim in shard.ranges] for shard in own]
            holders: dict[str, tuple[int, Any]] = {}
            for holder, shards in enumerate(agree(self._call, lambda: ends)):
                for shard in shards:
                    holders.setdefault(repr(shard), (holder, shard))
            self._shards = [[] for _ in range(self._processes.job.size)]
            for holder, shard in holders.values():
                self._shards[holder].append([[range(*run) for run in dim] for dim in shard])
            lent = [
                own[ends.index(shard)] for holder, shard in holders.values() if holder == process
            ]
            views = (from_dlpack(shard.__dlpack__(dl_device=CPU)) for shard in lent)
            agree(self._call, lambda: self._values.extend(views))
        self._name = name


def _scatter(data: bytearray, shards: list[Ranges], gathered: torch.Tensor, box: Box) -> None:
    offset = 0
    for _, part in (each for shard in shards for each in overlaps(shard, box)):
        target = gathered[within(part, box)]
        values = torch.frombuffer(data, dtype=target.dtype, count=target.numel(), offset=offset)
        target.copy_(values.view(target.shape))
        offset += target.nbytes

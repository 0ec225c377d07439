"""Connects the processes that torchrun has started, through PyTorch's gloo and its store."""

import contextlib
import ctypes
import datetime
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._distributed_c10d import PrefixStore, ProcessGroupGloo
from torch.distributed import DistError
from torch.distributed.rendezvous import rendezvous

from distopt.runtime.communicator import Collective, Message
from distopt.torch.ranks.tensors import DTYPES

# The runtime's watchdog finds stalled ranks, so gloo needs no timeout.
_NEVER = datetime.timedelta(days=20)

# gloo lacks some types, and its maximum and minimum may lose a NaN.
_SUMMED_BY_GLOO = (torch.float32, torch.float64, torch.int32, torch.int64)


class Gloo:
    """Implements `runtime.communicator.Communicator`."""

    def __init__(self) -> None:
        store, self.rank, self.size = next(rendezvous("env://"))
        # The store outlasts the processes that torchrun restarts.
        prefix = f"distopt/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        self._store = PrefixStore(prefix, store)
        # A connection to the store serves one call at a time. Notices must not wait, so they get a
        # second connection.
        self._notices = PrefixStore(f"{prefix}/notices", store.clone())
        self._heard = 0
        self._groups: list[Any] = []
        self._numbers: dict[tuple[int, ...], int] = {}
        self._world = self._groups[self.add_group(range(self.size))]

    def add_group(self, members: Sequence[int]) -> int:
        key = tuple(members)
        if key not in self._numbers:
            store = PrefixStore(",".join(map(str, key)), self._store)
            self._groups.append(ProcessGroupGloo(store, key.index(self.rank), len(key), _NEVER))
            self._numbers[key] = len(self._groups) - 1
        return self._numbers[key]

    def collective(self, call: Collective) -> None:
        group, dtype = self._groups[call.group], DTYPES[call.dtype.decode()]
        kind, piece = call.kind.decode(), call.count * dtype.itemsize
        every = piece * group.size()
        source = _bytes_at(
            call.source, every if kind in ("reduce_scatter", "all_to_all") else piece
        )
        target = _bytes_at(call.target, every if kind in ("all_gather", "all_to_all") else piece)
        if kind == "broadcast":
            group.broadcast(target, 0).wait()
        elif kind == "all_gather":
            group.allgather(list(target.chunk(group.size())), source).wait()
        elif kind == "all_to_all":
            group.alltoall_base(target, source, [], []).wait()
        elif kind == "all_reduce" and call.reduction == b"sum" and dtype in _SUMMED_BY_GLOO:
            group.allreduce([target.copy_(source).view(dtype)]).wait()
        else:
            pieces = torch.empty(group.size(), piece, dtype=torch.uint8, device="cpu")
            if kind == "all_reduce":
                group.allgather(list(pieces), source).wait()
            else:
                group.alltoall_base(pieces.view(-1), source, [], []).wait()
            reduce = {b"sum": torch.sum, b"max": torch.amax, b"min": torch.amin}[call.reduction]
            target.view(dtype).copy_(reduce(pieces.view(dtype), 0))  # type: ignore[operator]

    def transfer(self, messages: Sequence[Message]) -> None:
        started = [
            (self._world.send if each.is_send else self._world.recv)(
                [_bytes_at(each.data, each.bytes)], each.peer, 0
            )
            for each in messages
        ]
        for work in started:
            work.wait()

    def stop(self, reason: str) -> None:
        """Exits the process, because gloo cannot abort a collective."""
        print(f"distopt: rank {self.rank} stops: error: {reason}", file=sys.stderr, flush=True)
        # torchrun kills all processes when the first exits, so they get time to print.
        time.sleep(0.3)
        os._exit(1)

    def tell(self, text: bytes) -> None:
        with contextlib.suppress(DistError):
            number = self._notices.add("count", 1) - 1
            self._notices.set(str(number), f"{self.rank} {text.decode(errors='replace')}")

    def listen(self) -> tuple[int, bytes] | None:
        with contextlib.suppress(DistError):
            while self._notices.check([str(self._heard)]):
                sender, _, text = self._notices.get(str(self._heard)).partition(b" ")
                self._heard += 1
                if int(sender) != self.rank:
                    return int(sender), text
        return None


def _bytes_at(address: int, size: int) -> torch.Tensor:
    return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)

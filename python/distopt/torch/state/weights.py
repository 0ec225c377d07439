"""Binds the user's tensors to the ranks' tensors by name, and sends the script's changes."""

from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

import torch

from distopt.runtime.errors import Error
from distopt.torch.ir.values import Distribution
from distopt.torch.meta import InitialValues
from distopt.torch.ranks.processes import Processes
from distopt.torch.ranks.tensors import Tensors
from distopt.torch.state.counts import UpdateCounts
from distopt.torch.state.mirrors import Mirror, Mirrors
from distopt.torch.state.patching import write_patched

Tensor = torch.Tensor
# Maps a name to the checksum of the tensor's new values, or to None if it is to be zeroed.
Changes = dict[str, int | None]

_STATE = "optimizer.state."
# The key of a parameter's count of updates, which is not a separate tensor on the ranks.
COUNT = "step"


def state_name(parameter: str, key: str) -> str:
    return f"{_STATE}{parameter}.{key}"


def split_state_name(name: str) -> tuple[str, str] | None:
    parameter, _, key = name.removeprefix(_STATE).rpartition(".")
    return (parameter, key) if name.startswith(_STATE) else None


class Weights:
    def __init__(self, processes: Processes) -> None:
        self.mirrors = Mirrors(self._fetch)
        self.counts = UpdateCounts(processes)
        self.bound: dict[str, Mirror] = {}
        # The weights that a step has changed, or that the script has changed since such a step.
        self.written: set[str] = set()
        self._processes = processes
        self._cleared: set[str] = set()
        # The drawn tensors that still need a patch or a copy to match their constructors.
        self._patched: dict[str, Distribution] = {}
        self._written_by = WeakKeyDictionary[Tensors, set[Mirror]]()
        # Why the ranks' values can no longer be read.
        self._lost_because: str | None = None

    def rebind(
        self, old: Iterable[str], new: Mapping[str, Tensor], initial_values: InitialValues
    ) -> None:
        """Binds the `new` tensors, and releases each of the `old` names that `new` lacks."""
        kept = {name for name, x in new.items() if (m := self.bound.get(name)) and m.tensor is x}
        self.release(name for name in (*old, *new) if name not in kept)
        for name, tensor in new.items():
            if name not in kept and (not tensor.is_meta or tensor in initial_values):
                self._bind(name, tensor, initial_values[tensor] if tensor.is_meta else None)

    def bind_absent(self, name: str, tensor: Tensor) -> None:
        """Binds a new tensor whose values are only on the ranks."""
        self.bound[name] = self.mirrors.of_absent(tensor, name)
        self._cleared.discard(name)
        self._written_by.clear()

    def release(self, names: Iterable[str]) -> None:
        """Gives the tensors the ranks' values, and stops mirroring them."""
        for name in sorted(set(names) & self.bound.keys()):
            self.mirrors.remove(self.bound[name])
            del self.bound[name]
            self._written_by.clear()

    def discard(self, name: str) -> None:
        """Stops mirroring a tensor without fetching it. If it is outdated, its uses raise."""
        self.mirrors.forget(self.bound.pop(name))
        self._written_by.clear()

    def clear(self, name: str) -> None:
        """Makes the next `send` set the ranks' tensor to zero."""
        self._cleared.add(name)

    def changes(self) -> Changes:
        changes: Changes = dict.fromkeys(self._cleared)
        return changes | {x.name: x.checksum for x in self.mirrors.changed if x.name is not None}

    def send(self, changes: list[Changes]) -> None:
        """Writes every process's changes.

        Where they differ, the lowest process with a change wins.
        """
        home, counts = self._home, {}
        for name in sorted({name for each in changes for name in each}):
            source = next(process for process, each in enumerate(changes) if name in each)
            is_agreed = all(each.get(name, -1) == changes[source][name] for each in changes)
            values = self._values(name, source, changes[source][name] is None, is_agreed)
            if name in home:
                home[name] = values
                if self.written:
                    self._note_written(home, [name])
            elif parts := split_state_name(name):
                counts[parts[0]] = int(values)
        for name, distribution in self._patched.items():
            if not any(name in each for each in changes):
                write_patched(self._processes, name, self._sample_of(name), distribution)
        self.counts.write(counts)
        for pending in (self._cleared, self._patched, self.mirrors.changed):
            pending.clear()

    def note_step(self, program: Tensors) -> None:
        if program not in self._written_by:
            self._note_written(program, names := program.written())
            updated = {parts[0] for name in names if (parts := split_state_name(name))}
            names |= {state_name(parameter, COUNT) for parameter in updated}
            self._written_by[program] = {self.bound[name] for name in names & self.bound.keys()}
        self.counts.forget()
        self.mirrors.outdate(self._written_by[program])

    def resume_written(self, names: Iterable[str]) -> None:
        self.written = set(names)
        self._written_by.clear()

    def note_load(self, state: Mapping[str, Tensor], *, has_moments: bool) -> None:
        self.counts.forget()
        for name, tensor in state.items():
            if tensor.is_meta:
                self.bind_absent(name, tensor)
        names = (name for name in self.bound if has_moments or name in state)
        self.mirrors.outdate({self.bound[name] for name in names})

    def bytes_away(self) -> int:
        """Returns the host memory that releasing all tensors would take."""
        return sum(x.tensor.nbytes for x in self.bound.values() if x.strides is not None)

    def release_all(self) -> None:
        self.release(self.bound)

    def abandon(self, reason: str) -> None:
        """The tensors whose values are only on the ranks raise from now on."""
        self._lost_because = reason
        self._written_by.clear()
        self.mirrors.remove_current()

    @property
    def _home(self) -> Tensors:
        assert self._processes.home
        return self._processes.home

    def _note_written(self, program: Tensors, names: Iterable[str]) -> None:
        self.written |= {x for x in names if program.slots[x].role in ("parameter", "frozen")}

    def _bind(self, name: str, tensor: Tensor, initial: object) -> None:
        if isinstance(initial, Distribution):
            # Each rank draws its own shard of a tensor that is never written.
            self.bind_absent(name, tensor)
            if initial.patches or initial.original is not None:
                self._patched[name] = initial
            return
        mirror = self.mirrors.of(tensor)
        if mirror.name is not None:
            raise Error(f'"{mirror.name}" and "{name}" are one tensor, which cannot be followed')
        mirror.name, self.bound[name] = name, mirror
        self.mirrors.changed.add(mirror)
        self._cleared.discard(name)
        self._written_by.clear()

    def _sample_of(self, name: str) -> str:
        """Returns the name of the tensor whose random draw `name` starts from."""
        original = self._patched[name].original
        return name if original is None else self.mirrors.of(original).name or name

    def _values(self, name: str, source: int, is_zero: bool, is_agreed: bool) -> Tensor:
        mirror, slot = self.bound.get(name), self._home.slots.get(name)
        shape, dtype = (slot.shape, slot.dtype) if slot else ([], torch.float64)
        with torch._C.DisableTorchFunctionSubclass():
            if mirror and not is_zero and (is_agreed or source == self._processes.job.process):
                values = mirror.tensor.detach()
            else:
                values = torch.zeros(shape, dtype=dtype, device="cpu")
        if not is_agreed:
            values = values.to("cpu", dtype).contiguous()
            self._processes.broadcast(values, source)
            if mirror:
                self.mirrors.take(mirror, values)
        return values

    def _fetch(self, name: str) -> Tensor:
        if self._lost_because:
            raise Error(f'"{name}" was not read from the ranks, and {self._lost_because}')
        if name not in self._home and (parts := split_state_name(name)):
            return torch.tensor(float(self.counts.read()[parts[0]]), dtype=torch.float64)
        if name in self._patched:
            return self._patched[name].patched(self._processes.read(self._sample_of(name)))
        return self._processes.read(name)

"""The first values of a model's tensors that are on the meta device."""

from collections.abc import Iterable

import torch

from distopt.runtime.errors import Error
from distopt.torch.meta import Starts, UnknownStarts, find_starts
from distopt.torch.storage import memory


class MetaTensors:
    """One whose start is unknown stays on the meta device until a checkpoint is loaded."""

    def __init__(self) -> None:
        # The distributions from which the ranks draw.
        self.starts: Starts = {}
        self._unknown: set[torch.Tensor] = set()
        self._refusal = ""

    def start(self, model: torch.nn.Module) -> None:
        """Those that get values and not a distribution are ordinary tensors from here on."""
        tensors = (*model.parameters(), *model.buffers())
        if all(not x.is_meta or x in self.starts or x in self._unknown for x in tensors):
            return
        try:
            found = find_starts(model)
        except UnknownStarts as refusal:
            found, self._unknown, self._refusal = refusal.starts, set(refusal.unknown), str(refusal)
        for tensor, start in found.items():
            if isinstance(start, torch.Tensor):
                memory.replace_memory(tensor, start.clone())
            else:
                self.starts.setdefault(tensor, start)

    def is_new(self, tensor: torch.Tensor) -> bool:
        """Whether it is yet to be drawn."""
        return tensor.is_meta and tensor not in self._unknown

    def require_values(self, tensors: Iterable[torch.Tensor]) -> None:
        if self._unknown and not self._unknown.isdisjoint(tensors):
            raise Error(self._refusal)

    def note_load(self) -> None:
        self._unknown.clear()

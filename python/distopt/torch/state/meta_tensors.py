"""The initial values of a model's meta tensors."""

from collections.abc import Iterable, Mapping

import torch

from distopt.runtime.errors import Error
from distopt.torch.meta import InitialValues, UnknownInitialValues, find_initial_values
from distopt.torch.storage import memory


class MetaTensors:
    """A tensor with unknown initial values stays on the meta device until a checkpoint loads."""

    def __init__(self) -> None:
        # The distributions from which the ranks draw.
        self.initial_values: InitialValues = {}
        # The tensors that the ranks have drawn, and that no load has filled since.
        self.drawn: set[torch.Tensor] = set()
        self._unknown: set[torch.Tensor] = set()
        self._refusal = ""

    def initialise(self, model: torch.nn.Module) -> None:
        """Finds the initial values.

        A tensor with known values, and no distribution, becomes real.
        """
        tensors = (*model.parameters(), *model.buffers())
        if all(not x.is_meta or x in self.initial_values or x in self._unknown for x in tensors):
            return
        try:
            found = find_initial_values(model)
        except UnknownInitialValues as refusal:
            found, self._unknown, self._refusal = (
                refusal.initial_values,
                set(refusal.unknown),
                str(refusal),
            )
        for tensor, initial in found.items():
            if isinstance(initial, torch.Tensor):
                memory.replace_memory(tensor, initial.clone())
            else:
                self.initial_values.setdefault(tensor, initial)
                self.drawn.add(tensor)

    def is_new(self, tensor: torch.Tensor) -> bool:
        """Whether the ranks have yet to draw the tensor."""
        return tensor.is_meta and tensor not in self._unknown

    def require_values(self, tensors: Iterable[torch.Tensor]) -> None:
        if self._unknown and not self._unknown.isdisjoint(tensors):
            raise Error(self._refusal)

    def note_load(
        self, loaded: Mapping[str, torch.Tensor], state: Mapping[str, torch.Tensor]
    ) -> None:
        self.drawn.difference_update(loaded.values())
        self._unknown.difference_update(loaded.values())
        if loaded and (left := [name for name, x in state.items() if x in self._unknown]):
            self._refusal = (
                f'the loaded files lack "{left[0]}", which is on the meta device and whose '
                "initial values distopt cannot make\nnote: give it real values"
            )

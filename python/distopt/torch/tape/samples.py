"""Names the numbers that each random op on the meta device would have drawn on the CPU.

Such an op does not advance PyTorch's generator. So the state that the generator would have is
named by its real state and by the draws since it was last seeded. After

    torch.manual_seed(0); policy = Model()
    torch.manual_seed(0); reference = Model()

the two models' draws have equal names, and their weights start equal.
"""

import torch
from torch._ops import OpOverload
from torch.utils.weak import WeakIdKeyDictionary


class Samples:
    def __init__(self) -> None:
        # A digest of the draws since the generator was seeded.
        self._draws = 0
        self._draws_of_states: WeakIdKeyDictionary = WeakIdKeyDictionary()

    def next(self, op: OpOverload, result: torch.Tensor) -> int:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            state = torch.default_generator.get_state().numpy().tobytes()
        self._draws = hash((self._draws, state, op.name(), tuple(result.shape), result.dtype))
        return self._draws

    def note_seeding(self) -> None:
        self._draws = 0

    def note_saving(self, state: torch.Tensor) -> None:
        self._draws_of_states[state] = self._draws

    def note_restoring(self, state: torch.Tensor) -> None:
        """A state that was not saved here gets a digest that matches no other."""
        self._draws = self._draws_of_states.get(state, hash((self._draws, id(state))))


samples = Samples()

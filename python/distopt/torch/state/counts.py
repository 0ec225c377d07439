"""How often each parameter has been updated, which PyTorch's Adam keeps as its `step`."""

import torch

from distopt.torch.ranks.processes import Processes
from distopt.torch.ranks.scalars import SKIPPED_STEPS, STEP

MISSED_STEPS = "optimizer.missed_steps"


class UpdateCounts:
    """A program counts its steps once, and for each weight the steps that did not update it."""

    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._known: dict[str, int] | None = None

    def read(self) -> dict[str, int]:
        if self._known is None:
            missed = self._processes.read(MISSED_STEPS).tolist() if self._exist() else []
            applied = self._applied() if missed else 0
            self._known = {x: applied - n for x, n in zip(self._weights(), missed, strict=False)}
        return self._known

    def write(self, counts: dict[str, int]) -> None:
        """Sets the given weights' counts. All processes must call it with the same counts."""
        if counts and self._exist():
            merged, applied = self.read() | counts, self._applied()
            self._processes.agree("setting the optimizer's counts of steps")
            assert self._processes.home
            missed = [applied - merged[name] for name in self._weights()]
            self._processes.home[MISSED_STEPS] = torch.tensor(missed)
            self.forget()

    def forget(self) -> None:
        """Drops the cached counts, because the ranks' counts may have changed."""
        self._known = None

    def _exist(self) -> bool:
        assert self._processes.home
        return MISSED_STEPS in self._processes.home

    def _applied(self) -> int:
        assert self._processes.home
        skipped = (
            self._processes.read(SKIPPED_STEPS) if SKIPPED_STEPS in self._processes.home else 0
        )
        return int(self._processes.read(STEP) - skipped)

    def _weights(self) -> list[str]:
        assert self._processes.home
        slots = self._processes.home.slots
        return [name for name, slot in slots.items() if slot.role in ("parameter", "frozen")]

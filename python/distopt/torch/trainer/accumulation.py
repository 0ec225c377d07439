"""What a program does with the gradients that add up across calls."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from distopt.torch.frontend import Function


@dataclass(frozen=True, order=True)
class Accumulation:
    """The program adds to the accumulators of the parameters `names`, or else applies them."""

    names: tuple[str, ...] = ()
    adds: bool = False

    @contextlib.contextmanager
    def marking(self, function: Function, updated: set[str]) -> Iterator[None]:
        """A parameter that is not among `updated` gets a gradient only from earlier calls."""
        names = set(self.names)
        marked = {each: each.always_updated for each in function.arguments if each.name in names}
        for each in marked:
            each.accumulation = "add" if self.adds else "apply"
            each.always_updated |= each.name not in updated
        try:
            yield
        finally:
            for each, always_updated in marked.items():
                each.accumulation, each.always_updated = None, always_updated

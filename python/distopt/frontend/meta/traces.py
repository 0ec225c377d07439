"""What an initialisation left in a tensor, and the evidence that ties it to the model's own."""

from dataclasses import dataclass

from distopt.frontend.meta.contents import Content
from distopt.frontend.meta.recorder import Draw


@dataclass(frozen=True)
class Trace:
    content: Content
    # The value of the tensor's version counter, which counts in-place writes on any device.
    version: int
    # Other values that fit, as after a copy. They cannot show that nothing else wrote the tensor.
    weak_versions: frozenset[int] = frozenset()
    draw: Draw | None = None
    # Whether the initialisation is the one that really ran, and no replay of it.
    is_recorded: bool = False

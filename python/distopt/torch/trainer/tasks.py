"""What a call of a trainer asks for, and what it gives back."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from distopt.runtime.errors import Error
from distopt.torch.frontend import Batch, Objective


@dataclass(frozen=True)
class Task:
    # What messages call the task.
    name: str
    objective: Objective
    # Whether the model runs in eval mode and without gradients.
    evaluates: bool = False
    # Whether the gradients are added up for a later step.
    accumulates: bool = False

    @property
    def updates(self) -> bool:
        return not (self.evaluates or self.accumulates)


@dataclass(frozen=True)
class Example:
    """All that a trace needs. The batch's tensors are meta tensors of the global shapes."""

    task: Task
    batch: Batch


class MissingOutput(Error, KeyError, AttributeError):
    __str__ = Error.__str__


class Outputs(dict[Hashable, Any]):
    """A model's outputs, as entries and as attributes. `advice` is for an output that is absent."""

    def __init__(self, outputs: Mapping[Hashable, Any], advice: str = "") -> None:
        super().__init__(outputs)
        self._advice = advice

    def __missing__(self, name: Hashable) -> Any:
        advice = vars(self).get("_advice", "")
        raise MissingOutput(f"there is no output {name!r} among {list(self)}{advice}")

    def __getattr__(self, name: str) -> Any:
        return self[name]

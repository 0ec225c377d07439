"""What tracing finds for one parameter: its update, and the form of its entry in `state`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from distopt.torch.ir.values import Function, Type
from distopt.torch.optim.tracing.numbers import NUMBER_TYPES, is_number, kind_of

Entry = Mapping[str, Any]

# The compiler keeps a parameter's copies in other types under these keys.
COPIES = ("master_weight", "rounded")


@dataclass(frozen=True)
class Layout:
    """The form of an entry. Its tensors and numbers are *state*, which lives on the ranks."""

    state: Mapping[str, Type]
    # The keys of the state that Python holds as numbers.
    numbers: frozenset[str]
    # The entry's other values, such as a flag that the constructor has set. They are constants.
    notes: Mapping[str, Any]

    @staticmethod
    def of(entry: Entry) -> "Layout":
        numbers = {key for key, x in entry.items() if is_number(x) and kind_of(x) is not bool}
        state = {
            key: Type((), NUMBER_TYPES[kind_of(x)])
            if key in numbers
            else Type((*x.shape,), x.dtype)
            for key, x in entry.items()
            if key in numbers or isinstance(x, torch.Tensor)
        }
        return Layout(state, frozenset(numbers), {k: x for k, x in entry.items() if k not in state})

    def without_state(self) -> "Layout":
        return Layout({}, frozenset(), self.notes)

    def matches(self, entry: Entry) -> bool:
        """A tensor of another element type is converted when it is sent, and so matches."""
        given = {key: x for key, x in entry.items() if x is not None}
        shapes = {
            key: tuple(getattr(given.pop(key), "shape", ())) for key in self.state if key in given
        }
        notes = {key: x for key, x in self.notes.items() if x is not None}
        return (
            shapes == {key: type_.shape for key, type_ in self.state.items()}
            and given.keys() == notes.keys()
            and all(not isinstance(x, torch.Tensor) and x == notes[key] for key, x in given.items())
        )


@dataclass(frozen=True)
class Rule:
    # It takes the weight, the gradient, whether the entry is still `before`, state and settings.
    function: Function
    # The entry before the parameter's first update, and after any update.
    before: Layout
    after: Layout

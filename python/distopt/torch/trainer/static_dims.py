"""Notices the dims of a batch for which a model has to be traced or compiled once for each size."""

import warnings
from collections import defaultdict
from collections.abc import Mapping

from distopt.torch.capture.batch_sizes import BatchDim, VariableDims, variable_dims
from distopt.torch.ir.values import Function
from distopt.torch.trainer.batches import Batch

# After this many compilations for shapes alone, the user is told why they are needed.
COMPILATIONS_BEFORE_WARNING = 4


def warn_of_compilations(cause: str) -> None:
    warnings.warn(
        f"distopt compiles again for new shapes, which is slow, since {cause}"
        "\nnote: mend that, or pad the batches to a few shapes",
        stacklevel=2,
    )


class StaticDims:
    """A trace with symbols is slower, so a dim that has twice come out as a number gets none."""

    def __init__(self) -> None:
        self._sizes = defaultdict[BatchDim, set[int]](set)
        self._causes: dict[BatchDim, str] = {}

    def others(self, batch: Batch) -> VariableDims:
        return {dim: key for dim, key in variable_dims(batch).items() if len(self._sizes[dim]) < 2}

    def note_trace(self, batch: Batch, function: Function, causes: Mapping[BatchDim, str]) -> None:
        """`causes` says why a dim that was given a symbol is a number, if it is."""
        shapes = {each.name: each.shape for each in function.arguments if each.role == "input"}
        names, is_due = list(batch), False
        for dim in variable_dims(batch):
            size, known = shapes[names[dim[0]]][dim[1]], self._sizes[dim]
            if isinstance(size, int) and size not in known:
                known.add(size)
                self._causes.setdefault(
                    dim, causes.get(dim) or "an op of the model takes no formula"
                )
                if len(known) == COMPILATIONS_BEFORE_WARNING and not is_due:
                    is_due = True
                    where = f'dim {dim[1]} of "{names[dim[0]]}"'
                    cause = self._causes[dim].splitlines()[0]
                    warn_of_compilations(f"{where} is needed as a number: {cause}")

"""Notices the dims of a batch for which a model has to be traced or compiled once for each size."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch

from distopt.torch.capture.batch_sizes import BatchDim, variable_dims
from distopt.torch.frontend import Forward, Request
from distopt.torch.ir.values import Function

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

    def trace(self, request: Request, forward_for: Callable[[Request], Forward]) -> Forward:
        """If the model cannot be traced with symbols, it is traced for the example's shapes."""
        dims = variable_dims(request.batch)
        variable = {dim: key for dim, key in dims.items() if len(self._sizes[dim]) < 2}
        try:
            forward = forward_for(replace(request, variable=variable))
            causes = forward.why_static
        except Exception as failure:
            if not variable:
                raise
            forward, causes = None, dict.fromkeys(variable, str(failure))
        forward = forward or forward_for(request)
        self._note(request.batch, forward.function, causes)
        return forward

    def _note(
        self, batch: Mapping[str, torch.Tensor], function: Function, causes: Mapping[BatchDim, str]
    ) -> None:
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

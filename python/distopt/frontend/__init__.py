"""Translates a PyTorch model to a function of `nn` ops, knowing nothing of any one model."""

from collections.abc import Collection, Mapping

import torch

from distopt.errors import Error
from distopt.frontend import arguments, bounds, meta
from distopt.frontend.arguments import measure
from distopt.frontend.aten import decompositions
from distopt.frontend.capture import Call, call_for_loss, capture
from distopt.frontend.ir import Function
from distopt.frontend.problems import Problems
from distopt.frontend.styles import own_styles
from distopt.frontend.translator import Translator
from distopt.frontend.writer import write

__all__ = ["Function", "measure", "own_styles", "translate", "write"]


def translate(
    model: torch.nn.Module,
    batch: Mapping[str, torch.Tensor],
    trained: Collection[torch.Tensor] | None = None,
    *,
    call: Call = call_for_loss,
    name: str | None = None,
) -> Function:
    """The model on batches like `batch`. Parameters outside `trained` are frozen."""
    if not isinstance(model, torch.nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if torch.get_default_device().type == "meta":
        raise Error('distopt computes constants, so call it outside `with torch.device("meta")`')
    state = arguments.of_model(model, trained)
    inputs = arguments.of_batch(batch, state)
    starts = meta.find_starts(model)
    arguments.start_from(starts, state)
    problems = Problems()
    program, results = capture(
        meta.traceable(model, starts), batch, call, decompositions(), problems
    )
    function = Translator(state, inputs, problems).run(program, results)
    problems.raise_if_any(name or type(model).__name__)
    bounds.guard_indices(function)
    return function

"""Translates a PyTorch model to a function of `nn` ops, knowing nothing of any one model."""

from collections.abc import Collection, Mapping

import torch

from distopt.errors import Error
from distopt.frontend import arguments, bounds
from distopt.frontend.aten import CONVERTERS
from distopt.frontend.capture import capture
from distopt.frontend.ir import Function
from distopt.frontend.problems import Problems
from distopt.frontend.translator import Translator
from distopt.frontend.writer import write

__all__ = ["Function", "translate", "write"]


def translate(
    model: torch.nn.Module,
    batch: Mapping[str, torch.Tensor],
    trained: Collection[torch.Tensor] | None = None,
) -> Function:
    """The model's loss on batches like `batch`. Parameters outside `trained` are frozen."""
    if not isinstance(model, torch.nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    state = arguments.of_model(model, trained)
    inputs = arguments.of_batch(batch, state)
    problems = Problems()
    program = capture(model, batch, CONVERTERS, problems)
    ops, loss = Translator(state, inputs, problems).run(program)
    problems.raise_if_any(type(model).__name__)
    return Function([*state, *inputs], ops, loss, bounds.of_inputs(inputs, ops))

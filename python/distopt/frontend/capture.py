"""Captures a model as a graph of ATen ops with no side effects."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram

from distopt.errors import Error
from distopt.frontend.arguments import LOSS
from distopt.frontend.branches import CertainBranches
from distopt.frontend.gradients import mark_stopped_gradients
from distopt.frontend.problems import Problems
from distopt.frontend.watch import GradientWatch

Tensors = dict[str, torch.Tensor]
# Runs a model on a batch, and names the results that count. No others are ever computed.
Call = Callable[[torch.nn.Module, Tensors], Tensors]


def call_for_loss(model: torch.nn.Module, batch: Tensors) -> Tensors:
    output = model(**batch)
    loss = getattr(output, "loss", output)
    if not isinstance(loss, torch.Tensor):
        raise Error(
            f"the model returned a {type(output).__name__} with no loss; it must return the "
            "loss or an object with `.loss`. Does the example batch have the labels?"
        )
    if loss.numel() != 1 or not loss.is_floating_point():
        raise Error(
            f"the loss must be one float, not a {loss.dtype} tensor of shape {list(loss.shape)}"
        )
    return {LOSS: loss.reshape(())}


class _Caller(torch.nn.Module):
    def __init__(
        self, model: torch.nn.Module, run: Callable[..., tuple[torch.Tensor, ...]]
    ) -> None:
        super().__init__()
        self.model = model
        self._run = run

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._run(self.model, tensors)


def capture(
    model: torch.nn.Module,
    batch: Mapping[str, torch.Tensor],
    call: Call,
    decompositions: dict[Any, Callable[..., Any]],
    problems: Problems,
) -> tuple[ExportedProgram, list[str]]:
    """A graph whose user inputs are the batch's tensors in order, and its last outputs' names."""
    names: list[str] = []
    watch = GradientWatch(problems)

    def run(traced: torch.nn.Module, tensors: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        with watch, CertainBranches():
            results = call(traced, dict(zip(batch, tensors, strict=True)))
        for result in results.values():
            watch.check_backward(result)
        names[:] = results
        return tuple(results.values())

    examples = _examples(batch)
    try:
        with torch.enable_grad(), warnings.catch_warnings():
            # PyTorch's own use of what it has deprecated.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            # Its recurrent layers cache their own parameters in a list.
            warnings.filterwarnings("ignore", r"The tensor attributes? (\S*_flat_weights\S* )+w")
            program = torch.export.export(_Caller(model, run), examples)
            mark_stopped_gradients(program.graph_module, problems)
            decomposed: ExportedProgram = program.run_decompositions(decompositions)
    except Error:
        raise
    except Exception as cause:
        raise Error(
            f"torch.export cannot capture {type(model).__name__}: {type(cause).__name__}: {cause}"
        ) from cause
    return decomposed, names


def _examples(batch: Mapping[str, torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """New tensors, since tracing would take one tensor under two names for one input.

    They have no memory, since a cluster's batch may not fit on this machine.
    """
    with FakeTensorMode():
        return tuple(
            torch.empty(x.shape, dtype=x.dtype, device="cpu" if x.is_meta else x.device)
            for x in batch.values()
        )

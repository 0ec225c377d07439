"""Captures a model's loss as a graph of ATen ops with no side effects."""

import warnings
from collections.abc import Collection, Mapping

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from distopt.errors import Error
from distopt.frontend import origins
from distopt.frontend.branches import CertainBranches
from distopt.frontend.gradients import mark_stopped_gradients
from distopt.frontend.problems import Problems
from distopt.frontend.watch import GradientWatch

_MUTATIONS = {OutputKind.BUFFER_MUTATION: "buffer", OutputKind.PARAMETER_MUTATION: "parameter"}


class _LossOf(torch.nn.Module):
    """Returns the loss alone, so that whatever else the model returns is never computed."""

    def __init__(self, model: torch.nn.Module, names: list[str], problems: Problems) -> None:
        super().__init__()
        self.model = model
        self._names = names
        self._watch = GradientWatch(problems)

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        with self._watch, CertainBranches():
            output = self.model(**dict(zip(self._names, tensors, strict=True)))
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
        self._watch.check_backward(loss)
        return loss.reshape(())


def capture(
    model: torch.nn.Module,
    batch: Mapping[str, torch.Tensor],
    kept: Collection[object],
    problems: Problems,
) -> ExportedProgram:
    """PyTorch decomposes every op that it can, except those in `kept`.

    The graph's user inputs are the batch's tensors in order, and its last output is the loss.
    """
    examples = tuple(map(_example, batch.values()))
    table = {
        op: rule for op, rule in torch.export.default_decompositions().items() if op not in kept
    }
    try:
        with torch.enable_grad(), warnings.catch_warnings():
            # PyTorch's own use of what it has deprecated.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            program = torch.export.export(_LossOf(model, list(batch), problems), examples)
            mark_stopped_gradients(program.graph_module, problems)
            decomposed: ExportedProgram = program.run_decompositions(table)
    except Error:
        raise
    except Exception as cause:
        raise Error(
            f"torch.export cannot capture {type(model).__name__}: {type(cause).__name__}: {cause}"
        ) from cause
    _note_mutations(decomposed, problems)
    return decomposed


def _example(tensor: torch.Tensor) -> torch.Tensor:
    """A new tensor, since tracing would take one tensor under two names for one input."""
    device = "cpu" if tensor.is_meta else tensor.device
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device=device)


def _note_mutations(program: ExportedProgram, problems: Problems) -> None:
    nodes = {node.name: node for node in program.graph.nodes}
    for output in program.graph_signature.output_specs:
        if output.kind in _MUTATIONS:
            name = origins.model_name(output.target or "").rpartition(".")[2]
            what = f'a change to the {_MUTATIONS[output.kind]} "{name}" in the forward pass'
            problems.add(what, origins.of_node(nodes[output.arg.name]))

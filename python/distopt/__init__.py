"""Compiles a single-device model and a short plan into programs for many ranks, and runs them.

PyTorch is imported only by the functions that take a PyTorch model, and JAX only by `distopt.jax`.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from distopt.runtime.client import Launch
from distopt.runtime.errors import Error, with_short_errors
from distopt.runtime.files import write_whole
from distopt.runtime.native import export_checkpoint
from distopt.runtime.plan import Plan, PlanSource
from distopt.runtime.report import Report
from distopt.runtime.topology import Topology
from distopt.torch import tape

if TYPE_CHECKING:
    from torch import nn, optim

    from distopt import hf as hf
    from distopt import jax as jax
    from distopt.torch.meta import meta
    from distopt.torch.trainer.trainer import Trainer

__all__ = [
    "Error",
    "Report",
    "Topology",
    "Trainer",
    "estimate",
    "export",
    "export_checkpoint",
    "meta",
    "parallelize",
    "register_rule",
]

tape.start()


@with_short_errors
def parallelize(
    model: nn.Module,
    optimizer: optim.Optimizer | Sequence[optim.Optimizer] | None,
    example_batch: Mapping[str, Any],
    *,
    backend: str = "cpu",
    plan: PlanSource = None,
    timeout: float = 600,
    cuda_graph: bool = False,
    arch: str | None = None,
    dynamic_shapes: bool = True,
    outputs: Iterable[str | int] = (),
    **plan_keys: Any,
) -> Trainer:
    """Compiles a training step of `model` for the ranks of a plan.

    The model and the optimizer remain the source of truth: reading them gives the trained state,
    and a change to them reaches the next step.

    `model` takes `example_batch` as keywords, and returns the loss, or a dict or an object with
    a `loss`. After a call, `trainer.outputs` has its scalars and the entries that `outputs` names.
    `optimizer` is a `torch.optim.Optimizer` or a list; with `None`, a step is the forward pass
    alone. `plan` is a JSON file or a dict, and `plan_keys` add to its keys or replace them.

    `backend` is `cpu`, `mpi` or `cuda`. The watchdog stops all ranks when a rank stalls for
    `timeout` seconds; 0 is no limit. With `cuda_graph`, a step is captured as a CUDA graph. `arch`
    is the GPUs' architecture, and by default that of the first one.

    One compilation serves batches of all shapes. Without `dynamic_shapes`, each shape is compiled
    by itself, which takes less time if there is only one.
    """
    from distopt.torch.frontend import training_objective
    from distopt.torch.trainer.tasks import Task
    from distopt.torch.trainer.trainer import Trainer

    first = Task("starting a trainer", training_objective(outputs))
    launch = Launch(backend, arch, timeout, cuda_graph)
    return Trainer(
        model, optimizer, first, example_batch, Plan(plan, plan_keys), launch, dynamic_shapes
    )


@with_short_errors
def estimate(
    model: nn.Module,
    optimizer: optim.Optimizer | Sequence[optim.Optimizer] | None,
    example_batch: Mapping[str, Any],
    *,
    backend: str = "cpu",
    plan: PlanSource = None,
    dynamic_shapes: bool = True,
    outputs: Iterable[str | int] = (),
    **plan_keys: Any,
) -> Report:
    """Returns the report that `parallelize` would give, but allocates and compiles nothing.

    The model and the batch may be on the meta device, and the plan need not fit in memory.
    """
    from distopt.torch import frontend
    from distopt.torch.host.history import History
    from distopt.torch.meta import find_initial_values
    from distopt.torch.optim.optimizer import Optimizer
    from distopt.torch.trainer import step
    from distopt.torch.trainer.static_dims import StaticDims

    frontend.check_model(model)
    given = Plan(plan, plan_keys)
    described = None if optimizer is None else Optimizer(optimizer, model, given)
    objective = replace(frontend.training_objective(outputs), keeps_scalars=False)
    request = frontend.Caller(model).request(objective, frontend.Batch.of(example_batch, model))
    initial_values = find_initial_values(model, needs_parameters=False)
    trained = described.parameters if described else None

    def forward_for(request: frontend.Request) -> frontend.Forward:
        return frontend.Forward(request, trained, initial_values, History())

    forward = StaticDims().trace(request, forward_for) if dynamic_shapes else forward_for(request)
    example = forward.symbols_for(tensor.shape for tensor in request.batch.values())
    sources = step.sources_of(model, forward, described, given, example=example)
    return Report.estimate(sources, backend)


@with_short_errors
def export(
    model: nn.Module,
    example_batch: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    dynamic_shapes: bool = False,
) -> None:
    """Writes the model's loss as IR for the command-line tools, without its weights.

    With `dynamic_shapes`, the batch's sizes are named, so that one bundle runs batches of any shape
    that the model's Python treats as it does the example.
    """
    from distopt.torch import frontend

    request = frontend.Caller(model).request(
        frontend.Objective(), frontend.Batch.of(example_batch, model)
    )
    variable = frontend.variable_dims(request.batch) if dynamic_shapes else {}
    function = frontend.translate(replace(request, variable=variable))
    frontend.measure(function)
    write_whole(path, frontend.write_standalone(function, locations=False).encode("ascii"))


@with_short_errors
def register_rule(op: object, rule: str) -> None:
    """Says how a `torch.library` op may be sharded, as in `"... _, _ -> ... _"` for a norm.

    The rule is an einsum, in which `_` is a dim that the op needs in full.
    """
    from distopt.torch.custom import rules

    rules.register(op, rule)


def __getattr__(name: str) -> Any:
    if name == "Trainer":
        from distopt.torch.trainer.trainer import Trainer

        return Trainer
    if name == "hf":
        return importlib.import_module("distopt.hf")
    if name == "jax":
        return importlib.import_module("distopt.jax")
    if name == "meta":
        return importlib.import_module("distopt.torch.meta").meta
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

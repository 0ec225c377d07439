"""Compiles a single-device model and a short plan into programs for many ranks, and runs them.

PyTorch is imported only by the functions that take a PyTorch model, and JAX only by `distopt.jax`.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from distopt import tape
from distopt.errors import Error
from distopt.files import write_whole
from distopt.native import export_checkpoint
from distopt.plan import Plan, PlanSource
from distopt.report import Report
from distopt.session import Launch
from distopt.topology import Topology

if TYPE_CHECKING:
    import torch

    from distopt import jax as jax
    from distopt.frontend.meta import meta
    from distopt.trainer import Trainer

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
]

tape.start()


def parallelize(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None,
    example_batch: Mapping[str, torch.Tensor],
    *,
    backend: str = "cpu",
    plan: PlanSource = None,
    timeout: float = 600,
    cuda_graph: bool = False,
    arch: str = "sm_90",
    **plan_keys: Any,
) -> Trainer:
    """Compiles a training step of `model` for the ranks of a plan.

    The model and the optimizer stay the truth: they show the trained state when they are read, and
    what is changed in them reaches the next step.

    `model` takes `example_batch` as keywords, and returns the loss or an object with `.loss`.
    `optimizer` is `torch.optim.SGD`, `Adam` or `AdamW`; with `None`, a step is the forward pass
    alone. `plan` is a JSON file or a dict, and `plan_keys` add to its keys or replace them.

    `backend` is `cpu`, `mpi` or `cuda`. All ranks stop when one stalls for `timeout` seconds; 0 is
    no limit. With `cuda_graph`, a step is captured as a CUDA graph. `arch` is that of the GPUs.
    """
    from distopt.trainer import Trainer

    launch = Launch(backend, arch, timeout, cuda_graph)
    return Trainer(model, optimizer, example_batch, Plan(plan, plan_keys), launch)


def estimate(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None,
    example_batch: Mapping[str, torch.Tensor],
    *,
    backend: str = "cpu",
    plan: PlanSource = None,
    **plan_keys: Any,
) -> Report:
    """The report that `parallelize` would give, with no weights allocated and no kernels compiled.

    The model and the batch may be on the meta device, and the plan need not fit in memory.
    """
    from distopt import frontend, step
    from distopt.frontend.host.history import History
    from distopt.frontend.meta import find_starts
    from distopt.optimizer import Optimizer

    frontend.check_model(model)
    described = None if optimizer is None else Optimizer(optimizer, model)
    request = frontend.Request(model, example_batch, frontend.call_for_loss)
    starts = find_starts(model, needs_parameters=False)
    trained = described.parameters if described else None
    forward = frontend.Forward(request, trained, starts, History())
    return Report.estimate(
        step.sources_of(model, forward, described, Plan(plan, plan_keys)), backend
    )


def export(
    model: torch.nn.Module, example_batch: Mapping[str, torch.Tensor], path: str | os.PathLike[str]
) -> None:
    """Writes the model's loss as IR for the command-line tools, without its weights."""
    from distopt import frontend

    function = frontend.translate(model, example_batch)
    frontend.measure(function)
    write_whole(path, frontend.write(function, locations=False).encode("ascii"))


def __getattr__(name: str) -> Any:
    if name == "Trainer":
        from distopt.trainer import Trainer

        return Trainer
    if name == "jax":
        return importlib.import_module("distopt.jax")
    if name == "meta":
        return importlib.import_module("distopt.frontend.meta").meta
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

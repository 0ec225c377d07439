"""Turns a traced model, its optimizer and a plan into the compiler's inputs."""

import contextlib
from collections.abc import Collection, Iterator, Mapping

import torch

from distopt.runtime.client import Sources
from distopt.runtime.plan import Plan
from distopt.torch import frontend
from distopt.torch.optim.optimizer import Optimizer
from distopt.torch.source.names import without_wrappers


def sources_of(
    model: torch.nn.Module,
    forward: frontend.Forward,
    optimizer: Optimizer | None,
    plan: Plan,
    held: Collection[str] | None = None,
    example: Mapping[str, int] | None = None,
) -> Sources:
    """With `held`, the program holds optimizer state for just those parameters, and never runs."""
    function = forward.function
    trained = forward.trained if held is None else held
    accumulations = {x.name: x.accumulation for x in function.arguments if x.accumulation}
    if optimizer and held is None and "add" not in accumulations.values():
        optimizer.check_gradients(forward.names, [*forward.updated, *accumulations])
    settings = optimizer.describe(forward.names, trained) if optimizer else None
    updates = optimizer.functions(settings) if optimizer and settings else ()
    with contextlib.nullcontext() if held is None else _as_trained(function, held):
        program = frontend.write(function, locations=True, example=example, updates=updates)
    text = plan.renamed(without_wrappers).to_json(settings, frontend.own_styles(model, function))
    return Sources(program, type(model).__name__, text, plan.name)


@contextlib.contextmanager
def _as_trained(function: frontend.Function, names: Collection[str]) -> Iterator[None]:
    weights = [each for each in function.arguments if each.role in ("parameter", "frozen")]
    before = [(each.role, each.always_updated) for each in weights]
    for each in weights:
        each.always_updated = each.name in names
        each.role = "parameter" if each.always_updated else "frozen"
    try:
        yield
    finally:
        for each, (role, always_updated) in zip(weights, before, strict=True):
            each.role, each.always_updated = role, always_updated

"""A PyTorch model, its optimizer and a plan, as the compiler takes them."""

from collections.abc import Mapping

import torch

from distopt import frontend
from distopt.optimizer import Optimizer
from distopt.plan import Plan
from distopt.session import Sources


class Step:
    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: Optimizer | None,
        example_batch: Mapping[str, torch.Tensor],
        plan: Plan,
    ) -> None:
        settings = optimizer.describe() if optimizer else None
        trained = optimizer.parameters if optimizer else None
        self.function = frontend.translate(model, example_batch, trained)
        text = plan.to_json(settings, frontend.own_styles(model, self.function))
        program = frontend.write(self.function, locations=True)
        self.sources = Sources(program, type(model).__name__, text, plan.name)

"""How a habit of a PyTorch user is written, and the training script that it acts on.

A habit is a function of a `Script`. It may be a generator, which yields the number of steps to
take before it goes on. The trainer is made at the first yield, so `yield 0` makes it and no more:

    @followed
    def bias_cleared(script):
        yield 2
        script.model.head.bias.data.zero_()
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from types import ModuleType

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from reference import adamw, sgd

STEPS = 6
ROWS, FEATURES, WIDTH, HIDDEN = 12, 5, 8, 16


@dataclasses.dataclass(frozen=True)
class Habit:
    act: Callable[["Script"], Iterator[int] | None]
    # A refusal must match this pattern. Without one, the habit may not be refused.
    culprit: str | None = None
    # The habit must be refused, since no run could show that it is not followed.
    is_certain: bool = False
    # The model needs a total over the batch, which rules out micro-batches.
    mixes_rows: bool = False
    # The habit rebuilds a part of the model or picks the optimizer, so a script has at most one
    # such habit.
    exclusive: bool = False
    # The habit changes what every other habit relies on, such as the model's dtype.
    alone: bool = False
    # The largest allowed error, as a fraction of a tensor's largest element.
    tolerance: float = 1e-4

    @property
    def name(self) -> str:
        return self.act.__name__


def followed(act: Callable | None = None, **traits):
    """Declares a habit under which training must equal PyTorch's."""
    return Habit(act, **traits) if act else functools.partial(Habit, **traits)


def refusable(culprit: str, **traits):
    """Declares a habit that is either followed, or refused in words that match `culprit`."""
    return functools.partial(Habit, culprit=culprit, **traits)


def habits_of(*modules: ModuleType) -> list[Habit]:
    values = (value for module in modules for value in vars(module).values())
    return [value for value in values if isinstance(value, Habit)]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, HIDDEN)
        self.act = nn.Tanh()
        self.down = nn.Linear(HIDDEN, WIDTH)
        self.extras = nn.Sequential()

    def forward(self, h):
        return self.extras(h + self.down(self.act(self.up(h))))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(FEATURES, WIDTH)
        self.layers = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(WIDTH, 3)

    def forward(self, x, y):
        h = self.stem(x)
        for layer in self.layers:
            h = layer(h)
        return functional.mse_loss(self.head(h), y)


def points(step: int, rows: int = ROWS) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(step)
    draw = functools.partial(torch.randn, generator=generator, dtype=torch.float32)
    return {"x": draw(rows, FEATURES), "y": draw(rows, 3)}


def ramp() -> torch.Tensor:
    """Returns a gain for each feature. They all differ, so a misplaced shard shows."""
    return torch.linspace(0.5, 1.2, WIDTH)


class Script:
    """The objects of one training run, which is either PyTorch's or distopt's."""

    def __init__(self, rng, plan: dict, parallelize: Callable, enter: Callable):
        self.model = Net()
        self.batch = points
        self.plan = plan
        self.trainer = None
        self.notes: list[tuple[str, object]] = []
        # Enters a context, which lasts until the script ends.
        self.enter = enter
        self._rng = rng
        self._parallelize = parallelize
        # Habits that need a block take this block, so that they meet each pipeline stage.
        self.block = rng.choice(self.model.layers)

    @functools.cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        return self._rng.choice((sgd, adamw))(self.model)

    def parallelize(self, optimizer: torch.optim.Optimizer | None):
        """Returns a new trainer of the model, which is closed when the script ends."""
        return self._parallelize(self.model, optimizer, self.batch(0), **self.plan)

    def append(self, module: nn.Module) -> nn.Module:
        """Puts a module of `[rows, WIDTH]` at the end of one of the blocks."""
        self._rng.choice(self.model.layers).extras.append(module)
        return module

    def batch_norm(self) -> nn.BatchNorm1d:
        """Appends a batch norm. Without the tanh, the last bias's gradient would be mere noise."""
        return self.append(nn.Sequential(nn.Tanh(), nn.BatchNorm1d(WIDTH)))[1]

    def layer(self, **attributes) -> Callable[[Callable], nn.Module]:
        """Turns a function of `self` and `h` into an appended module with these attributes."""

        def build(forward):
            module = type("Custom", (nn.Module,), {"forward": forward})()
            for name, value in attributes.items():
                setattr(module, name, value)
            return self.append(module)

        return build

    def scale(self, factor: Callable, **attributes) -> nn.Module:
        """Appends a module that multiplies by `factor(self)`."""
        return self.layer(**attributes)(lambda self, h: h * factor(self))

    def note(self, name: str, value) -> None:
        """Keeps a copy of the tensors and numbers in a value, on which both runs must agree."""
        if isinstance(value, dict):
            for key, item in value.items():
                self.note(f"{name}.{key}", item)
        elif isinstance(value, list | tuple):
            self.note(name, dict(enumerate(value)))
        elif isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value):
            self.notes.append((name, value.detach().clone()))
        elif isinstance(value, np.ndarray):
            self.notes.append((name, torch.tensor(value)))
        elif isinstance(value, int | float | str | None):
            self.notes.append((name, value))

"""Where the random numbers of a trainer's programs come from."""

import contextlib
from collections.abc import Iterator

import torch

from distopt.torch.frontend import Function
from distopt.torch.ranks.processes import Processes
from distopt.torch.ranks.tensors import Tensors

# A program counts its random numbers from these two.
SEED, _STEP = "random.seed", "optimizer.step"
_LIMIT = 2**31


def is_random(function: Function) -> bool:
    return any("stream" in op.attributes for op in function.ops)


def needs_seed(function: Function) -> bool:
    is_drawn = any(each.distribution and each.distribution.deviation for each in function.arguments)
    return is_drawn or is_random(function)


def draw(processes: Processes) -> int:
    """Advances PyTorch's generator in all processes, and gives each the number of the first."""
    drawn = processes.agree("choosing a seed", lambda: int(torch.randint(_LIMIT, (), device="cpu")))
    return int(drawn[0])


@contextlib.contextmanager
def fresh_numbers(program: Tensors, processes: Processes, offset: int | None) -> Iterator[None]:
    """An evaluation is no step, so each would draw what the one before it drew.

    It gets a seed from PyTorch's generator, or with `offset` one that follows from the run's.
    """
    before = {name: program[name] for name in (SEED, _STEP) if name in program}
    try:
        if offset is None:
            program[SEED], program[_STEP] = draw(processes), 0
        else:
            program[SEED] = before[SEED] + offset * _LIMIT
        yield
    finally:
        for name, value in before.items():
            program[name] = value

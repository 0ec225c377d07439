"""The seeds of a trainer's programs."""

import contextlib
from collections.abc import Iterator

import torch

from distopt.torch.frontend import Function
from distopt.torch.ir.values import CustomGradient
from distopt.torch.ranks.processes import Processes
from distopt.torch.ranks.scalars import SEED, STEP
from distopt.torch.ranks.tensors import Tensors

# A program derives its random numbers from these two tensors.
_LIMIT = 2**31


def is_random(function: Function) -> bool:
    bodies = (op.body for op in function.ops if isinstance(op, CustomGradient))
    return any("stream" in op.attributes for ops in (function.ops, *bodies) for op in ops)


def needs_seed(function: Function) -> bool:
    is_drawn = any(each.distribution and each.distribution.deviation for each in function.arguments)
    return is_drawn or is_random(function)


def draw(processes: Processes) -> int:
    """Advances PyTorch's generator in all processes, and returns the number that process 0 drew."""
    drawn = processes.agree("choosing a seed", lambda: int(torch.randint(_LIMIT, (), device="cpu")))
    return int(drawn[0])


@contextlib.contextmanager
def fresh_numbers(program: Tensors, processes: Processes, offset: int | None) -> Iterator[None]:
    """Gives an evaluation, or a call that accumulates, its own random numbers.

    Such a call does not advance the step count, so it would repeat the last one's numbers.
    Its seed comes from PyTorch's generator or, with `offset`, is derived from the run's seed.
    """
    before = {name: program[name] for name in (SEED, STEP) if name in program}
    try:
        if offset is None:
            program[SEED], program[STEP] = draw(processes), 0
        else:
            program[SEED] = before[SEED] + offset * _LIMIT
        yield
    finally:
        for name, value in before.items():
            program[name] = value

"""Recognises integers that are a linear function of their position, as `arange` gives them.

Where sizes are numbers, such tensors are evaluated. Where they are formulas, this is how an index
that merely counts along a dim is told from one that looks something up.
"""

from dataclasses import dataclass

import torch

from distopt.torch.ir import constants
from distopt.torch.ir.sizes import Size, is_known_at_most
from distopt.torch.ir.values import Known, Op, Shape, Value

_WIDE = (torch.int32, torch.int64)


@dataclass(frozen=True)
class Ramp:
    """The element at a position is `start` plus each dim's index times that dim's step."""

    start: Size
    steps: tuple[Size, ...]

    @property
    def is_flat(self) -> bool:
        return all(step == 0 for step in self.steps)

    def is_within(self, shape: Shape, size: Size) -> bool:
        """Whether all elements are proved to be indices into a dim of `size`."""
        pairs = zip(self.steps, shape, strict=True)
        last = self.start + sum(step * (count - 1) for step, count in pairs)
        lower = (self.start, *self.steps)
        return all(is_known_at_most(0, each) for each in lower) and is_known_at_most(last, size - 1)

    def combined(self, other: "Ramp", factor: Size) -> "Ramp":
        """Returns this ramp plus `factor` times the other."""
        steps = (own + factor * theirs for own, theirs in zip(self.steps, other.steps, strict=True))
        return Ramp(self.start + factor * other.start, tuple(steps))


def ramp_of(value: Value, depth: int = 24) -> Ramp | None:
    """A dim of size 1 has a step of 0."""
    if value.dtype not in _WIDE or depth == 0 or 0 in value.shape:
        return None
    if isinstance(value, Known):
        return ramp_of(constants.materialize(value.tensor), depth)
    if not isinstance(value, Op):
        return None
    operands = []
    for operand in value.operands:
        if (ramp := ramp_of(operand, depth - 1)) is None:
            return None
        operands.append(ramp)
    ramp = _of_op(value, operands)
    steps = zip(ramp.steps, value.shape, strict=True) if ramp else ()
    return ramp and Ramp(ramp.start, tuple(0 if size == 1 else step for step, size in steps))


def _of_op(op: Op, operands: list[Ramp]) -> Ramp | None:
    given, zero = op.attributes, Ramp(0, (0,) * op.rank)
    match op.name, operands:
        case "constant", _ if given["value"].tensor.numel() == 1:
            return Ramp(int(given["value"].tensor), zero.steps)
        case "named_size", _:
            return Ramp(given["size"], ())
        case "iota", _:
            return Ramp(0, tuple(int(dim == given["dim"]) for dim in range(op.rank)))
        case "convert", [x]:
            return x
        case "add" | "sub", [x, y]:
            return x.combined(y, 1 if op.name == "add" else -1)
        case "mul", [x, y] if x.is_flat or y.is_flat:
            return zero.combined(y, x.start) if x.is_flat else zero.combined(x, y.start)
        case "transpose", [x]:
            return Ramp(x.start, tuple(x.steps[dim] for dim in given["permutation"]))
        case "broadcast", [x]:
            steps = dict(zip(given["dims"], x.steps, strict=True))
            return Ramp(x.start, tuple(steps.get(dim, 0) for dim in range(op.rank)))
        case "slice", [x]:
            dims = list(zip(x.steps, given["starts"], given["steps"], strict=True))
            start = x.start + sum(step * first for step, first, _ in dims)
            return Ramp(start, tuple(step * stride for step, _, stride in dims))
        case "reshape", [x]:
            return _reshaped(x, op.operands[0].shape, op.shape)
        case "concat", _:
            return _joined(op, operands)
    return None


def _reshaped(x: Ramp, before: Shape, after: Shape) -> Ramp | None:
    """Follows a reshape that only adds and drops dims of size 1."""
    if [size for size in before if size != 1] != [size for size in after if size != 1]:
        return Ramp(x.start, (0,) * len(after)) if x.is_flat else None
    steps = iter(step for step, size in zip(x.steps, before, strict=True) if size != 1)
    return Ramp(x.start, tuple(0 if size == 1 else next(steps) for size in after))


def _joined(op: Op, parts: list[Ramp]) -> Ramp | None:
    """The parts make a ramp if each goes on where the one before has ended."""
    dim = op.attributes["dim"]
    counts = [operand.shape[dim] for operand in op.operands]
    step = parts[1].start - parts[0].start if counts[0] == 1 else parts[0].steps[dim]
    steps, start = list(parts[0].steps), parts[0].start
    for part, count in zip(parts, counts, strict=True):
        steps[dim] = 0 if count == 1 else step
        if part != Ramp(start, tuple(steps)):
            return None
        start += step * count
    steps[dim] = step
    return Ramp(parts[0].start, tuple(steps))

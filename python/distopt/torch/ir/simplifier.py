"""Finds the integers and truth values that are constant though their shapes are formulas.

For example, `transformers` finds packed documents by `cumsum(diff(positions) != 1)`. With the
default positions that is all zeros, so the mask is plainly causal.
"""

from distopt.torch.ir import nn
from distopt.torch.ir.constants import materialize
from distopt.torch.ir.ramps import ramp_of
from distopt.torch.ir.ranges import Ranges
from distopt.torch.ir.values import Check, Known, Op, Value


class Simplifier:
    def __init__(self) -> None:
        self._ranges, self._seen = Ranges({}), set[Value]()
        # The values that a check goes into, which must stay for the check to be made.
        self._checked = set[Value]()

    def simplified(self, op: Op) -> Value:
        """Returns a constant if all of the op's elements are proved to be one number."""
        self._add(op)
        if op.dtype.is_floating_point or op.name == "constant" or op in self._checked:
            return op
        if (ramp := ramp_of(op)) and ramp.is_flat and op.name != "named_size":
            return nn.full(op.shape, ramp.start, op.dtype)
        known = self._ranges[op]
        return nn.full(op.shape, known.low, op.dtype) if known.low == known.high else op

    def _add(self, value: Value) -> None:
        if isinstance(value, Op) and value not in self._seen and not value.dtype.is_floating_point:
            self._seen.add(value)
            value.operands = [
                materialize(x.tensor) if isinstance(x, Known) else x for x in value.operands
            ]
            for operand in value.operands:
                self._add(operand)
            if isinstance(value, Check) or not self._checked.isdisjoint(value.operands):
                self._checked.add(value)
            self._ranges.add(value)

"""Bounds integers from above by formulas of named sizes, where `Ranges` has only numbers.

A mixture sorts `4 * n` choices of experts, and takes the row `order // 4` for each. The order is at
most `4 * n - 1`, so the row is at most `n - 1`, and needs no check.
"""

import torch

from distopt.torch.ir.ranges import Ranges
from distopt.torch.ir.sizes import Size, is_known_at_most
from distopt.torch.ir.values import Op, Value


class Ceilings:
    """Ops are added in their order, each after `ranges` has it."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges, self._found = ranges, dict[Value, Size]()

    def __getitem__(self, value: Value) -> Size:
        return self._found.get(value, self._ranges[value].high)

    def is_within(self, value: Value, size: Size) -> bool:
        """Whether each element is proved to be an index into a dim of that size."""
        return self._ranges[value].low >= 0 and is_known_at_most(self[value], size - 1)

    def add(self, op: Op) -> None:
        # The rules rely on ceilings that are not negative, and on ops that do not overflow.
        if op.dtype == torch.int64 and (ceiling := self._of(op)) and is_known_at_most(0, ceiling):
            self._found[op] = ceiling

    def _of(self, op: Op) -> Size | None:
        ranges, dim = self._ranges, int(op.attributes.get("dim", 0))
        match op.name, op.operands:
            case "argmax" | "argsort", [x]:
                return x.shape[dim] - 1
            case "iota", _:
                return op.shape[dim] - 1
            case "named_size", _:
                size: Size = op.attributes["size"]
                return size
            case "reshape" | "transpose" | "broadcast" | "slice" | "gather", [x, *_]:
                return self._found.get(x)
            case "sub", [x, y] if ranges[y].low >= 0 and ranges[op].low > -(2**63):
                return self._found.get(x)
            case "div", [x, y] if x in self._found and ranges[y].low > 0:
                return self[x] // ranges[y].low
            case "select", [_, x, y]:
                for lower, higher in ((x, y), (y, x)):
                    if is_known_at_most(self[lower], self[higher]):
                        return self[higher]
        return None

"""Interval analysis: which integers the elements of each value of a function can be.

A range is a few intervals, so that labels can be `0..V-1` or `-100` and nothing between. Ranges
flow forward through the ops: if `i` is in `0..9`, then `2 * i + 1` is in `1..19`. Booleans are 0
and 1. Floats are not tracked, so an integer that is converted from a float can be anything.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch

from distopt.torch.ir.sizes import Size, is_known_at_most
from distopt.torch.ir.values import Bound, Op, Value

Interval = tuple[int, int]

_MOST_INTERVALS = 3
_NEGATIONS = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_MIRRORS = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


@dataclass(frozen=True)
class Range:
    """Disjoint intervals in ascending order, each with both of its ends."""

    intervals: tuple[Interval, ...]

    @staticmethod
    def of(*intervals: Interval) -> "Range":
        merged: list[Interval] = []
        for low, high in sorted(each for each in intervals if each[0] <= each[1]):
            if merged and (low <= merged[-1][1] + 1 or len(merged) == _MOST_INTERVALS):
                merged[-1] = merged[-1][0], max(high, merged[-1][1])
            else:
                merged.append((low, high))
        return Range(tuple(merged))

    @staticmethod
    def of_type(dtype: torch.dtype) -> "Range":
        if dtype == torch.bool:
            return Range.of((0, 1))
        return Range.of((torch.iinfo(dtype).min, torch.iinfo(dtype).max))

    @staticmethod
    def of_bound(bound: Bound) -> "Range":
        """Where an end is a formula, the range is that of any size."""
        lowest = bound.lowest if isinstance(bound.lowest, int) else -_most(bound.lowest)
        ignored = [] if bound.ignored is None else [(bound.ignored, bound.ignored)]
        return Range.of((lowest, _most(bound.limit) - 1), *ignored)

    @property
    def low(self) -> int:
        return self.intervals[0][0]

    @property
    def high(self) -> int:
        return self.intervals[-1][1]

    def __bool__(self) -> bool:
        return bool(self.intervals)

    def __or__(self, other: "Range") -> "Range":
        return Range.of(*self.intervals, *other.intervals)

    def __and__(self, other: "Range") -> "Range":
        pairs = itertools.product(self.intervals, other.intervals)
        return Range.of(*((max(a[0], b[0]), min(a[1], b[1])) for a, b in pairs))

    def where(self, comparison: str, other: "Range") -> "Range":
        """Returns the integers for which the comparison can hold with one of `other`."""
        if not self or comparison == "eq":
            return self & other
        below, above = (self.low, other.high - 1), (other.low + 1, self.high)
        allowed = {
            "ne": [below, above],
            "lt": [below],
            "gt": [above],
            "le": [(self.low, other.high)],
            "ge": [(other.low, self.high)],
        }
        return self & Range.of(*allowed[comparison])


class Ranges:
    """Ops are added in their order. A value that was not added can be anything of its type."""

    def __init__(self, bounds: Mapping[Value, Bound]) -> None:
        self._found = {value: Range.of_bound(bound) for value, bound in bounds.items()}

    def __getitem__(self, value: Value) -> Range:
        return self._found.get(value) or Range.of_type(value.dtype)

    def add(self, op: Op) -> None:
        if op.dtype.is_floating_point:
            return
        self._found[op] = self._of_select(op) if op.name == "select" else self._of(op, {})
        if op.promise:
            self.assume(op, op.promise)

    def assume(self, value: Value, bound: Bound) -> None:
        self._found[value] = self[value] & Range.of_bound(bound) or Range.of_bound(bound)

    def _of(self, op: Op, assumed: Mapping[Value, Range]) -> Range:
        anything = Range.of_type(op.dtype)
        if op.name in ("argmax", "argsort"):
            return Range.of((0, _most(op.operands[0].shape[op.attributes["dim"]]) - 1))
        if any(x.dtype.is_floating_point or 0 in x.shape for x in op.operands):
            return anything
        found = _transfer(op, [assumed.get(x) or self[x] for x in op.operands])
        # An op that may overflow wraps around, and so can give anything.
        return found if found and found & anything == found else anything

    def _of_select(self, op: Op) -> Range:
        """Narrows each branch by its condition, which is how `clamp` gets its bounds."""
        condition, *branches = op.operands
        found = Range.of()
        for branch, outcome in zip(branches, (1, 0), strict=True):
            if not self[condition] & Range.of((outcome, outcome)):
                continue
            assumed = self._implied_by(condition, bool(outcome))
            own = assumed.get(branch, self[branch])
            if isinstance(branch, Op) and branch.name in _ARITHMETIC:
                own &= self._of(branch, assumed)
            found |= own
        return found

    def _implied_by(self, condition: Value, holds: bool) -> dict[Value, Range]:
        if not isinstance(condition, Op) or condition.name != "compare":
            return {}
        x, y = condition.operands
        if x.dtype.is_floating_point:
            return {}
        comparison = condition.attributes["comparison"]
        comparison = comparison if holds else _NEGATIONS[comparison]
        return {
            x: self[x].where(comparison, self[y]),
            y: self[y].where(_MIRRORS[comparison], self[x]),
        }


def _transfer(op: Op, operands: list[Range]) -> Range | None:
    """Returns the range of an op on integers, as if none overflowed, or nothing if unknown."""
    given = op.attributes
    match op.name, operands:
        case "constant", _:
            return _spanning(map(int, given["value"].tensor.aminmax()))
        case "iota", _:
            return Range.of((0, _most(op.shape[given["dim"]]) - 1))
        case "named_size", _ if is_known_at_most(0, given["size"]):
            return Range.of((0, _most(given["size"])))
        case "reshape" | "transpose" | "broadcast" | "slice" | "convert", [x]:
            return x
        case "pad" | "windows", [x]:
            return x | _spanning([int(given["value"])])
        case "concat", _:
            return Range.of(*(interval for x in operands for interval in x.intervals))
        case "gather", [table, *_]:
            return table | _spanning([0])
        case "scatter", [table, updates, *_] if given["kind"] in ("set", "max", "min"):
            return table | updates
        case "scatter_add", [updates, *_]:
            return _sums(updates, 0, _most(math.prod(op.operands[0].shape)))
        case "cumsum", [x]:
            return _sums(x, 1, _most(op.shape[given["dim"]]))
        case "reduce", [x]:
            count = math.prod(op.operands[0].shape[dim] for dim in given["dims"])
            return (
                _sums(x, count if isinstance(count, int) else 0, _most(count))
                if given["reduction"] == "sum"
                else x
            )
        case "compare", [x, y]:
            comparisons = _NEGATIONS[given["comparison"]], given["comparison"]
            return _spanning(i for i, each in enumerate(comparisons) if x.where(each, y))
        case "neg", [x]:
            return _spanning([-x.low, -x.high])
        case "abs", [x]:
            return Range.of((max(x.low, -x.high, 0), max(-x.low, x.high)))
        case "not", [x] if op.dtype == torch.bool:
            return _spanning([1 - x.low, 1 - x.high])
        case "and" | "or" | "xor", [x, y] if op.dtype == torch.bool:
            return _at_corners(getattr(operator, f"__{op.name}__"), x, y)
        case "and", _ if masks := [x.high for x in operands if x.low >= 0]:
            return Range.of((0, min(masks)))
        case "sar", [x, y] if y.low >= 0 and y.high < 8 * op.dtype.itemsize:
            return _at_corners(operator.rshift, x, y)
        case "div", [x, y] if y.low > 0 or y.high < 0:
            return _at_corners(_divide_toward_zero, x, y)
        case "rem", [x, y] if y.low > 0:
            return Range.of((max(min(x.low, 0), 1 - y.high), min(max(x.high, 0), y.high - 1)))
        case name, [x, y] if name in _ARITHMETIC:
            return _at_corners(_ARITHMETIC[name], x, y)
    return None


# These ops are monotonic in each operand, so their extremes are at the corners.
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": max,
    "min": min,
}


def _divide_toward_zero(x: int, y: int) -> int:
    return x // y if (x < 0) == (y < 0) else -(-x // y)


def _spanning(integers: Iterable[int]) -> Range:
    listed = list(integers)
    return Range.of((min(listed), max(listed)))


def _at_corners(function: Callable[[int, int], int], x: Range, y: Range) -> Range:
    return _spanning(function(a, b) for a in (x.low, x.high) for b in (y.low, y.high))


def _most(size: Size) -> int:
    """A formula is bounded by the limit on a tensor's elements."""
    return size if isinstance(size, int) else 2**48


def _sums(x: Range, fewest: int, most: int) -> Range:
    return _at_corners(operator.mul, x, Range.of((fewest, most)))

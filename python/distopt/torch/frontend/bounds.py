"""Makes a step fail where PyTorch would raise for an integer that is out of range.

In the IR such an index reads zero. The converters leave a `Check` before each op that would raise,
and each check is resolved here in the cheapest way that is sound. For a table of 100 rows:

    embedding(ids)        The input `ids` gets the bound 100, which the runtime checks.
    embedding(ids % 100)  Interval analysis proves that the index is in range.
    embedding(ids + 1)    The step returns a scalar, which the runtime reads afterwards.
"""

from collections.abc import Iterator

from distopt.torch.frontend.translator import append_new
from distopt.torch.ir import backward_passes, input_bounds, nn
from distopt.torch.ir.ceilings import Ceilings
from distopt.torch.ir.ranges import Range, Ranges
from distopt.torch.ir.values import Check, Function, Op, Origin, Value, needed_by


def guard_indices(function: Function) -> None:
    function.bounds = input_bounds.of_inputs(function)
    ranges = Ranges(function.bounds)
    ceilings = Ceilings(ranges)
    ops: list[Op] = []
    for op in function.ops:
        op.operands = [_unchecked(operand) for operand in op.operands]
        if not isinstance(op, Check):
            ranges.add(op)
            ceilings.add(op)
            ops.append(op)
            continue
        if op.named_size and ceilings.is_within(op.operands[0], op.named_size):
            continue
        origin = op.origin or Origin()
        for offender in _offenders(op, ranges[op.subject]):
            result = append_new(offender, origin, ops)
            function.checks[result] = f"{op.message}, {origin.describe()}"
        # A step in which the check fails has no effect, so later ops may rely on it.
        ranges.assume(op.subject, op.bound)
    function.results = {name: _unchecked(value) for name, value in function.results.items()}
    function.updates = {name: _unchecked(value) for name, value in function.updates.items()}
    used = {*function.results.values(), *function.updates.values(), *function.checks}
    function.ops = needed_by(used | set(filter(backward_passes.is_marker, ops)), ops)


def _unchecked(value: Value) -> Value:
    return value.operands[0] if isinstance(value, Check) else value


def _offenders(check: Check, possible: Range) -> Iterator[Value]:
    """Yields, for each end of the bound that can be passed, the worst offender or else zero."""
    subject, bound = check.subject, check.bound
    ends = ("ge", bound.limit, "max"), ("lt", bound.lowest, "min")
    for comparison, end, furthest in ends if 0 not in subject.shape else ():
        if isinstance(end, int):
            past = possible.where(comparison, Range.of((end, end)))
            if past & Range.of_bound(bound) == past:
                continue
        is_past = nn.compare(comparison, subject, end)
        if bound.ignored is not None:
            is_past = nn.binary("and", is_past, nn.compare("ne", subject, bound.ignored))
        yield nn.reduce(furthest, nn.select(is_past, subject, 0), range(subject.rank))

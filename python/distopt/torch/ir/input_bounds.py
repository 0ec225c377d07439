"""Finds the range of the inputs whose integers reach a check unchanged.

If `ids` is only reshaped on its way to an embedding of 100 rows, the argument gets the bound 100.
The runtime then refuses a bad batch as it is written, at no cost to the step, and can also generate
a valid batch.
"""

from collections import defaultdict
from collections.abc import Iterator

import torch

from distopt.torch.ir.values import Argument, Bound, Check, Function, Op, Value

_MOVEMENTS = {"reshape", "transpose", "broadcast", "slice", "pad", "concat"}

Users = dict[Value, list[Op]]


def of_inputs(function: Function) -> dict[Value, Bound]:
    users: Users = defaultdict(list)
    for op in function.ops:
        for operand in dict.fromkeys(op.operands):
            users[operand].append(op)
    inputs = [argument for argument in function.arguments if argument.role == "input"]
    return {each: bound for each in inputs if (bound := _bound(each, users))}


def _bound(argument: Argument, users: Users) -> Bound | None:
    """Admits every batch that PyTorch takes. A check of a slice says nothing about the rest."""
    uses = list(_uses(argument, users, sees_all=True))
    if of_all := [bound for bound, sees_all in uses if bound and sees_all]:
        return _strictest(of_all)
    of_parts = [bound for bound, _ in uses if bound]
    return _loosest(of_parts) if uses and len(of_parts) == len(uses) else None


def _uses(value: Value, users: Users, sees_all: bool) -> Iterator[tuple[Bound | None, bool]]:
    """Yields each use's bound, if any, and whether the use sees all of the input."""
    checks = [x for x in users[value] if isinstance(x, Check) and x.subject is value]
    bounds = [x.bound for x in checks if x.bound.lowest == 0 and isinstance(x.bound.limit, int)]
    for bound in bounds:
        yield bound, sees_all
    for user in users[value]:
        if user.name in _MOVEMENTS or _widens(user):
            uses = _uses(user, users, sees_all and user.name != "slice")
        else:
            uses = iter([(None, sees_all)])
        # A value that is checked here is bounded whatever its unchecked uses do.
        yield from (use for use in uses if use[0] or not bounds)


def _widens(op: Op) -> bool:
    if op.name != "convert" or op.dtype != torch.int64:
        return False
    source = op.operands[0].dtype
    return not source.is_floating_point and source != torch.bool


def _admits(bound: Bound, index: int) -> bool:
    return 0 <= index < bound.limit or index == bound.ignored


def _strictest(bounds: list[Bound]) -> Bound:
    plain = Bound(min(bound.limit for bound in bounds))
    for ignored in _ignored_outside(plain, bounds):
        if all(_admits(bound, ignored) for bound in bounds):
            return Bound(plain.limit, ignored)
    return plain


def _loosest(bounds: list[Bound]) -> Bound | None:
    plain = Bound(max(bound.limit for bound in bounds))
    ignored = _ignored_outside(plain, bounds)
    return Bound(plain.limit, *ignored) if len(ignored) <= 1 else None


def _ignored_outside(plain: Bound, bounds: list[Bound]) -> list[int]:
    ignored = {bound.ignored for bound in bounds if bound.ignored is not None}
    return sorted(index for index in ignored if not _admits(plain, index))

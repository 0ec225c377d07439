"""Turns a model's own checks of its data into checks that each step makes.

    if loss.isnan():                        assert (ids >= 0).all(), "negative id"
        raise ValueError("diverged")

Such a branch depends on data, but the bytecode shows that one of its sides only raises. So the
trace takes the other side, and a step that would have raised fails instead.
"""

import dis
import itertools
import linecache
import re
import sys
from types import FrameType

import torch

from distopt.torch.source import code

# These instructions go elsewhere, or have an effect that a handler of the error could see.
_LEAVES = re.compile("JUMP|RETURN|FOR_ITER|YIELD|STORE_(ATTR|SUBSCR|GLOBAL)")


def assume_no_raise(condition: torch.Tensor) -> bool | None:
    """Returns the condition's value with which the caller's branch does not raise, if one does."""
    frame = sys._getframe()
    while code.package_of(frame) == "distopt" and frame.f_back:
        frame = frame.f_back
    if (found := _find_raise(frame)) is None:
        return None
    raises_if, line = found
    statement = linecache.getline(frame.f_code.co_filename, line).strip()
    holds = condition.logical_not() if raises_if else condition.bool()
    torch._assert_async(holds, f"the model's own check has failed: `{statement}`")
    return not raises_if


def _find_raise(frame: FrameType) -> tuple[bool, int] | None:
    """Returns the value of the frame's condition that leads straight to a `raise`, and its line."""
    bytecode = dis.Bytecode(frame.f_code)
    instructions = [each for each in bytecode if each.opname not in ("TO_BOOL", "EXTENDED_ARG")]
    jump = next(each for each in instructions if each.offset >= frame.f_lasti)
    if not jump.opname.startswith("POP_JUMP"):
        return None
    jumps_if = jump.opname.endswith("TRUE")
    for value, start in (not jumps_if, jump.offset + 1), (jumps_if, jump.argval):
        way = (each for each in instructions if each.offset >= start)
        for each in itertools.takewhile(lambda x: not _LEAVES.search(x.opname), way):
            if each.opname == "RAISE_VARARGS":
                return value, (each.positions and each.positions.lineno) or frame.f_lineno
    return None

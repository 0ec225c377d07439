"""Turns a model's own checks of its data into checks that each step makes.

    if loss.isnan():                        assert (ids >= 0).all(), "negative id"
        raise ValueError("diverged")

Such a branch depends on data, but one of its two ways only raises. So the trace goes the other way,
and a step that would have raised fails instead.
"""

import dis
import itertools
import sys
from types import FrameType

import torch

from distopt.frontend.host import code

_LEAVES = ("JUMP", "RETURN", "FOR_ITER", "YIELD", "STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL")


def assume_no_raise(condition: torch.Tensor) -> bool | None:
    """Returns the condition's value with which the caller's branch does not raise, if one does."""
    frame = sys._getframe()
    while code.package_of(frame) == "distopt" and frame.f_back:
        frame = frame.f_back
    if (outcome := _outcome_without_raise(frame)) is not None:
        holds = condition.bool() if outcome else condition.logical_not()
        torch._assert_async(holds, "the model's own check of its data has failed")
    return outcome


def _outcome_without_raise(frame: FrameType) -> bool | None:
    bytecode = dis.Bytecode(frame.f_code)
    instructions = [each for each in bytecode if each.opname not in ("TO_BOOL", "EXTENDED_ARG")]
    jump = next(each for each in instructions if each.offset >= frame.f_lasti)
    if not jump.opname.startswith("POP_JUMP"):
        return None
    jumps_if = jump.opname.endswith("TRUE")
    if _only_raises([each for each in instructions if each.offset > jump.offset]):
        return jumps_if
    if _only_raises([each for each in instructions if each.offset >= jump.argval]):
        return not jumps_if
    return None


def _only_raises(instructions: list[dis.Instruction]) -> bool:
    names = (each.opname for each in instructions)
    return "RAISE_VARARGS" in itertools.takewhile(lambda x: not any(y in x for y in _LEAVES), names)

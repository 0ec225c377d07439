"""The sharding rules of custom ops, which are written like einsums.

A rule has an entry for each tensor argument and for each result. In `"... _, _ -> ... _"`, `...`
stands for any leading dims, and `_` for a dim that the op needs in full.
"""

import re
import string
from collections.abc import Sequence
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

from distopt.runtime.errors import Error
from distopt.torch.source.problems import Unsupported

Op = torch._ops.OpOverload
UNSHARDED = "_"

_ENTRY = re.compile(r"[a-z_]*(\.\.\.)?[a-z_]*")
# These namespaces hold PyTorch's own ops, and the markers of a trace.
_NOT_CUSTOM = ("aten", "prims", "prim", "profiler", "export", "distopt")

_rules: dict[Op, tuple[list[str], list[str]]] = {}


def is_custom(op: object) -> bool:
    return isinstance(op, Op) and op.namespace not in _NOT_CUSTOM


def overload_of(op: Any) -> Any:
    """Takes what `torch.library.custom_op` returns, or an op of `torch.ops` with one overload."""
    if isinstance(op, CustomOpDef):
        return op._opoverload
    is_packet = isinstance(op, torch._ops.OpOverloadPacket)
    return op.default if is_packet and op.overloads() == ["default"] else op


def register(op: object, rule: str) -> None:
    overload = overload_of(op)
    if not is_custom(overload):
        raise Error(f"only a custom op of torch.library takes a rule, and {op!r} is none")
    sides = [side.split(",") for side in "".join(rule.split()).split("->")]
    counts = [len(_tensors_in(x)) for x in (overload._schema.arguments, overload._schema.returns)]
    if list(map(len, sides)) != counts:
        raise Error(
            f'the rule "{rule}" must have {counts[0]} entries before "->" and {counts[1]} after '
            f"it, one for each tensor of {overload._schema}"
        )
    for entry in (*sides[0], *sides[1]):
        letters = re.findall("[a-z]", entry)
        if not _ENTRY.fullmatch(entry) or len(set(letters)) < len(letters):
            raise Error(
                f'the rule\'s "{entry}" may hold different small letters, "_" and one "..."'
            )
    if unknown := set(re.findall(r"[a-z]|\.\.\.", ",".join(sides[1]))) - set(
        re.findall(r"[a-z]|\.\.\.", ",".join(sides[0]))
    ):
        raise Error(f'the rule "{rule}" has "{min(unknown)}" in a result, but in no argument')
    _rules[overload] = sides[0], sides[1]


def letters_for(op: Op, arguments: dict[str, Any], results: Any) -> list[str]:
    """Returns a letter or `_` for each dim of each tensor of a call, with the results last.

    An op without a rule is replicated. An absent tensor has no entry, and a list repeats its own.
    """
    given = [arguments[each.name] for each in _tensors_in(op._schema.arguments)]
    returned = [results] if len(op._schema.returns) == 1 else results
    entries = (
        [*_rules[op][0], *_rules[op][1]] if op in _rules else [None] * len([*given, *returned])
    )
    shaped = [
        (entry, tensor.shape)
        for entry, value in zip(entries, [*given, *returned], strict=True)
        for tensor in (value if isinstance(value, list | tuple) else [value])
        if tensor is not None
    ]
    return _without_broadcasts([_expanded(*each) for each in shaped], [x for _, x in shaped])


def _tensors_in(arguments: Sequence[Any]) -> list[Any]:
    return [each for each in arguments if "Tensor" in str(each.type)]


def _expanded(entry: str | None, shape: Sequence[Any]) -> str:
    """The dims of `...` get capital letters, and are aligned at their ends, as in broadcasting."""
    if entry is None:
        return UNSHARDED * len(shape)
    before, dots, after = entry.partition("...")
    count = len(shape) - len(before + after)
    if count < 0 or (count and not dots):
        raise Unsupported(f'with a tensor of {len(shape)} dims for the "{entry}" of its rule')
    return before + string.ascii_uppercase[:count][::-1] + after


def _without_broadcasts(entries: list[str], shapes: list[Sequence[Any]]) -> list[str]:
    """A dim of size 1 is never sharded, so it may stand against a larger one."""
    sizes: dict[str, Any] = {}
    for entry, shape in zip(entries, shapes, strict=True):
        for letter, size in zip(entry, shape, strict=True):
            if letter != UNSHARDED and size != 1 and sizes.setdefault(letter, size) != size:
                name = "..." if letter.isupper() else letter
                raise Unsupported(
                    f'with the sizes {sizes[letter]} and {size} for its rule\'s "{name}"'
                )
    return [
        "".join(UNSHARDED if size == 1 else letter for letter, size in zip(*each, strict=True))
        for each in zip(entries, shapes, strict=True)
    ]

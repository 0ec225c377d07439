"""Turns a call of a custom op into an `nn.custom_call`, and gives the ranks its routine."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._library.utils import zip_schema
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only, tree_structure, tree_unflatten
from torch.utils.dlpack import from_dlpack

from distopt.runtime import routines
from distopt.torch.custom import rules, trial
from distopt.torch.ir.values import ELEMENT_TYPES, MultiResultOp, Result, Type, Value
from distopt.torch.source.problems import Unsupported

Tensor = torch.Tensor

_PLAIN = (type(None), int, float, complex, str, torch.dtype, torch.device, torch.layout)
# The routines whose rules have held in a trial, each with its spec.
_tried: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class _Routine:
    """An op with its arguments. The class `Tensor` holds the place of each tensor among them."""

    op: rules.Op
    arguments: dict[str, Any]
    # The types of the operands, and then of the results. The ranks know no unsigned types.
    dtypes: list[torch.dtype]

    def __str__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        unsigned = [place for place, dtype in enumerate(self.dtypes) if dtype == torch.uint8]
        return f"{self.op.name()}({shown.replace(repr(Tensor), '_')}){unsigned or ''}"

    def call(self, operands: Sequence[Tensor]) -> list[Tensor]:
        given = iter(operands)
        arguments = tree_map(lambda x: next(given) if x is Tensor else x, self.arguments)
        return list(tree_leaves(self.op(**arguments)))

    def run(self, capsules: list[object], stream: int | None) -> None:
        """Runs on a rank's thread, on that rank's memory."""
        tensors = [
            tensor.view(dtype) if dtype == torch.uint8 else tensor
            for tensor, dtype in zip(map(from_dlpack, capsules), self.dtypes, strict=True)
        ]
        count = sum(x is Tensor for x in tree_leaves(self.arguments))
        with _on_stream(stream, tensors[0].device):
            for place, result in zip(tensors[count:], self.call(tensors[:count]), strict=True):
                if (result.shape, result.dtype) != (place.shape, place.dtype):
                    raise ValueError(
                        f"it returned {result.dtype} {list(result.shape)} where its fake and its "
                        f"rule promise {place.dtype} {list(place.shape)}"
                    )
                place.copy_(result)


def convert(node: torch.fx.Node, args: Any, kwargs: Any, types: list[Type]) -> Any:
    """`args` and `kwargs` are the node's own, with a `Value` for each tensor."""
    op: Any = node.target
    arguments, returned = _by_name(op, args, kwargs), node.meta["val"]
    operands = [x for x in tree_leaves(arguments) if isinstance(x, Value)]
    dtypes = [x.dtype for x in operands] + [x.dtype for x in types]
    routine = _Routine(op, tree_map_only(Value, lambda _: Tensor, arguments), dtypes)
    _check(routine, has_tensors=bool(operands and types))
    entries = rules.letters_for(op, arguments, _shaped_like(returned, types))
    spec = f"{','.join(entries[: len(operands)])}->{','.join(entries[len(operands) :])}"
    if (str(routine), spec) not in _tried:
        traced = torch.fx.map_arg(_by_name(op, node.args, node.kwargs), lambda x: x.meta["val"])
        trial.try_rule(
            routine.call, entries, [x for x in tree_leaves(traced) if isinstance(x, Tensor)]
        )
        _tried.add((str(routine), spec))
    routines.register(str(routine), routine.run)
    call = MultiResultOp("custom_call", operands, types, callee=str(routine), spec=spec)
    return _shaped_like(returned, [Result(call, number) for number in range(len(types))])


def _by_name(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    defaults = {each.name: each.default_value for each in op._schema.arguments}
    return defaults | {each.name: value for each, value in zip_schema(op._schema, args, kwargs)}


def _shaped_like(returned: Any, leaves: list[Any]) -> Any:
    return tree_unflatten(leaves, tree_structure(returned))


def _check(routine: _Routine, *, has_tensors: bool) -> None:
    if torch.Tag.nondeterministic_seeded in routine.op.tags:
        raise Unsupported("as a custom op that draws random numbers; pass it the noise")
    if not has_tensors:
        raise Unsupported("as a custom op that takes or returns no tensor")
    for dtype in set(routine.dtypes) - {*ELEMENT_TYPES, torch.uint8}:
        raise Unsupported(f"on {dtype}")
    if not all(x is Tensor or isinstance(x, _PLAIN) for x in tree_leaves(routine.arguments)):
        raise Unsupported("with an argument that is neither a tensor nor a plain value")


def _on_stream(stream: int | None, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if stream is None:
        return contextlib.nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(stream, device))

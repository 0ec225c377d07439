"""Turns a call of a custom op into an `nn.custom_call`, and gives the ranks its routine."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._library.utils import zip_schema
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from distopt.runtime import routines
from distopt.torch.custom import rules, trial
from distopt.torch.ir.values import Result, Several, Type, Value
from distopt.torch.source.problems import Unsupported

Tensor = torch.Tensor

_PLAIN = (type(None), int, float, complex, str, torch.dtype, torch.device, torch.layout)
# The routines whose rules have held in a trial, each with its spec.
_tried: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class _Routine:
    """An op, with all of its arguments but the tensors, whose places hold the class `Tensor`."""

    op: rules.Op
    arguments: dict[str, Any]

    def __str__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.op.name()}({shown.replace(repr(Tensor), '_')})"

    def call(self, operands: Sequence[Tensor]) -> list[Tensor]:
        leaves, structure = tree_flatten(self.arguments)
        given = iter(operands)
        arguments = tree_unflatten([next(given) if x is Tensor else x for x in leaves], structure)
        return [x for x in tree_leaves(self.op(**arguments)) if x is not None]

    def run(self, capsules: list[object], stream: int | None) -> None:
        """Runs on a rank's thread, on that rank's memory."""
        tensors = [torch.from_dlpack(capsule) for capsule in capsules]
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
    if op._schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags:
        raise Unsupported("as a custom op that writes its arguments or draws random numbers")
    arguments = {each.name: each.default_value for each in op._schema.arguments}
    arguments |= {each.name: value for each, value in zip_schema(op._schema, args, kwargs)}
    operands = [x for x in tree_leaves(arguments) if isinstance(x, Value)]
    returned = node.meta["val"]
    if not (operands and types and all(isinstance(x, Tensor) for x in tree_leaves(returned))):
        raise Unsupported("as a custom op that takes no tensor, or returns anything else")
    routine = _Routine(op, tree_map_only(Value, lambda _: Tensor, arguments))
    if not all(x is Tensor or isinstance(x, _PLAIN) for x in tree_leaves(routine.arguments)):
        raise Unsupported("with an argument that is neither a tensor nor a plain value")

    remaining = iter(types)
    entries = rules.letters_for(
        op, arguments, tree_map_only(Tensor, lambda _: next(remaining), returned)
    )
    spec = f"{','.join(entries[: len(operands)])}->{','.join(entries[len(operands) :])}"
    if (key := (str(routine), spec)) not in _tried:
        nodes = {each.name: x for each, x in zip_schema(op._schema, node.args, node.kwargs)}
        ordered = tree_leaves([nodes.get(name) for name in arguments])
        examples = [x.meta["val"] for x in ordered if isinstance(x, torch.fx.Node)]
        trial.try_rule(routine.call, entries, [x for x in examples if isinstance(x, Tensor)])
        _tried.add(key)
    routines.register(str(routine), routine.run)
    call = Several("custom_call", operands, types, callee=str(routine), spec=spec)
    results = (Result(call, number) for number in range(len(types)))
    return tree_map_only(Tensor, lambda _: next(results), returned)


def _on_stream(stream: int | None, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if stream is None:
        return contextlib.nullcontext()
    return torch.cuda.stream(torch.cuda.ExternalStream(stream, device))

"""The ops of a traced update, in which equal computations are one value.

A parameter's inputs are known only by their types. So all parameters of one shape lead to the same
values: their ops are converted once, and they share one function.
"""

from collections.abc import Hashable, Mapping

import torch

from distopt.torch.ir import constants, literals, nn
from distopt.torch.ir.sizes import numbers
from distopt.torch.ir.values import Argument, Check, Function, Known, Op, Role, Type, Value


class Untraceable(BaseException):
    """The text completes "it ...". The step's own `except Exception` must not catch a refusal."""


class Graph:
    def __init__(self) -> None:
        self._arguments: dict[tuple[str, Role, Type], Argument] = {}
        self._ops: dict[Hashable, Op] = {}
        # Each op's kind is all of it but its operands. The ops are in the order of their creation.
        self._kinds: dict[Value, Hashable] = {}
        self._joined: dict[tuple[Value, Value, Value], Value] = {}

    def argument(self, name: str, role: Role, type_: Type) -> Argument:
        if (key := (name, role, type_)) not in self._arguments:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                example = torch.empty(numbers(type_.shape), dtype=type_.dtype, device="meta")
                self._arguments[key] = Argument(name, role, example)
        return self._arguments[key]

    def add(self, value: Value) -> Value:
        """Returns the graph's own value for what a converter has built."""
        if isinstance(value, Known):
            value = constants.materialize(value.tensor)
        if isinstance(value, Check):
            return self.add(value.operands[0])
        if not isinstance(value, Op) or value in self._kinds:
            return value
        value.operands = [self.add(operand) for operand in value.operands]
        attributes = tuple(
            (name, literals.attribute(x)) for name, x in value.attributes.items() if x is not None
        )
        kind = (value.name, value.type, attributes)
        op = self._ops.setdefault((kind, *value.operands), value)
        self._kinds.setdefault(op, kind)
        return op

    def join(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        """Selects between two values, as early in their computation as possible.

        `f(a)` and `f(b)` become `f(select(a, b))`, so two paths do their common work once.
        """
        joined, pending = self._joined, [(if_true, if_false)]
        while pending:
            a, b = pending[-1]
            if a is b:
                result = a
            elif (condition, a, b) in joined:
                result = joined[condition, a, b]
            elif pairs := self._operand_pairs(a, b):
                assert isinstance(a, Op)
                if missing := [pair for pair in pairs if (condition, *pair) not in joined]:
                    pending += missing
                    continue
                operands = [joined[condition, *pair] for pair in pairs]
                result = self.add(Op(a.name, operands, a.shape, a.dtype, **a.attributes))
            else:
                result = self.add(nn.select(condition, a, b))
            joined[condition, *pending.pop()] = result
        return joined[condition, if_true, if_false]

    def function(self, arguments: list[Argument], updates: Mapping[Argument, Value]) -> Function:
        """The settings that the updates read come after `arguments`."""
        needed, pending = set[Value](), list(updates.values())
        while pending:
            if (value := pending.pop()) not in needed:
                needed.add(value)
                pending += value.operands if isinstance(value, Op) else ()
        settings = [x for x in self._arguments.values() if x.role == "setting" and x in needed]
        ops = [op for op in self._ops.values() if op in needed]
        return Function([*arguments, *settings], ops, {}, dict(updates))

    def _operand_pairs(self, a: Value, b: Value) -> list[tuple[Value, Value]]:
        """Pairs the operands of two ops that differ in nothing else."""
        if not (isinstance(a, Op) and isinstance(b, Op) and self._kinds[a] == self._kinds[b]):
            return []
        is_alike = [x.type for x in a.operands] == [x.type for x in b.operands]
        return list(zip(a.operands, b.operands, strict=True)) if is_alike else []


def constant_of(value: Value) -> torch.Tensor | None:
    """Returns the scalar that a value of one element is known to hold."""
    is_known = isinstance(value, Op) and value.name == "constant" and set(value.shape) <= {1}
    return value.attributes["value"].tensor if isinstance(value, Op) and is_known else None

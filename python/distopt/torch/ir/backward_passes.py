"""Turns the traced backward pass of each `torch.autograd.Function` into the body of an op.

Until then a function is one list of ops, so that its checks are resolved as any others are:

    call = function_call(value, x)               call = custom_gradient(value, x, s) {
    y = function_output(value, call)               ^(g, s): yield g * s
    ...                                   ->     }
    g = incoming_gradient()                      y = result 0 of call
    outgoing_gradients(g * s)

Whatever a backward pass computes is in its body, and the earlier values that it reads are saved.
"""

import copy
from collections.abc import Sequence

import torch

from distopt.torch.ir.values import CustomGradient, Function, Op, Result, Value, needed_by

_CALL, _OUTPUT = "function_call", "function_output"
_INCOMING, _OUTGOING = "incoming_gradient", "outgoing_gradients"


def outputs(call: int, values: Sequence[Value], inputs: Sequence[Value]) -> list[Op]:
    marker = Op(_CALL, [*values, *inputs], (), torch.float32, call=call, outputs=len(values))
    return [Op(_OUTPUT, [marker], x.shape, x.dtype, number=i) for i, x in enumerate(values)]


def incoming(call: int, like: Sequence[Value]) -> list[Op]:
    return [Op(_INCOMING, [], x.shape, x.dtype, call=call, number=i) for i, x in enumerate(like)]


def outgoing(call: int, gradients: Sequence[Value], positions: list[int]) -> Op:
    return Op(_OUTGOING, [*gradients], (), torch.float32, call=call, positions=positions)


def is_marker(op: Op) -> bool:
    """Whether the op bounds a backward pass, and so must stay although no result uses it."""
    return op.name in (_INCOMING, _OUTGOING)


def outline(function: Function) -> list[tuple[str, Op]]:
    """Replaces the markers. Returns what cannot be compiled, each with an op that shows where."""
    calls = {op.attributes["call"]: op for op in function.ops if op.name == _CALL}
    if not calls and not any(map(is_marker, function.ops)):
        return []
    places = {op: place for place, op in enumerate(function.ops)}
    gradients: dict[int, list[Op]] = {}
    replaced: dict[Value, Op] = {}
    problems = []
    for op in function.ops:
        if op.name == _INCOMING:
            gradients.setdefault(op.attributes["call"], []).append(op)
        elif op.name == _OUTGOING and (call := calls.get(op.attributes["call"])):
            taken = gradients[op.attributes["call"]]
            custom = _custom_gradient(call, taken, function.ops[places[taken[0]] : places[op] + 1])
            if any(isinstance(x, Op) and places[x] > places[call] for x in custom.operands):
                problems.append(("a custom backward pass that reads a tensor of a later op", call))
            replaced[call] = custom
    for op in function.ops:
        if op.name == _OUTPUT:
            replaced[op] = _output(op, replaced)
    _substitute(function, replaced)
    what = "a custom backward pass that stores, prints or checks a gradient"
    return problems + [(what, op) for op in function.ops if op.name == _INCOMING]


def _custom_gradient(call: Op, gradients: list[Op], traced: list[Op]) -> CustomGradient:
    """`traced` are the ops of the backward pass, from its first marker to its last."""
    *inner, end = traced
    inside: dict[Value, Value] = {x: Value(x.shape, x.dtype) for x in gradients}
    arguments, saved, body = list(inside.values()), list[Value](), list[Op]()

    def within(value: Value) -> Value:
        if value not in inside:
            saved.append(value)
            arguments.append(inside.setdefault(value, Value(value.shape, value.dtype)))
        return inside[value]

    for op in needed_by(set(end.operands), inner):
        if op not in inside:
            body.append(copy.copy(op))
            body[-1].operands, inside[op] = list(map(within, op.operands)), body[-1]
    yielded, count = list(map(within, end.operands)), call.attributes["outputs"]
    inputs = [call.operands[count + position] for position in end.attributes["positions"]]
    custom = CustomGradient(call.operands[:count], [*inputs, *saved], arguments, body, yielded)
    custom.origin = call.origin
    return custom


def _output(marker: Op, replaced: dict[Value, Op]) -> Op:
    """If the loss's gradient never reaches a call, its outputs are plain values."""
    (call,), number = marker.operands, marker.attributes["number"]
    assert isinstance(call, Op)
    if isinstance(custom := replaced.get(call), CustomGradient):
        output: Op = Result(custom, number)
    else:
        output = Op("stop_gradient", [call.operands[number]], marker.shape, marker.dtype)
    output.origin = marker.origin
    return output


def _substitute(function: Function, replaced: dict[Value, Op]) -> None:
    """Also removes the ops that only the backward passes have used."""
    function.results = {name: replaced.get(x, x) for name, x in function.results.items()}
    function.updates = {name: replaced.get(x, x) for name, x in function.updates.items()}
    ops = [replaced.get(op, op) for op in function.ops]
    for op in ops:
        op.operands = [replaced.get(operand, operand) for operand in op.operands]
    used = {*function.results.values(), *function.updates.values(), *function.checks}
    function.ops = needed_by(used, ops)

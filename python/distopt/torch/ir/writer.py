"""Prints a function as MLIR text.

Every op is printed in MLIR's generic form, so this module knows no op's syntax. The Python type of
an attribute's value decides its MLIR type; see `literals.attribute`. For example,
`Op("softmax", [x], (2, 3), torch.float32, dim=1, masked=True)` in the module `head` becomes

    %softmax = "nn.softmax"(%x) <{dim = 1 : i64, masked = unit}> {nn.module = "head"}
        : (tensor<2x3xf32>) -> tensor<2x3xf32>

`dist-opt` prints the same op as `nn.softmax %x along 1 masked`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from distopt.torch.ir import literals
from distopt.torch.ir.sizes import symbols_of
from distopt.torch.ir.values import (
    Argument,
    Attribute,
    Bound,
    CustomGradient,
    Function,
    MultiResultOp,
    Op,
    Origin,
    Result,
    Value,
)


def write(
    function: Function,
    *,
    locations: bool,
    example: Mapping[str, int] | None = None,
    updates: Iterable[str] = (),
) -> str:
    """The compiler tunes the program for the values that `example` gives to its symbols.

    `updates` are the texts of the optimizer's functions.
    """
    lines = [*_lines_of(function, "@main", locations), *updates]
    if example:
        symbols = _entries({literals.string(name): size for name, size in example.items()})
        about = _entries({"dist.conditions": function.conditions or None})
        about = f"{about}{', ' if about else ''}dist.example = {{{symbols}}}"
        lines = [f"module attributes {{{about}}} {{", *lines, "}"]
    return "\n".join([*lines, ""])


def write_update(function: Function, name: str) -> str:
    """Writes a function by which the optimizer updates one parameter."""
    return "\n".join(_lines_of(function, f"private @{name}", locations=False))


def write_standalone(function: Function, *, locations: bool) -> str:
    """Writes a function for the tools, with the example that it was traced with."""
    example = symbols_of(*(size for each in function.arguments for size in each.shape))
    return write(function, locations=locations, example=example)


def _lines_of(function: Function, symbol: str, locations: bool) -> list[str]:
    names = _Names()
    arguments = ",\n".join(
        f"    {names.define(argument, argument.name)}: {literals.tensor_type(argument)} "
        f"{{{', '.join(_argument_attributes(argument, function.bounds.get(argument)))}}}"
        for argument in function.arguments
    )
    results = [
        (value, f"dist.name = {literals.string(name)}") for name, value in function.results.items()
    ]
    results += [
        (value, f"dist.updates = {function.arguments.index(buffer)} : i64")
        for buffer, value in function.updates.items()
    ]
    results += [
        (value, f'dist.name = "checks.{number}", dist.check = {literals.string(message)}')
        for number, (value, message) in enumerate(function.checks.items())
    ]
    declared = ", ".join(f"{literals.tensor_type(value)} {{{about}}}" for value, about in results)
    lines = [f"func.func {symbol}(", arguments, f") -> ({declared}) {{"]
    lines += _block(function.ops, names, locations)
    values = ", ".join(names[value] for value, _ in results)
    types = ", ".join(literals.tensor_type(value) for value, _ in results)
    return [*lines, f"  return {values} : {types}", "}"]


class _Names(dict[Value, str]):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[str] = Counter()

    def define(self, value: Value, hint: str) -> str:
        """No stem has a `-`, so a numbered name cannot be another's stem."""
        stem = re.sub(r"[^A-Za-z0-9_.]|^(?=[0-9]|$)", "_", hint)
        count = self._counts[stem]
        self._counts[stem] += 1
        self[value] = f"%{stem}-{count}" if count else f"%{stem}"
        return self[value]


def _block(ops: list[Op], names: _Names, locations: bool) -> list[str]:
    lines = []
    # Constants belong to no module, so equal constants are printed once.
    constants: dict[str, Op] = {}
    for op in ops:
        if isinstance(op, Result):
            names[op] = f"{names[op.operands[0]]}#{op.number}"
            continue
        is_constant = op.name == "constant"
        origin = op.origin if op.origin and not is_constant else Origin()
        text = _generic_form(op, names, origin, locations)
        if is_constant and constants.setdefault(text, op) is not op:
            names[op] = names[constants[text]]
        else:
            count = f":{len(op.types)}" if isinstance(op, MultiResultOp) else ""
            lines.append(f"  {names.define(op, op.name)}{count} = {text}")
    return lines


def _body(op: CustomGradient, names: _Names, locations: bool) -> str:
    arguments = (f"{names.define(x, 'given')}: {literals.tensor_type(x)}" for x in op.arguments)
    lines = [f"^backward({', '.join(arguments)}):", *_block(op.body, names, locations)]
    values, types = (
        ", ".join(map(show, op.yielded)) for show in (names.__getitem__, literals.tensor_type)
    )
    return "\n  ".join(["({", *lines, f'  "nn.yield"({values}) : ({types}) -> ()', "})"])


def _argument_attributes(argument: Argument, bound: Bound | None) -> list[str]:
    found = [f"dist.name = {literals.string(argument.name)}"]
    if argument.aliases:
        found.append(f"dist.aliases = [{', '.join(map(literals.string, argument.aliases))}]")
    found.append(f'dist.role = "{argument.role}"')
    if argument.always_updated:
        found.append("dist.always_updated")
    if argument.accumulation:
        found.append(f'dist.accumulation = "{argument.accumulation}"')
    if init := argument.distribution:
        mean, deviation = literals.double(init.mean), literals.double(init.deviation)
        uniform = ", uniform" if init.is_uniform else ""
        found.append(f"dist.init = {{mean = {mean}, deviation = {deviation}{uniform}}}")
    if bound:
        found.append(f"dist.bound = {bound.limit} : i64")
    if bound and bound.ignored is not None:
        found.append(f"dist.ignored = {bound.ignored} : i64")
    return found


def _generic_form(op: Op, names: _Names, origin: Origin, locations: bool) -> str:
    marks = {
        "nn.module": origin.module or None,
        "dist.recompute": origin.checkpoint,
        "nn.full_precision": origin.is_full_precision,
    }
    parts = [f'"nn.{op.name}"({", ".join(names[operand] for operand in op.operands)})']
    result = literals.tensor_type(op)
    if isinstance(op, CustomGradient):
        parts.append(_body(op, names, locations))
    if isinstance(op, MultiResultOp):
        result = f"({', '.join(map(literals.tensor_type, op.types))})"
    if properties := _entries(op.attributes):
        parts.append(f"<{{{properties}}}>")
    if attributes := _entries(marks):
        parts.append(f"{{{attributes}}}")
    types = ", ".join(map(literals.tensor_type, op.operands))
    parts.append(f": ({types}) -> {result}")
    if locations and origin.source:
        file, line = origin.source
        parts.append(f"loc({literals.string(file)}:{line}:0)")
    return " ".join(parts)


def _entries(attributes: Mapping[str, Attribute]) -> str:
    """An attribute that is `None` or `False` is absent."""
    return ", ".join(
        f"{name} = {literals.attribute(value)}"
        for name, value in attributes.items()
        if value is not None and value is not False
    )

"""Writes a function as MLIR text."""

import re
from collections import Counter

from distopt.torch.ir import literals
from distopt.torch.ir.values import Argument, Bound, Function, Op, Origin, Value

# The ops whose types are written as `operand -> result`, and as `(operands) -> result`.
_ONE_TO_ONE = {
    *("convert", "bitcast", "reshape", "transpose", "broadcast", "slice", "pad", "windows"),
    *("reduce", "logsumexp", "argmax"),
}
_FUNCTIONAL = {
    *("concat", "matmul", "gather", "scatter", "scatter_add", "argsort"),
    *("embedding", "cross_entropy", "attention"),
}


def write(function: Function, *, locations: bool) -> str:
    names = _Names()
    arguments = ",\n".join(
        f"    {names.define(argument, argument.name)}: {literals.tensor_type(argument)} "
        f"{{{', '.join(_attributes(argument, function.bounds.get(argument)))}}}"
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
    lines = ["func.func @main(", arguments, f") -> ({declared}) {{"]
    # Constants belong to no module, so equal ones are written once.
    constants: dict[str, Op] = {}
    for op in function.ops:
        if op.name != "constant":
            text = _op(op, [names[operand] for operand in op.operands], locations)
        else:
            elements = literals.dense(op.attributes["value"])
            text = f"nn.constant {elements} : {literals.tensor_type(op)}"
            if constants.setdefault(text, op) is not op:
                names[op] = names[constants[text]]
                continue
        lines.append(f"  {names.define(op, op.name)} = {text}")
    values = ", ".join(names[value] for value, _ in results)
    types = ", ".join(literals.tensor_type(value) for value, _ in results)
    return "\n".join([*lines, f"  return {values} : {types}", "}", ""])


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


def _attributes(argument: Argument, bound: Bound | None) -> list[str]:
    found = [f"dist.name = {literals.string(argument.name)}"]
    if argument.aliases:
        found.append(f"dist.aliases = [{', '.join(map(literals.string, argument.aliases))}]")
    found.append(f'dist.role = "{argument.role}"')
    if argument.always_updated:
        found.append("dist.always_updated")
    if init := argument.distribution:
        mean, deviation = literals.double(init.mean), literals.double(init.deviation)
        uniform = ", uniform" if init.is_uniform else ""
        found.append(f"dist.init = {{mean = {mean}, deviation = {deviation}{uniform}}}")
    if bound:
        found.append(f"dist.bound = {bound.limit} : i64")
    if bound and bound.ignored is not None:
        found.append(f"dist.ignored = {bound.ignored} : i64")
    return found


def _op(op: Op, operands: list[str], locations: bool) -> str:
    origin = op.origin or Origin()
    parts = [f"nn.{op.name}", _body(op, operands)]
    if marks := _marks(origin):
        parts.append(f"{{{', '.join(marks)}}}")
    parts.append(f": {_types(op)}")
    if locations and origin.source:
        file, line = origin.source
        parts.append(f"loc({literals.string(file)}:{line}:0)")
    return " ".join(parts)


def _marks(origin: Origin) -> list[str]:
    marks = [f"nn.module = {literals.string(origin.module)}"] if origin.module else []
    if origin.checkpoint is not None:
        marks.append(f"dist.recompute = {origin.checkpoint} : i64")
    if origin.is_full_precision:
        marks.append("nn.full_precision")
    return marks


def _body(op: Op, operands: list[str]) -> str:
    listed, given = ", ".join(operands), op.attributes
    match op.name:
        case "iota":
            return f"along {given['dim']}"
        case "concat" | "cumsum" | "logsumexp" | "argmax" | "argsort":
            return f"{listed} along {given['dim']}"
        case "softmax":
            return f"{listed} along {given['dim']}{' masked' if given['masked'] else ''}"
        case "transpose":
            return f"{listed} by {given['permutation']}"
        case "broadcast":
            return f"{listed} to {given['dims']}"
        case "slice":
            return f"{listed} from {given['starts']} by {given['steps']}"
        case "pad":
            value = literals.typed_element(given["value"])
            return f"{listed} from {given['starts']} by {given['steps']} with ({value})"
        case "windows":
            slides = f"from {given['starts']} by {given['steps']} spaced {given['spacings']}"
            value = literals.typed_element(given["value"])
            return f"{listed} along {given['dims']} {slides} with ({value})"
        case "compare":
            return f"{given['comparison']} {listed}"
        case "reduce":
            return f"{given['reduction']} {listed} over {given['dims']}"
        case "matmul":
            return f'"{given["spec"]}" {listed}'
        case "gather" | "scatter_add":
            return f'"{given["spec"]}" {operands[0]}[{", ".join(operands[1:])}]'
        case "scatter":
            table, updates, *indices = operands
            return f'{given["kind"]} "{given["spec"]}" {table}[{", ".join(indices)}] with {updates}'
        case "gelu":
            return f"{listed} tanh" if given["tanh"] else listed
        case "layer_norm" | "rms_norm":
            return f"{listed} epsilon {literals.double(given['epsilon'])}"
        case "embedding":
            padding = "" if given["padding"] is None else f" padding {given['padding']}"
            return f"{operands[0]}[{operands[1]}]{padding}"
        case "cross_entropy":
            return f"{listed} ignore {given['ignore']}"
        case "random":
            return f"stream {given['stream']}"
        case "dropout":
            return f"{listed} rate {literals.double(given['rate'])} stream {given['stream']}"
        case "attention":
            return _attention(op, operands)
    return listed


def _attention(op: Op, operands: list[str]) -> str:
    given = op.attributes
    parts = [", ".join(operands[:3]), *(f"mask {mask}" for mask in operands[3:])]
    parts.append(f"scale {literals.double(given['scale'])}")
    if given["causal"]:
        parts.append("causal")
    if "stream" in given:
        parts.append(f"dropout {literals.double(given['rate'])} stream {given['stream']}")
    return " ".join(parts)


def _types(op: Op) -> str:
    operands, result = [literals.tensor_type(x) for x in op.operands], literals.tensor_type(op)
    if op.name in _FUNCTIONAL:
        return f"({', '.join(operands)}) -> {result}"
    if op.name in _ONE_TO_ONE:
        return f"{operands[0]} -> {result}"
    return operands[0] if op.name == "compare" else result

"""Writes programs in `linalg` around a body, and compares their results with tensors."""

import re

import pytest
import torch

from commands import needs_cuda
from evaluation import evaluate

ELEMENTS = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int8: "i8",
    torch.bool: "i1",
}

# Each function gives the mesh axes of the dims of a tensor of some rank.
SHARDINGS = {
    "replicated": lambda rank: [""] * rank,
    "leading": lambda rank: (["x", "y"] + [""] * rank)[:rank],
    "trailing": lambda rank: ([""] * rank + ["x", "y"])[2:],
    "last": lambda rank: ([""] * rank + ["y, x"])[1:],
}


def type_of(tensor):
    return f"tensor<{''.join(f'{size}x' for size in tensor.shape)}{ELEMENTS[tensor.dtype]}>"


def sharding(axes):
    return f"#dist.sharding<#mesh, [{', '.join('{' + each + '}' for each in axes)}]>"


def expand(body, types):
    """`!x` is the type of `%x`, and `"ik,kj->ij"` stands for a generic's maps and iterators."""

    def traits(match):
        inputs, outputs = (side.split(",") for side in match.groups())
        loops = list(dict.fromkeys("".join(outputs + inputs)))
        dims = ", ".join(loops)
        maps = [f"affine_map<({dims}) -> ({', '.join(each)})>" for each in inputs + outputs]
        kinds = ['"parallel"' if each in outputs[-1] else '"reduction"' for each in loops]
        return f"{{indexing_maps = [{', '.join(maps)}], iterator_types = [{', '.join(kinds)}]}}"

    body = re.sub(r'"([a-z,]*)->([a-z,]*)"', traits, body)
    return re.sub(r"!(\w+)", lambda match: types[match[1]], body)


def program(body, arguments, results, axes_of):
    types = {name: type_of(tensor) for name, tensor in (arguments | results).items()}
    signature = ", ".join(
        f"%{name}: !{name} {{dist.sharding = {sharding(axes_of(tensor.dim()))}}}"
        for name, tensor in arguments.items()
    )
    returned = ", ".join(f"!{name}" for name in results)
    return "#mesh = #dist.mesh<x = 2, y = 3>\n" + expand(
        f"""func.func @main({signature}) -> ({returned}) {{
          {body}
          return {", ".join(f"%{name}" for name in results)} : {returned}
        }}""",
        types,
    )


def checker(folder, axes_of, **how):
    def check(body, arguments, **results):
        outcome = evaluate(
            folder, program(body, arguments, results, axes_of), *arguments.values(), **how
        )
        # Each assertion adds a result, which is its check.
        own = outcome.results[: len(outcome.results) - body.count("cf.assert")]
        actual = dict(zip(results, own, strict=True))
        torch.testing.assert_close(actual, results, equal_nan=True)
        return outcome

    return check


BACKENDS = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def kernel_checker(folder, backend):
    how = {"options": ["--backend", backend], "mocks": backend == "cuda"}
    return checker(folder, SHARDINGS["replicated"], **how)

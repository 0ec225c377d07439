"""Small programs on one device, and what the compiler makes of them."""

import json
import re
from dataclasses import dataclass

import torch

from commands import run
from evaluation import evaluate

_ELEMENTS = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.bool: "i1",
}


def program(body, arguments, results):
    """`arguments` and `results` map names to tensors. In the body, `!x` is the type of `%x`."""
    signature = ", ".join(f"%{name}: !{name}" for name in arguments)
    values, types = (", ".join(sign + name for name in results) for sign in "%!")
    text = f"func.func @main({signature}) -> ({types}) {{\n{body}\nreturn {values} : {types}\n}}"

    def type_of(match):
        tensor = (arguments | results)[match[1]]
        return f"tensor<{''.join(f'{size}x' for size in tensor.shape)}{_ELEMENTS[tensor.dtype]}>"

    return re.sub(r"!(\w+)", type_of, text)


def results_on(backend, folder, body, arguments, results):
    """Returns the results by name. The given `results` only supply the types."""
    text = program(body, arguments, results)
    how = {"options": ["--backend", backend], "mocks": backend == "cuda"}
    outcome = evaluate(folder, text, *arguments.values(), **how)
    return dict(zip(results, outcome.results, strict=True))


@dataclass
class Launch:
    name: str
    blocks: int
    threads: int
    # The bytes that each view spans.
    reads: list
    writes: list


class Compiled:
    def __init__(self, folder, model, *options, target="cuda"):
        """`model` is a path, or the text of a program."""
        if isinstance(model, str):
            (folder / "model.mlir").write_text(model)
            model = folder / "model.mlir"
        self.bundle = folder / "bundle"
        run("dist-compile", model, *options, "--target", target, "-o", self.bundle)
        self.manifest = json.loads((self.bundle / "manifest.json").read_text())

    @property
    def source(self):
        return (self.bundle / "kernels.cu").read_text()

    def text_of(self, launch):
        return re.search(rf" {launch.name}\(.*?\n}}\n", self.source, re.DOTALL)[0]

    def launches(self, function=None, program=0):
        """Returns the launches directly in a program's functions, or in the named function."""
        found = []
        for each in self.manifest["programs"][program]["functions"]:
            for step in each["body"] if function in (None, each["name"]) else []:
                if "kernel" in step:
                    kernel = self.manifest["kernels"][step["kernel"]]
                    reads = [size for _, size, written in step["extents"] if not written]
                    writes = [size for _, size, written in step["extents"] if written]
                    found.append(
                        Launch(kernel["name"], kernel["items"], kernel["itemSize"], reads, writes)
                    )
        return found

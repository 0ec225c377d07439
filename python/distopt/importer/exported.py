"""Translates what `torch.export.save` has written."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves

from distopt.runtime.errors import Error
from distopt.torch import frontend
from distopt.torch.ir.values import LOSS
from distopt.torch.source import origins


class Exported:
    """A `.pt2` file as a function. If its first result is a float scalar, that is the loss."""

    def __init__(self, path: Path, shapes: Mapping[str, list[int]], is_dynamic: bool) -> None:
        program = _load(path)
        if program.example_inputs is None:
            raise Error("it was saved without its example inputs")
        specs = program.graph_signature.input_specs
        names = [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]
        self._inputs = dict(zip(names, tree_leaves(program.example_inputs), strict=True))
        batch = {name: x for name, x in self._inputs.items() if isinstance(x, torch.Tensor)}
        for name, shape in shapes.items():
            if name not in batch:
                raise Error(f'it has no input "{name}", only {", ".join(batch)}')
            _require_dynamic(program, name, shape)
            batch[name] = torch.empty(shape, dtype=batch[name].dtype, device="meta")
        variable = {
            (number, dim): size.node.expr
            for number, name in enumerate(batch if is_dynamic else ())
            for node in program.graph.find_nodes(op="placeholder", target=name)
            for dim, size in enumerate(node.meta["val"].shape)
            if isinstance(size, torch.SymInt) and batch[name].shape[dim] > 1
        }
        model = program.module()
        origins.pin(model)
        _tie_again(model)
        request = frontend.Request(model, batch, self._call, variable=variable)
        self._function = frontend.translate(request, path.name)
        frontend.measure(self._function)

    def to_text(self) -> str:
        return frontend.write_standalone(self._function, locations=True)

    def to_safetensors(self) -> bytes:
        state = [each for each in self._function.arguments if each.role != "input"]
        return safetensors.torch.save({x.name: x.tensor.detach().contiguous() for x in state})

    def _call(self, model: Any, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        inputs = (self._inputs | batch).values()
        with torch.fx.traceback.preserve_node_meta():
            outputs = torch.fx.Interpreter(model).run(*inputs, enable_io_processing=False)
        results = [x for x in tree_leaves(outputs) if isinstance(x, torch.Tensor)]
        if not results:
            raise Error("the program returns no tensor")
        has_loss = results[0].dim() == 0 and results[0].is_floating_point()
        return {LOSS if has_loss and i == 0 else f"result{i}": x for i, x in enumerate(results)}


def _load(path: Path) -> ExportedProgram:
    logging.getLogger("torch.export").setLevel(logging.ERROR)
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return torch.export.load(file)
    except Exception as cause:
        raise Error(f"it is not a program that torch.export.load can read: {cause}") from cause


def _require_dynamic(program: torch.export.ExportedProgram, name: str, shape: list[int]) -> None:
    (node,) = program.graph.find_nodes(op="placeholder", target=name)
    sizes = [size if isinstance(size, int) else "?" for size in node.meta["val"].shape]
    if len(sizes) != len(shape) or any(
        a not in ("?", b) for a, b in zip(sizes, shape, strict=True)
    ):
        raise Error(
            f'"{name}" was exported as {"x".join(map(str, sizes))}; '
            "--shape changes only the dims that dynamic_shapes named"
        )


def _tie_again(model: torch.nn.Module) -> None:
    """Ties weights again: `torch.export.load` gives separate parameters over the same memory."""
    first: dict[object, torch.nn.Parameter] = {}
    for name, tensor in list(model.named_parameters(remove_duplicate=False)):
        if tensor.numel() and not tensor.is_meta:
            owner, _, leaf = name.rpartition(".")
            tied = first.setdefault((tensor.data_ptr(), tensor.shape, tensor.stride()), tensor)
            setattr(model.get_submodule(owner), leaf, tied)

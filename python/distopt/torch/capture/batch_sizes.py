"""Traces a model for all sizes of the batch, and says for which of them the trace holds.

Each dim of the batch is a symbol of `torch.export`, which notes a guard wherever the model's Python
depends on one. So `if x.shape[1] > 512` gives one trace for each side, and `range(x.shape[1])` one
for each length.
"""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast
from unittest import mock

import sympy
import torch
from torch._decomp import decomposition_table
from torch._guards import SLoc
from torch.export import Dim, ExportedProgram
from torch.fx import Node
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.value_ranges import ValueRanges

from distopt.torch.source.code import innermost_caller

# The number of an input of the batch, and that of one of its dims.
BatchDim = tuple[int, int]
# The dims that are traced for any size. Those that map to equal keys share a symbol.
VariableDims = Mapping[BatchDim, Hashable]

_SQUEEZES = (torch.ops.aten.squeeze, torch.ops.aten.squeeze_, torch.ops.aten.squeeze_copy)


def variable_dims(batch: Mapping[str, torch.Tensor]) -> VariableDims:
    """Dims that have one position and one size in the example share a symbol.

    It leaves out a size of 1, which broadcasts, and the sides of images, along which windows slide.
    """
    return {
        (number, dim): (dim, size)
        for number, tensor in enumerate(batch.values())
        for dim, size in enumerate(tensor.shape)
        if size > 1 and tensor.numel() > 0
        if dim == 0 or tensor.ndim < 4 or not tensor.is_floating_point()
    }


def dynamic_shapes(state: int, batch: int, dims: VariableDims) -> tuple[Any, ...] | None:
    """Returns that argument of `torch.export`, for inputs that end with the batch's."""
    own = ({dim: Dim.AUTO for each, dim in dims if each == number} for number in range(batch))
    return ((*[None] * state, *own),) if dims else None


def place_of_caller() -> str:
    frame = innermost_caller()
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


@contextlib.contextmanager
def for_any_size() -> Iterator[None]:
    """Keeps PyTorch from taking it for granted that no size is 1, as a last batch's may be.

    It also has PyTorch note the model's line for a guard, and not one of its own.
    """

    def place(*_: object, **__: object) -> tuple[SLoc, str]:
        return SLoc(place_of_caller(), None), ""

    places = mock.patch.object(ShapeEnv, "_get_stack_summary", place)
    rules = mock.patch.dict(decomposition_table)
    with cast("Any", shape_config).patch(backed_size_oblivious=True), places, rules:
        # On symbols, PyTorch would use this rule, which takes the reduction for `size_average`.
        del decomposition_table[torch.ops.aten.nll_loss.default]
        yield


def share_symbols(batch: Sequence[torch.Tensor], dims: VariableDims) -> None:
    firsts: dict[Hashable, int] = {}
    for (number, dim), key in dims.items():
        size = batch[number].shape[dim]
        torch._check(size == firsts.setdefault(key, size))


def fixed_dims(batch: Sequence[torch.Tensor], dims: VariableDims) -> list[BatchDim]:
    """Returns the dims whose symbols have become numbers."""
    return [(each, dim) for each, dim in dims if expression_of(batch[each].shape[dim]).is_Integer]


def squeezed_sizes(program: ExportedProgram) -> list[sympy.Expr]:
    """Returns the sizes that `squeeze` would drop if they were 1. PyTorch notes no such guard."""
    sizes = []
    for node in program.graph.nodes:
        if getattr(node.target, "overloadpacket", None) in _SQUEEZES:
            shape = node.args[0].meta["val"].shape
            dims = [*node.args[1:], *node.kwargs.values(), range(len(shape))][0]
            named = (shape[dim] for dim in ([dims] if isinstance(dims, int) else dims) if shape)
            sizes += [size.node.expr for size in named if isinstance(size, torch.SymInt)]
    return sizes


class SizeGuards:
    """The shapes of the batch for which a trace holds. It keeps nothing else of the trace."""

    def __init__(self, inputs: Sequence[Node], not_one: Sequence[sympy.Expr]) -> None:
        shapes = [node.meta["val"].shape for node in inputs]
        # Each dim's own symbol, from before PyTorch found some of them to be equal.
        self._own = [[_own_symbol(size) for size in shape] for shape in shapes]
        self._guards: list[sympy.Basic] = []
        self._ranges: dict[sympy.Symbol, ValueRanges[Any]] = {}
        self._replacements: dict[sympy.Symbol, sympy.Expr] = {}
        # The place in the source at which each dim's symbol has become a number.
        self.specializations: dict[BatchDim, str] = {}
        shape_env = inputs[0].meta["val"].fake_mode.shape_env if inputs else None
        if shape_env is None:
            return
        own = {size for shape in self._own for size in shape if size.is_Symbol}
        self._ranges = {symbol: shape_env.var_to_range[symbol] for symbol in own}
        guards = {guard.expr for guard in shape_env.guards} | {sympy.Ne(x, 1) for x in not_one}
        guards |= {x.expr for each in shape_env.deferred_runtime_asserts.values() for x in each}
        guards |= {sympy.Eq(symbol, shape_env.replace(symbol), evaluate=False) for symbol in own}
        # A symbol that PyTorch has replaced by a number may be gone from the inputs.
        numbers = {x: value for x, value in shape_env.replacements.items() if x not in own}
        self._guards = [guard.xreplace(numbers) for guard in guards]
        self._guards = [guard for guard in self._guards if guard.free_symbols <= own]
        self._replacements = {symbol: shape_env.replace(symbol) for symbol in own}
        self.specializations = {
            (number, dim): f"at {shape_env.replacements_slocs[size].framework_loc}"
            for number, shape in enumerate(self._own)
            for dim, size in enumerate(shape)
            if size in shape_env.replacements_slocs and shape_env.replace(size).is_Integer
        }

    def conditions(self) -> list[sympy.Basic]:
        """Returns all that must hold, in the symbols that PyTorch has not replaced."""
        bounds = [x >= known.lower for x, known in self._ranges.items()]
        bounds += [x <= known.upper for x, known in self._ranges.items() if known.upper.is_Integer]
        return [each.xreplace(self._replacements) for each in (*self._guards, *bounds)]

    def values_for(self, shapes: Sequence[Sequence[int]]) -> dict[sympy.Symbol, int] | None:
        """Returns each symbol's value in a batch of these shapes, if the trace holds for that."""
        if list(map(len, shapes)) != list(map(len, self._own)):
            return None
        values: dict[sympy.Symbol, sympy.Integer] = {}
        for own, shape in zip(self._own, shapes, strict=True):
            for size, number in zip(own, map(sympy.Integer, shape), strict=True):
                if (values.setdefault(size, number) if size.is_Symbol else size) != number:
                    return None
        if any(value < 1 or value not in self._ranges[x] for x, value in values.items()):
            return None
        try:
            holds = all(guard.xreplace(values) == sympy.true for guard in self._guards)
        except ZeroDivisionError:
            holds = False
        return {symbol: int(value) for symbol, value in values.items()} if holds else None


def expression_of(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _own_symbol(size: int | torch.SymInt) -> sympy.Expr:
    return size.node._expr if isinstance(size, torch.SymInt) else sympy.Integer(size)

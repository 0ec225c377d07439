"""Symbolic tensors, and the dispatch mode that turns their ATen ops into `nn` ops.

An optimizer works in place and through views, while `nn` ops are pure. So a tensor points to a
*cell* that holds its present value. A view's cell holds none: it reads through its base, and writes
back to it.
"""

import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from distopt.torch.aten import converter_of, decompositions
from distopt.torch.ir import nn
from distopt.torch.ir.sizes import numbers
from distopt.torch.ir.values import ELEMENT_TYPES, Known, Type, Value
from distopt.torch.optim.tracing.graph import Graph, Untraceable, constant_of
from distopt.torch.source.problems import Unsupported

aten = torch.ops.aten
Tensor = torch.Tensor

COUPLES = "computes a parameter's update from other parameters, their gradients or their state"

_CPU = torch.device("cpu")
_ALIASES = (aten.detach.default, aten.alias.default)
_RESHAPES = (aten.view, aten.squeeze, aten.unsqueeze, aten._reshape_alias)
_SCATTERS = {
    aten.slice: aten.slice_scatter,
    aten.select: aten.select_scatter,
    aten.diagonal: aten.diagonal_scatter,
}
_decompositions = functools.cache(decompositions)


@dataclass(frozen=True)
class Term:
    """A value with PyTorch's strides, which decide whether `reshape` and `contiguous` copy."""

    value: Value
    strides: tuple[int, ...]

    def example(self) -> Tensor:
        shape = numbers(self.value.shape)
        return torch.empty_strided(shape, self.strides, dtype=self.value.dtype, device="meta")


class View(NamedTuple):
    base: "Cell"
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class Cell:
    contents: Term | View
    # The number of the parameter that the contents are computed from. A view has its base's.
    owner: int | None = None

    @property
    def root(self) -> "Cell":
        return self.contents.base.root if isinstance(self.contents, View) else self


class Traced(Tensor):
    cell: Cell

    def __new__(cls, term: Term, cell: Cell) -> Self:
        shape, dtype = numbers(term.value.shape), term.value.dtype
        tensor = Tensor._make_wrapper_subclass(cls, shape, term.strides, dtype=dtype, device=_CPU)
        tensor.cell = cell
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, *call: Any, **options: Any) -> Any:
        raise RuntimeError("this tensor is a placeholder from the trace of an optimizer's step")

    def __repr__(self) -> str:  # type: ignore[override]
        return "tensor(...)"


class Recorder(TorchDispatchMode):
    """Evaluates each distinct call once, also across runs of the step."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = graph
        # The call behind each value, by which the host can compute it too.
        self.calls: dict[Value, tuple[Any, Any, dict[str, Any]]] = {}
        self._results: dict[Hashable, Any] = {}

    def tensor(self, value: Value, owner: int | None) -> Traced:
        sizes = numbers(value.shape)
        term = Term(value, torch._prims_common.make_contiguous_strides_for(sizes))
        return Traced(term, Cell(term, owner))

    def read(self, tensor: Tensor) -> Term:
        if not isinstance(tensor, Traced):
            raise Untraceable(
                "uses a tensor that is no parameter of its groups, and is not in optimizer.state"
            )
        return self._read(tensor.cell)

    def __torch_dispatch__(
        self, op: Any, types: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default and not isinstance(args[0], Traced):
            return self.tensor(self.graph.add(Known(args[0])), None)
        if op is aten._local_scalar_dense.default:
            return self._item(args[0])
        if _is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        if op._schema.is_mutable:
            return self._mutate(op, args, kwargs)
        if op.is_view:
            return self._view(op, args, kwargs)
        terms = self._apply(op, mapped(self.read, Tensor, args), mapped(self.read, Tensor, kwargs))
        owner = common_owner(*(x.cell.root.owner for x in leaves([args, kwargs], Traced)))
        return mapped(lambda term: Traced(term, Cell(term, owner)), Term, terms)

    def _item(self, tensor: Tensor) -> Any:
        if (known := constant_of(self.read(tensor).value)) is None:
            raise Untraceable("needs a number that depends on data for more than arithmetic")
        return known.item()

    def _view(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        base, term = args[0], self.read(args[0])
        if op in (*_ALIASES, aten.lift_fresh.default):
            return Traced(term, base.cell)
        if op is aten.split_with_sizes.default:
            sizes, dim = args[1], args[2] if len(args) > 2 else 0
            with self:
                return [base.narrow(dim, sum(sizes[:i]), n) for i, n in enumerate(sizes)]
        if converter_of(op) is None:
            return self._decompose(op, args, kwargs)
        cell = Cell(View(base.cell, op, args[1:], kwargs))
        return Traced(self._read(cell), cell)

    def _mutate(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        """Computes the op out of place, and writes the result to the op's target."""
        name, options = op.overloadpacket.__name__, dict(kwargs)
        target = options.pop("out") if "out" in options else args[0]
        is_plain = "out" in kwargs or name.endswith("_")
        pure = getattr(aten, name.removesuffix("_"), None) if is_plain else None
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Untraceable(f"draws random numbers, by {op}")
        if pure is None or torch.Tag.inplace_view in op.tags or not isinstance(target, Tensor):
            raise Untraceable(f"uses {op}")
        self.read(target)
        with self:
            result: Any = torch.zeros_like(target) if name == "zero_" else pure(*args, **options)
        if result.shape != target.shape:
            raise RuntimeError(f"{op} cannot write {list(result.shape)} to {list(target.shape)}")
        assert isinstance(target, Traced)
        root = target.cell.root
        root.owner = common_owner(root.owner, result.cell.root.owner)
        self._write(target.cell, self.read(result))
        return target

    def _read(self, cell: Cell) -> Term:
        if isinstance(view := cell.contents, Term):
            return view
        term: Term = self._apply(view.op, (self._read(view.base), *view.args), view.kwargs)
        return term

    def _write(self, cell: Cell, new: Term) -> None:
        if isinstance(view := cell.contents, Term):
            value = self.graph.add(nn.convert(new.value, view.value.dtype))
            cell.contents = Term(value, view.strides)
            return
        base, kind = self._read(view.base), view.op.overloadpacket
        value = nn.convert(new.value, base.value.dtype)
        if kind in _SCATTERS:
            part = Term(self.graph.add(value), new.strides)
            value = self._apply(
                _SCATTERS[kind].default, (base, part, *view.args), view.kwargs
            ).value
        elif kind is aten.permute:
            dims = [dim % value.rank for dim in view.args[0]]
            value = nn.transpose(value, [dims.index(dim) for dim in range(value.rank)])
        elif kind in _RESHAPES and view.op is not aten.view.dtype:
            value = nn.reshape(value, base.value.shape)
        else:
            raise Untraceable(f"writes to the result of {view.op}")
        self._write(view.base, Term(self.graph.add(value), base.strides))

    def _apply(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Evaluates a pure op on terms."""
        key = (op, _hashable(args), _hashable(list(kwargs.items())))
        if key not in self._results:
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                results = self._convert(op, args, kwargs)
            if results is None:
                wrapped = mapped(lambda term: Traced(term, Cell(term)), Term, (args, kwargs))
                results = mapped(self.read, Tensor, self._decompose(op, *wrapped))
            self._results[key] = results
            if isinstance(results, Term) and results.value not in [
                term.value for term in leaves([args, kwargs], Term)
            ]:
                self.calls.setdefault(results.value, (op, args, kwargs))
        return self._results[key]

    def _convert(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Returns nothing for an op that has no converter."""
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Untraceable(f"draws random numbers, by {op}")
        if (converter := converter_of(op)) is None:
            return None
        if torch.Tag.dynamic_output_shape in op.tags and any(
            term.value.dtype == torch.bool for term in leaves(args, Term)
        ):
            raise Untraceable("indexes with a mask, whose result has a shape that depends on data")
        examples, options = mapped(Term.example, Term, (args, kwargs))
        is_placed = any(argument.name == "device" for argument in op._schema.arguments)
        typed = op(*examples, **options | ({"device": "meta"} if is_placed else {}))
        expected = list(leaves(typed, Tensor))
        for dtype in {x.dtype for x in expected} - ELEMENT_TYPES.keys():
            raise Untraceable(f"uses {op} on {dtype}")
        is_known = all(constant_of(term.value) is not None for term in leaves([args, kwargs], Term))
        if is_known and converter.folds and all(x.numel() == 1 for x in expected):
            # Python can then branch on a count of steps that has just been created.
            operands, options = mapped(_constant, Term, (args, kwargs))
            results = mapped(Known, Tensor, op(*operands, **options))
        else:
            operands, options = mapped(lambda term: term.value, Term, (args, kwargs))
            options |= {"layout": examples[0]} if converter.takes_layout else {}
            out = Type(tuple(expected[0].shape), expected[0].dtype)
            try:
                results = converter.function(out, *operands, **options)
            except Unsupported as reason:
                raise Untraceable(f"uses {op} {reason}".strip()) from None
        values = leaves(results, Value | None)
        return mapped(lambda x: self._term(op, next(values), x), Tensor, typed)

    def _term(self, op: Any, value: Value | None, example: Tensor) -> Term:
        if value is None:
            raise Untraceable(f"uses {op}")
        return Term(self.graph.add(value), example.stride())

    def _decompose(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op not in _decompositions():
            raise Untraceable(f"uses {op}")
        with self:
            result = _decompositions()[op](*args, **kwargs)
        if result is NotImplemented:
            raise Untraceable(f"uses {op}")
        return result


@functools.cache
def _is_composite(op: Any) -> bool:
    """Autograd expands such an op, but not where a mode's own handler has called it."""
    return converter_of(op) is None and op._can_decompose()


def _constant(term: Term) -> Tensor:
    scalar = constant_of(term.value)
    assert scalar is not None
    return scalar.reshape(numbers(term.value.shape))


def common_owner(*owners: int | None) -> int | None:
    if len(found := set(owners) - {None}) > 1:
        raise Untraceable(COUPLES)
    return next(iter(found), None)


def leaves(tree: Any, kind: Any) -> Iterator[Any]:
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(item, kind)


def mapped(function: Callable[[Any], Any], kind: Any, tree: Any) -> Any:
    """Does what `tree_map_only` does, which would take most of a trace's time."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, dict):
        return {key: mapped(function, kind, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [mapped(function, kind, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return tree


def _hashable(tree: Any) -> Hashable:
    """A number becomes its text, since 1, 1.0 and True are equal but give different results."""
    if isinstance(tree, list | tuple):
        return tuple(map(_hashable, tree))
    return repr(tree) if isinstance(tree, int | float) else tree

"""Turns a captured graph into a function, and decides how each tensor and number reaches it.

| The model's                                     | Is in the function                            |
|-------------------------------------------------|-----------------------------------------------|
| Parameters and persistent buffers               | Arguments that stay on the ranks, and updates |
| Other tensors, and numbers, that never change   | Constants                                     |
| Other tensors, and numbers, that change         | Settings, which the host writes               |
| Other tensors that the forward pass sets        | Results, which the host reads                 |
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from distopt.torch.capture.tracing import RUNS_TWICE, Trace
from distopt.torch.frontend.named_sizes import NamedSizes
from distopt.torch.frontend.translator import Translator
from distopt.torch.host.history import History
from distopt.torch.host.nodes import Node
from distopt.torch.host.numbers import Symbol
from distopt.torch.ir.literals import tensor_type
from distopt.torch.ir.values import (
    ELEMENT_TYPES,
    Argument,
    Function,
    Known,
    Op,
    Origin,
    Value,
    needed_by,
)
from distopt.torch.meta import InitialValues
from distopt.torch.ranks.tensors import checksum_of
from distopt.torch.source.problems import Problems
from distopt.torch.storage.sharing import sharing_pairs

# The ops that pass no gradient on to their operands.
_WITHOUT_GRADIENT = ("stop_gradient", "floor")


@dataclass
class Interface:
    """How the function's arguments and results correspond to the objects of the trace."""

    # The parameters and persistent buffers, with their names.
    state: dict[Node, str] = field(default_factory=dict)
    # The tensors that are compiled in, each with the checksum of its values.
    constants: dict[Node, int] = field(default_factory=dict)
    settings: dict[str, Node] = field(default_factory=dict)
    numbers: dict[str, Symbol] = field(default_factory=dict)
    # The results that are the next values of tensors which the forward pass writes in place.
    writes: dict[str, Node] = field(default_factory=dict)
    # The results that are the next values of the batch's tensors, each with the batch's key.
    batch_writes: dict[str, str] = field(default_factory=dict)
    # For each tensor of the effects, its name in the program or its constant value.
    assigned: list[str | torch.Tensor] = field(default_factory=list)


class Translation:
    def __init__(
        self,
        trace: Trace,
        program: ExportedProgram,
        sizes: NamedSizes,
        state: list[Argument],
        inputs: list[Argument],
        initial_values: InitialValues,
        history: History,
        problems: Problems,
    ) -> None:
        self.interface = Interface()
        self._trace, self._program, self._problems = trace, program, problems
        self._initial_values, self._history = initial_values, history
        self._translator = Translator(self._number, sizes, problems)
        self._nodes = [trace.objects.node_of(tensor) for tensor in trace.tensors]
        self._buffers = trace.objects.buffers()
        self._state = dict(zip(self._nodes, state, strict=False))
        self.interface.state = {node: each.name for node, each in self._state.items() if node}
        self.function = Function([*state, *inputs], [], {})

        signature = program.graph_signature
        positions = {name: index for index, name in enumerate(signature.user_inputs)}
        # For each output, the position of the input that it is written to, if any.
        targets = [
            positions[spec.target] if spec.kind == OutputKind.USER_INPUT_MUTATION else None
            for spec in signature.output_specs
        ]
        self._written = {self._nodes[i] for i in targets if i is not None and i < len(self._nodes)}
        self._changed = self._written | {each.replaced for each in trace.effects.assignments}
        outputs = self._translator.run(program.graph, self._inputs(state, inputs))
        self._add_outputs(targets, outputs, inputs)
        self._finish(state)

    def _inputs(self, state: list[Argument], inputs: list[Argument]) -> list[Value]:
        nodes, values = self._program.graph.find_nodes(op="placeholder"), list[Value]()
        given: Iterator[Any] = iter([*state, *self._trace.tensors[len(state) :], *inputs])
        for node, spec in zip(nodes, self._program.graph_signature.input_specs, strict=True):
            if spec.kind != InputKind.USER_INPUT:
                values.append(self._literal(self._program.constants[spec.target or ""]))
            elif isinstance(value := next(given), Argument):
                values.append(value)
            else:
                values.append(self._other_tensor(value, is_used=bool(node.users)))
        return values

    def _literal(self, tensor: object) -> Known:
        """A tensor that the forward pass makes of Python's or NumPy's values."""
        assert isinstance(tensor, torch.Tensor)
        if tensor.requires_grad:
            self._problems.add(
                "a parameter that is used in another thread, or out of PyTorch's sight"
            )
        return Known(tensor.detach().cpu())

    def _other_tensor(self, tensor: torch.Tensor, *, is_used: bool) -> Value:
        node = self._trace.objects.node_of(tensor)
        if not is_used and node not in self._written:
            return Value(tensor.shape, tensor.dtype)
        if node is None or tensor.grad_fn is not None:
            name = f'"{node.path}"' if node else "a tensor"
            self._problems.add(f"{name}, which was not made in this call, and is no parameter")
            return Value(tensor.shape, tensor.dtype)
        values = self._initial_values.get(tensor, tensor)
        if not isinstance(values, torch.Tensor) or values.is_meta:
            self._problems.add(f'"{node.path}", which is on the meta device and has no values')
            return Value(tensor.shape, tensor.dtype)
        checksum = checksum_of(values)
        varies = self._history.varies(node.path, checksum) or node in self._changed
        if varies and tensor.dtype in ELEMENT_TYPES:
            setting = self._setting(node.path, values)
            self.interface.settings[setting.name] = node
            return setting
        self.interface.constants[node] = checksum
        known = Known(values.detach().to("cpu", copy=True))
        # A buffer is not folded further, or a few rotary frequencies would become tables of sines.
        is_opaque = node in self._buffers and known.dtype in ELEMENT_TYPES
        return self._translator.place(known, Origin()) if is_opaque else known

    def _number(self, number: int, dtype: torch.dtype) -> Argument:
        symbol = self._trace.numbers.settings[number]
        setting = self._setting(f"{symbol.source} {number}", torch.empty((), dtype=dtype))
        self.interface.numbers[setting.name] = symbol
        return setting

    def _setting(self, path: str, example: torch.Tensor) -> Argument:
        """Adds a setting. Programs share their settings by name, so the name includes the type."""
        setting = Argument("", "setting", example)
        setting.name = self._unused_name(f"{path}: {tensor_type(setting)}")
        self.function.arguments.append(setting)
        return setting

    def _unused_name(self, name: str) -> str:
        interface = self.interface
        while name in interface.settings or name in self.function.results:
            name += "'"
        return name

    def _add_outputs(
        self, targets: list[int | None], outputs: list[tuple[Value, Origin]], inputs: list[Argument]
    ) -> None:
        returned = iter([pair for i, pair in zip(targets, outputs, strict=True) if i is None])
        for name in self._trace.names:
            self.function.results[name] = self._translator.place(*next(returned))
        for position, (value, origin) in zip(targets, outputs, strict=True):
            if position is not None and position < len(self._nodes):
                self._add_write(self._nodes[position], value, origin)
            elif position is not None and self._trace.has_host:
                name = inputs[position - len(self._nodes)].name
                self.interface.batch_writes[self._add_result(name, value, origin)] = name
        replaced = {id(x.value): x.replaced for x in self._trace.effects.assignments}
        for (path, tensor), output in zip(self._trace.effects.tensors, returned, strict=True):
            self._add_assignment(path, replaced.get(id(tensor)), *output)

    def _add_assignment(self, path: str, old: Node | None, value: Value, origin: Origin) -> None:
        if origin.checkpoint is not None and self._is_made_of(value, old):
            self._problems.add(f'a change to "{path}" {RUNS_TWICE}', origin)
        buffer = self._state.get(old)
        if buffer and buffer.type == value.type:
            self.function.updates[buffer] = self._translator.place(value, origin)
            self.interface.assigned.append(buffer.name)
        elif isinstance(value, Known):
            self.interface.assigned.append(value.tensor)
        elif self._trace.has_host:
            self.interface.assigned.append(self._add_result(path, value, origin))

    def _is_made_of(self, value: Value, node: Node | None) -> bool:
        settings = self.interface.settings
        return node is not None and any(
            isinstance(operand, Argument)
            and (operand is self._state.get(node) or settings.get(operand.name) is node)
            for op in needed_by({value}, self._translator.ops)
            for operand in op.operands
        )

    def _add_write(self, node: Node | None, value: Value, origin: Origin) -> None:
        assert node
        if origin.checkpoint is not None:
            self._problems.add(f'a change to "{node.path}" {RUNS_TWICE}', origin)
        if node in self._state:
            self.function.updates[self._state[node]] = self._translator.place(value, origin)
        else:
            self.interface.writes[self._add_result(node.path, value, origin)] = node

    def _add_result(self, path: str, value: Value, origin: Origin) -> str:
        if value.dtype not in ELEMENT_TYPES:
            self._problems.add(f'"{path}", which is of {value.dtype}', origin)
        name = self._unused_name(f"next {path}")
        self.function.results[name] = self._translator.place(value, origin)
        return name

    def _finish(self, state: list[Argument]) -> None:
        function = self.function
        function.ops = needed_by(
            {*function.results.values(), *function.updates.values(), *self._translator.assertions},
            self._translator.ops,
        )
        reached = _reached_by_gradient(function)
        # The parameters that the optimizer is to update.
        self.updated = [
            argument
            for argument, gets_gradient in zip(state, self._trace.gets_gradient, strict=False)
            if gets_gradient and argument.role == "parameter"
        ]
        for argument in self.updated:
            argument.always_updated = argument not in reached
        self._check_independent()

    def _check_independent(self) -> None:
        """Refuses tensors that share memory and change. Their copies on the ranks would diverge."""
        interface = self.interface
        nodes = [*interface.state, *interface.constants, *interface.settings.values()]
        trained = {node for node, each in self._state.items() if each.role == "parameter"}
        for pair in sharing_pairs([node.value for node in nodes]):
            first, second = (nodes[index] for index in pair)
            if {first, second} & trained or {first, second} & self._written:
                advice = "clone() one, or to tie them assign one parameter to both"
                if first.value.is_meta:
                    advice += ", as tie_weights() does after an init_empty_weights() block"
                what = f'"{first.path}" and "{second.path}" share memory but are different tensors'
                self._problems.add(f"{what}; {advice}")


def _reached_by_gradient(function: Function) -> set[Value]:
    reached = set(itertools.islice(function.results.values(), 1))
    for op in reversed(function.ops):
        if op in reached and _passes_gradient(op):
            reached.update(op.operands)
    return reached


def _passes_gradient(op: Op) -> bool:
    return op.dtype.is_floating_point and op.name not in _WITHOUT_GRADIENT

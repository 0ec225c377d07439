"""Caches the traces of a model, as `torch.compile` does.

A *variant* is one trace, with the guards under which it holds. Variants are looked up by the
objective, the batch's structure and types, and PyTorch's global modes, and the first whose guards
pass is used. A model that alternates between `train()` and `eval()` therefore has two variants, and
is traced twice. A variant holds for all shapes of the batch that the model's Python treats alike.
"""

import hashlib
import warnings
from dataclasses import dataclass, field, replace

import torch

from distopt.runtime.errors import Error
from distopt.torch import frontend
from distopt.torch.capture import switches
from distopt.torch.capture.devices import present_autocast
from distopt.torch.host.dependencies import Outdated
from distopt.torch.host.history import History
from distopt.torch.host.nodes import Bindings
from distopt.torch.optim.optimizer import Optimizer
from distopt.torch.state.carried import Carried
from distopt.torch.state.meta_tensors import MetaTensors
from distopt.torch.state.mirrors import Mirror, Mirrors
from distopt.torch.trainer.batches import BatchShapes, shapes_of
from distopt.torch.trainer.static_dims import StaticDims
from distopt.torch.trainer.tasks import Example

# This many variants are kept for each shape of batch. The least recently used is evicted.
_MOST_VARIANTS = 8
# After this many traces in a row, the user is told what makes the steps slow.
_TRACES_BEFORE_WARNING = 6


@dataclass(eq=False)
class Variant:
    forward: frontend.Forward
    evaluates: bool
    # The shapes of the batch that it was traced with.
    example: BatchShapes
    structure: object
    # The tensors that are compiled in as constants, each with its checksum when it was traced.
    constants: dict[Mirror, int]
    # The parameters and persistent buffers.
    state: dict[str, torch.Tensor]
    # Variants with equal digests share one program, also in different processes.
    digest: str
    _symbols: dict[BatchShapes, dict[str, int] | None] = field(default_factory=dict)

    def symbols_for(self, shapes: BatchShapes) -> dict[str, int] | None:
        """Returns the values of the symbols, or nothing if the variant is not for such a batch."""
        if shapes not in self._symbols:
            self._symbols[shapes] = self.forward.symbols_for(shape for _, shape in shapes)
        return self._symbols[shapes]

    def state_with(self, bindings: Bindings) -> dict[str, torch.Tensor]:
        """Returns the state with replaced tensors. If none is replaced, it is `state` itself."""
        names = self.forward.interface.state
        replaced = {names[node]: value for node, value in bindings.items() if node in names}
        return self.state | replaced if replaced else self.state


class Variants:
    def __init__(
        self,
        model: torch.nn.Module,
        caller: frontend.Caller,
        optimizer: Optimizer | None,
        mirrors: Mirrors,
        dynamic_shapes: bool,
    ) -> None:
        self.history, self.carried = History(), Carried(model)
        self.meta = MetaTensors()
        self._model, self._optimizer, self._mirrors = model, optimizer, mirrors
        self._caller = caller
        self._by_case: dict[object, list[Variant]] = {}
        self._traces_in_a_row = 0
        self._static_dims = StaticDims() if dynamic_shapes else None

    def get(self, example: Example) -> tuple[Variant, Bindings]:
        """Returns the variant for the model as it is now. The mirrors must already be guarded."""
        batch, objective, evaluates = example.batch, example.task.objective, example.task.evaluates
        self._caller.present(batch)
        switches.check_modes(trains=not evaluates)
        autocast = present_autocast()
        types = tuple((name, x.ndim, x.dtype, x.requires_grad) for name, x in batch.tensors.items())
        is_grad_enabled = not evaluates and (bool(self._optimizer) or torch.is_grad_enabled())
        modes = (evaluates, autocast, is_grad_enabled, switches.present_switches())
        case = (objective, batch.nest, types, modes)
        variants, causes = self._by_case.setdefault(case, []), []
        shapes = shapes_of(batch.tensors)
        fitting = [variant for variant in variants if variant.symbols_for(shapes) is not None]
        for variant in fitting:
            try:
                bindings = self._check(variant)
            except Outdated as cause:
                causes.append(str(cause))
                continue
            variants.insert(0, variants.pop(variants.index(variant)))
            self._traces_in_a_row = 0
            return variant, bindings
        request = replace(
            self._caller.request(objective, batch),
            evaluates=evaluates,
            autocast=autocast,
            is_grad_enabled=is_grad_enabled,
        )
        variants.insert(0, variant := self._trace(request))
        for oldest in fitting[_MOST_VARIANTS - 1 :]:
            variants.remove(oldest)
        self._drop_unused_constants()
        self._note_trace(causes)
        return variant, {}

    def digests(self) -> set[str]:
        return {variant.digest for variants in self._by_case.values() for variant in variants}

    def clear(self) -> None:
        self._by_case.clear()

    def _check(self, variant: Variant) -> Bindings:
        if self._optimizer and variant.structure != self._optimizer.structure:
            raise Outdated("the optimizer's groups")
        bindings = variant.forward.dependencies.check()
        for node in bindings.keys() & variant.forward.interface.constants.keys():
            self.history.varying.add(node.path)
            raise Outdated(node.path)
        for mirror, checksum in variant.constants.items():
            if mirror.checksum != checksum:
                raise Outdated("a tensor that is no parameter or persistent buffer")
        return bindings

    def _forward_for(self, request: frontend.Request) -> frontend.Forward:
        self.meta.initialise(self._model)
        trained = self._optimizer.parameters if self._optimizer and not request.evaluates else None
        while True:
            forward = frontend.Forward(request, trained, self.meta.initial_values, self.history)
            if not self.carried.note(forward):
                return forward

    def _trace(self, request: frontend.Request) -> Variant:
        dims = self._static_dims
        forward = dims.trace(request, self._forward_for) if dims else self._forward_for(request)
        optimizer = None if request.evaluates else self._optimizer
        interface = forward.interface
        held = set(map(id, optimizer.parameters if optimizer else ()))
        for node in (*interface.constants, *interface.settings.values()):
            if node.value.requires_grad and id(node.value) in held:
                raise Error(
                    f'the optimizer holds "{node.path}", which the forward pass uses, but which is '
                    "not a parameter of the model; assign it to one of the model's modules"
                )
        state = {name: node.value for node, name in interface.state.items()}
        program = frontend.write(forward.function, locations=False)
        groups = optimizer and optimizer.outline(forward.names, forward.trained)
        return Variant(
            forward,
            request.evaluates,
            shapes_of(request.batch),
            self._optimizer and self._optimizer.structure,
            {self._mirrors.of(node.value): each for node, each in interface.constants.items()},
            state,
            hashlib.sha256(f"{program}{groups}{request.evaluates}".encode()).hexdigest(),
        )

    def _drop_unused_constants(self) -> None:
        variants = (variant for variants in self._by_case.values() for variant in variants)
        used = {mirror for variant in variants for mirror in variant.constants}
        for mirror in self._mirrors:
            if mirror.name is None and mirror not in used:
                self._mirrors.remove(mirror)

    def _note_trace(self, causes: list[str]) -> None:
        self._traces_in_a_row += bool(causes)
        if self._traces_in_a_row == _TRACES_BEFORE_WARNING:
            warnings.warn(
                f"distopt traces the model again for each step, which is slow, since {causes[0]} "
                "keeps changing, and the forward pass can reach it",
                stacklevel=2,
            )

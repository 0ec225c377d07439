"""Replays a model's construction, and pairs each of its meta tensors with a tensor of the twin.

The model may have changed since it was built. A layer that has been wrapped is found inside its
wrapper, and one that has been added or replaced gets a twin of its own.
"""

import contextlib
import io
import random
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_parameter_registration_hook

from distopt.frontend.meta import hugging_face
from distopt.frontend.meta.arguments import stored_layers
from distopt.frontend.meta.constructors import Builder, blank
from distopt.frontend.meta.contents import Unknown, are_same, failure
from distopt.frontend.meta.members import has_meta, own_tensors, tensors_of
from distopt.frontend.meta.recorder import Recorder
from distopt.frontend.meta.traces import Trace
from distopt.frontend.meta.values import is_named
from distopt.frontend.meta.writes import RESETS, Write
from distopt.frontend.names import join

_REPLACED = Unknown("is not its constructor's, since it was replaced or resized afterwards")


@dataclass(frozen=True)
class _Pair:
    module: Module
    twin: Module
    # Why the twin does not tell how the module's tensors start.
    problem: Unknown | None = None
    # Whether the module may have been moved or copied, which starts its version counters anew.
    is_copy: bool = False


class Replay:
    """`traces` has, for each module and name of a meta tensor, a trace for each way to it."""

    def __init__(self, model: Module, script: list[Write]) -> None:
        self.traces: dict[tuple[Module, str], list[Trace]] = {}
        self._recorder = Recorder(is_replay=True)
        self._builder = Builder(self._recorder)
        self._replacements = [write for write in script if write.layer]
        self._pairs: list[_Pair] = []
        self._skipped_writes: Counter[torch.Tensor] = Counter()
        self._registered_at: dict[torch.Tensor, int] = {}
        self._adapters: dict[Module, Any] = {}
        for module in model.modules():
            if configs := vars(module).get("peft_config"):
                self._adapters |= dict.fromkeys(module.modules(), configs)
        with (
            _without_side_effects(),
            hugging_face.counting_skipped_writes(self._skipped_writes),
            register_module_parameter_registration_hook(self._note_registration),
        ):
            with self._recorder.recording():
                self._pair("", model, self._builder.build(model))
            constructed = [self._traces(pair) for pair in self._pairs]
            with self._recorder.recording():
                for pair, traces in zip(self._pairs, constructed, strict=True):
                    self._reset(pair, traces)
        for pair, traces in zip(self._pairs, constructed, strict=True):
            for name, after in self._traces(pair).items():
                trace = _choose(traces[name], after, own_tensors(pair.module)[name]._version)
                self.traces.setdefault((pair.module, name), []).append(trace)

    def _note_registration(self, module: Module, name: str, parameter: torch.Tensor) -> None:
        self._registered_at.setdefault(parameter, parameter._version)

    def _pair(self, path: str, module: Module, twin: Module, **marks: Any) -> None:
        """Appends the pairs of the module and its descendants, children first."""
        if not has_meta(module):
            return
        if (inner := hugging_face.adapted(module)) and type(twin) is not type(module):
            self._pair_adapter(path, module, inner, twin, marks)
            return
        for name, child in module._modules.items():
            if child is not None and has_meta(child):
                self._pair_child(path, name, child, twin, marks)
        self._pairs.append(_Pair(module, twin, **marks))

    def _pair_child(
        self, path: str, name: str, child: Module, parent: Module, marks: dict[str, Any]
    ) -> None:
        twin, layer = parent._modules.get(name), hugging_face.without_adapters(child)
        # Where the script may have put a new layer in this place.
        places = [
            write.place
            for write in self._replacements
            if write.reaches(path, name) and is_named(type(layer), write.layer)
        ]
        problem = Unknown(f"may be replaced at {places[0]}") if places else _REPLACED
        # If the constructors above have changed this twin, the layer may or may not share that.
        rival: Module | None = None
        if twin is not None and twin is not layer and _are_alike(layer, twin):
            rival = twin if places else None
        else:
            inside = [m for m in layer.modules() if twin is not None and _are_alike(m, twin)]
            wrapped = [m for m in inside if not places or m in stored_layers(layer)]
            if twin is not None and len(wrapped) == 1:
                self._builder.given[wrapped[0]] = twin
            elif twin is None and name.isdigit() and not places:
                rival = next(parent.children(), None)
            elif inside or not places:
                rival = twin
            twin = parent._modules[name] = self._builder.build(child)
        if rival is not None and not self._is_as_built(rival):
            marks = marks | {"problem": problem}
        self._pair(join(path, name), child, twin, **marks)

    def _is_as_built(self, twin: Module) -> bool:
        """Whether the constructors above the twin have left it as its own constructor made it."""
        alone = tensors_of(self._builder.build(twin))
        return all(
            name in alone and are_same(self._recorder[tensor], self._recorder[alone[name]])
            for name, tensor in tensors_of(twin).items()
        )

    def _pair_adapter(
        self, path: str, layer: Any, inner: str, base: Module, marks: dict[str, Any]
    ) -> None:
        """Makes the twin of one of peft's layers around `base`, the twin of what it wraps."""
        twin: Any = blank(layer)
        twin._modules[inner] = base
        self._builder.complete(layer, twin)
        problem = None
        if hugging_face.is_saved_copy(layer):
            for adapter in layer.modules_to_save:
                twin.modules_to_save[adapter] = self._builder.copy(base)
        elif hugging_face.is_lora(layer) and layer in self._adapters:
            for adapter in layer.r:
                method = self._adapters[layer][adapter].init_lora_weights
                if method not in (True, False, "gaussian") or adapter in layer.lora_variant:
                    problem = Unknown("follows a variant of LoRA that distopt cannot replay")
                    continue
                for table in (twin.lora_embedding_A, twin.lora_embedding_B):
                    if adapter in table:
                        table[adapter].data.normal_()
                twin.reset_lora_parameters(adapter, method)
        else:
            problem = Unknown("follows a method of peft that distopt cannot replay")
        if problem:
            # Some methods, such as PiSSA, also change the weight that they adapt.
            marks = marks | {"problem": problem}
        for name, child in layer.named_children():
            # peft makes an adapter on the default device, and then moves it to its layer's.
            moved = {} if name == inner else {"is_copy": True}
            self._pair(join(path, name), child, twin._modules[name], **marks | moved)
        self._pairs.append(_Pair(layer, twin, **marks))

    def _reset(self, pair: _Pair, traces: dict[str, Trace]) -> None:
        """Calls a reset_parameters that the constructor leaves to the user."""
        kind = type(pair.twin)
        is_open = any(_is_open(trace) for trace in traces.values())
        for name in RESETS:
            method = getattr(kind, name, None)
            if method is None or method.__module__.startswith(("torch.", "peft.")):
                continue
            codes = (getattr(base.__init__, "__code__", None) for base in kind.__mro__)  # type: ignore[misc]
            if is_open or not any(code and name in code.co_names for code in codes):
                try:
                    method(pair.twin)
                except Exception as cause:
                    for member, tensor in own_tensors(pair.twin).items():
                        if member in traces and _is_open(traces[member]):
                            self._recorder[tensor] = failure(name, cause)

    def _traces(self, pair: _Pair) -> dict[str, Trace]:
        tensors = own_tensors(pair.module).items()
        return {name: self._trace(pair, name, own) for name, own in tensors if own.is_meta}

    def _trace(self, pair: _Pair, name: str, own: torch.Tensor) -> Trace:
        tensor = own_tensors(pair.twin).get(name)
        if pair.problem or tensor is None or tensor.shape != own.shape:
            return Trace(pair.problem or _REPLACED, own._version)
        version = tensor._version
        if not vars(pair.module).get(hugging_face.INITIALISED):
            version -= self._skipped_writes[tensor]
        # accelerate moves a parameter to the meta device when it is registered.
        weak = {version - early} if (early := self._registered_at.get(tensor)) else set()
        # `Module.to` replaces a buffer, whereas it keeps a parameter.
        if pair.is_copy or name in pair.module._buffers or tensor in self._builder.copies:
            weak |= {0, version}
        content = self._recorder[tensor]
        if own._version in weak and (doubt := self._builder.doubts.get(tensor)):
            content = Unknown(f"may go on at {doubt.place}, which distopt cannot replay")
        return Trace(content, version, frozenset(weak), self._recorder.draw_of(tensor))


def _choose(constructed: Trace, reset: Trace, version: int) -> Trace:
    """Decides between a tensor's traces before and after the resets that no constructor calls."""
    weak = constructed.weak_versions | {reset.version} - {constructed.version}
    is_reset = version == reset.version != constructed.version
    if are_same(constructed.content, reset.content):
        return replace(constructed, weak_versions=weak)
    if _is_open(constructed) or is_reset:
        return replace(reset, version=constructed.version, weak_versions=weak)
    reason = "differs between its constructor and a reset_parameters that nothing has called"
    return replace(constructed, content=Unknown(reason))


def _is_open(trace: Trace) -> bool:
    return isinstance(trace.content, Unknown) and trace.content.is_open


def _are_alike(module: Module, twin: Module) -> bool:
    twin = hugging_face.without_adapters(twin)
    shapes = [{name: t.shape for name, t in own_tensors(m).items()} for m in (module, twin)]
    common = shapes[0].keys() & shapes[1].keys()
    return type(module) is type(twin) and all(shapes[0][n] == shapes[1][n] for n in common)


@contextlib.contextmanager
def _without_side_effects() -> Iterator[None]:
    """Constructors have already drawn their numbers, printed and warned once."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with (
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)

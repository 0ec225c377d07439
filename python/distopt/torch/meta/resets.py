"""Runs a model's own initialisation methods on a twin, for tensors that the tape cannot explain.

A constructor may leave a tensor empty, for a `reset_parameters` that the user is to call. A model
may also be older than the tape.
"""

import contextlib
import copy
import io
import random
import sys
import types
import warnings
from collections.abc import Collection, Iterator

import numpy as np
import torch
from torch import nn
from torch.nn import Module
from torch.utils._pytree import tree_map_only

from distopt.torch.meta.contents import Unknown, failure
from distopt.torch.meta.recorder import Recorder
from distopt.torch.tape import events
from distopt.torch.tape.patches import INITIALISED

RESETS = ("reset_parameters", "_reset_parameters")

_Twins = dict[torch.Tensor, torch.Tensor]


def reset(model: Module, empty: Collection[torch.Tensor], recorder: Recorder) -> _Twins:
    """Runs the resets that are not PyTorch's own, and returns the twins of the empty tensors.

    PyTorch's constructors call their resets, so an empty tensor in such a layer was put there
    later.
    """
    twins: _Twins = {}
    with _without_side_effects(), recorder.recording():
        twin = _twin_of(model, twins, {})
        wanted = {twins[tensor] for tensor in empty}
        for module in _children_first(twin):
            if not wanted.isdisjoint(_tensors(module)):
                _call_resets(module, recorder, is_own_only=True)
    return {tensor: twins[tensor] for tensor in empty}


def rebuild(model: Module, recorder: Recorder) -> _Twins:
    """Returns twins of the tensors of a model that is as its constructors left it.

    A tensor's version counter must show the same number of writes as its twin's.
    """
    twins: _Twins = {}
    with _without_side_effects():
        with recorder.recording():
            for module in _children_first(_twin_of(model, twins, {})):
                _call_resets(module, recorder, is_own_only=False)
        # With no counted write, nothing shows that the constructor has called the reset.
        counts = {tensor: {twin._version} - {0} for tensor, twin in twins.items()}
        for part in _hugging_face_models(model):
            try:
                with recorder.recording():
                    counted = _constructed_again(part)
                twins |= counted
                if not vars(part).get(INITIALISED):
                    with events.paused(), torch.device("meta"):
                        counted = _constructed_again(part)
                counts |= {tensor: {twin._version} for tensor, twin in counted.items()}
            except Exception as cause:
                for tensor in _tensors(part):
                    recorder[twins[tensor]] = failure("its constructor", cause)
    for tensor, twin in twins.items():
        if not isinstance(recorder[twin], Unknown) and tensor._version not in counts[tensor]:
            recorder[twin] = Unknown("ran before `import distopt`, and is more than a reset")
    return twins


def hugging_face_base() -> type | None:
    """The base class of transformers' models, if the script has imported it."""
    return getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)


def _hugging_face_models(module: Module) -> list[Module]:
    below = (model for child in module.children() for model in _hugging_face_models(child))
    return [module] if isinstance(module, hugging_face_base() or ()) else list(below)


def _constructed_again(model: Module) -> _Twins:
    built = _tensors_by_name(type(model)(copy.deepcopy(model.config)))
    # The recorder identifies a twin by its meta storage.
    return {tensor: built[name].to("meta") for name, tensor in _tensors_by_name(model).items()}


def _call_resets(twin: Module, recorder: Recorder, is_own_only: bool) -> None:
    for name in RESETS:
        method = getattr(type(twin), name, None)
        if method and not (is_own_only and method.__module__.startswith(("torch.", "peft."))):
            try:
                method(twin)
            except Exception as cause:
                for tensor in _tensors(twin):
                    recorder[tensor] = failure(name, cause)


def _twin_of(module: Module, twins: _Twins, modules: dict[Module, Module]) -> Module:
    """Returns a copy of the module that shares its settings and has empty tensors."""

    def member(value: torch.Tensor | Module | types.MethodType) -> object:
        if isinstance(value, Module):
            return _twin_of(value, twins, modules)
        if isinstance(value, types.MethodType):
            owner = value.__self__
            return types.MethodType(value.__func__, member(owner)) if owner is module else value
        if value not in twins:
            empty = torch.empty(value.shape, dtype=value.dtype, device="meta")
            is_parameter = isinstance(value, nn.Parameter)
            twins[value] = nn.Parameter(empty, requires_grad=False) if is_parameter else empty
        return twins[value]

    if module not in modules:
        modules[module] = twin = object.__new__(type(module))
        kinds = (torch.Tensor, Module, types.MethodType)
        vars(twin).update(tree_map_only(kinds, member, vars(module)))
    return modules[module]


def _children_first(root: Module) -> list[Module]:
    below = (module for child in root.children() for module in _children_first(child))
    return list(dict.fromkeys([*below, root]))


def _tensors(module: Module) -> list[torch.Tensor]:
    return [*module.parameters(), *module.buffers()]


def _tensors_by_name(module: Module) -> dict[str, torch.Tensor]:
    return dict([*module.named_parameters(), *module.named_buffers()])


@contextlib.contextmanager
def _without_side_effects() -> Iterator[None]:
    """Hides output and restores the generators, since the user has not asked for these calls."""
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

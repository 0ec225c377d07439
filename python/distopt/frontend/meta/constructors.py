"""Builds a twin of a module as its constructor left it, for a recorder to watch.

If the module shows all of its constructor's arguments, the constructor simply runs again. If not,
as many of its `statements` run as can.
"""

import contextlib
import copy
import inspect
import types
from collections.abc import Container, Iterable

import torch
from torch import nn
from torch.nn import Module

from distopt.frontend.meta import hugging_face
from distopt.frontend.meta.arguments import recover_all
from distopt.frontend.meta.contents import UNWRITTEN, Unknown, failure
from distopt.frontend.meta.members import (
    MODULE_STATE,
    has_members,
    has_meta,
    is_meta,
    own_tensors,
    set_tensor,
)
from distopt.frontend.meta.recorder import Recorder
from distopt.frontend.meta.statements import Constructor
from distopt.frontend.meta.writes import RESETS, Write

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


class Builder:
    """Its methods must be called while the recorder is recording."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        # The twins to use for these modules, instead of new ones.
        self.given: dict[Module, Module] = {}
        # For a twin's tensor, a counted write that may reach it and was not run.
        self.doubts: dict[torch.Tensor, Write] = {}
        # The parameters of twins that `copy` has made.
        self.copies: set[torch.Tensor] = set()

    def build(self, module: Module) -> Module:
        """The twin has no adapters, since they are added after construction."""
        module = hugging_face.without_adapters(module)
        if module in self.given:
            return self.given[module]
        if has_meta(module) and (twin := self._construct(module)) is not None:
            return twin
        twin = blank(module)
        if has_meta(module) and not hugging_face.is_tuner(module):
            self.initialise(module, twin, type(module).__mro__, {})
        self.complete(module, twin)
        return twin

    def initialise(
        self, module: Module, twin: Module, classes: Iterable[type], given: dict[str, object]
    ) -> None:
        """Does to the twin what the first constructor among `classes` did to the module."""
        kind = next(kind for kind in classes if "__init__" in vars(kind))
        if kind is Module or kind is object or hugging_face.is_base_class(kind):
            return
        if kind.__module__.startswith("torch.nn."):
            self._initialise_layer(module, twin, kind)
        else:
            Constructor(self, module, twin, kind, given).run()

    def complete(self, module: Module, twin: Module, but: Iterable[str] = ()) -> None:
        """Gives the twin each member that it lacks."""
        for name in [*module._modules, *module._parameters, *module._buffers]:
            if not any(name in d for d in (twin._modules, twin._parameters, twin._buffers)):
                if name not in but:
                    self.graft(module, twin, name)
            elif isinstance(child := twin._modules.get(name), _CONTAINERS):
                self.complete(module.get_submodule(name), child)

    def graft(self, module: Module, twin: Module, name: str) -> None:
        """Gives the twin a member like the module's: a child's twin, or a tensor of no values."""
        if name in module._modules:
            child = module._modules[name]
            twin._modules[name] = None if child is None else self.build(child)
            return
        tensor = own_tensors(module).get(name)
        if tensor is not None:
            tensor = torch.empty(tensor.shape, dtype=tensor.dtype)
        set_tensor(module, twin, name, tensor)

    def doubt(
        self,
        twin: Module,
        writes: Iterable[Write],
        prefix: str = "",
        but: Container[torch.Tensor] = (),
    ) -> None:
        """Marks the tensors that these writes, which were not run, may reach."""
        for write in writes:
            for tensor in write.targets(twin, prefix):
                if tensor in but:
                    continue
                if write.is_counted:
                    self.doubts[tensor] = write
                elif self.recorder[tensor] is not UNWRITTEN:
                    reason = f"may go on at {write.place}, which distopt cannot replay"
                    self.recorder[tensor] = Unknown(reason)

    def argument(self, value: object) -> object:
        """A constructor gets twins and copies, so that it cannot change the user's objects."""
        if isinstance(value, Module):
            return self.build(value)
        if has_members(value):
            raise TypeError("an argument holds tensors or modules")
        return copy.deepcopy(value) if hugging_face.is_config(value) else copy.copy(value)

    def _construct(self, module: Module) -> Module | None:
        kind = type(module)
        if kind.__module__.startswith(("torch.", "peft.")):
            return None
        # Whatever stops the constructor here, its statements can still be tried one by one.
        with contextlib.suppress(Exception):
            if hugging_face.is_model(module):
                return kind(self.argument(module.config))
            wanted, found = (
                list(inspect.signature(kind.__init__).parameters)[1:],
                recover_all(module),
            )
            # A constructor that makes real weights may well be loading them.
            if found.keys() == set(wanted) and all(map(is_meta, module.parameters())):
                return kind(**{name: self.argument(value) for name, value in found.items()})
        return None

    def _initialise_layer(self, module: Module, twin: Module, kind: type) -> None:
        """PyTorch's own constructors only make their members and then reset them."""
        resets = [name for name in RESETS if hasattr(kind, name)]
        self.complete(module, twin)
        if issubclass(kind, nn.TransformerEncoder | nn.TransformerDecoder):
            twin.layers = self.clones(twin.get_submodule("layers"))
        for name in resets:
            try:
                getattr(twin, name)()
            except Exception as cause:
                for tensor in own_tensors(twin).values():
                    self.recorder[tensor] = failure(name, cause)

    def clones(self, stack: Module) -> Module:
        """A container whose layers of each kind are copies of one. Anything else is just copied."""
        stack = self.copy(stack)
        first: dict[object, Module] = {}
        for name, layer in list(stack.named_children()) if isinstance(stack, _CONTAINERS) else ():
            kind = type(layer), *((key, x.shape) for key, x in layer.named_parameters())
            if first.setdefault(kind, layer) is not layer:
                stack._modules[name] = self.copy(first[kind])
        return stack

    def copy(self, twin: Module) -> Module:
        """A deep copy starts its version counters anew, so they clear no doubt."""
        clone = copy.deepcopy(twin)
        for old, new in zip(twin.parameters(), clone.parameters(), strict=True):
            self.copies.add(new)
            if old in self.doubts:
                self.doubts[new] = self.doubts[old]
        return clone


def blank(module: Module) -> Module:
    """A twin with the module's plain attributes, and no children, tensors or hooks."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(Module()))
    for name, value in vars(module).items():
        if name in MODULE_STATE or name == hugging_face.INITIALISED:
            continue
        if type(value) is torch.Tensor and not is_meta(value):
            vars(twin)[name] = value.clone()
        elif isinstance(value, types.MethodType) and value.__self__ is module:
            vars(twin)[name] = types.MethodType(value.__func__, twin)
        elif not has_members(value):
            vars(twin)[name] = copy.copy(value) if type(value) in (list, dict, set) else value
    return twin

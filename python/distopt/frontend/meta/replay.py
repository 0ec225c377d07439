"""Finds how a model's meta tensors start, by running its own initialisation on a copy of it."""

import math
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch.nn import Module

from distopt.errors import Error
from distopt.frontend.ir import Distribution, Known
from distopt.frontend.meta.copies import copy_with, tensors_of, without_values
from distopt.frontend.meta.recorder import UNWRITTEN, Content, Recorder, Unknown

# For each meta tensor, the distribution that the ranks draw it from, or its values.
Starts = dict[torch.Tensor, Distribution | torch.Tensor]

# In the order in which constructors call them. The last is Hugging Face's.
_INITIALISERS = ("reset_parameters", "_reset_parameters", "initialize_weights")
_TENSORS_SHOWN = 8


def find_starts(model: Module) -> Starts:
    """The model and PyTorch's generator are left as they were. Buffers always get values."""
    problems = dict.fromkeys(_meta_attributes(model), "is neither a parameter nor a buffer")
    originals = {name: tensor for name, tensor in tensors_of(model).items() if tensor.is_meta}
    starts: Starts = {}
    if originals:
        replay = _Replay(model)
        names: dict[torch.Tensor, str] = {}
        for name, tensor in originals.items():
            if name not in replay.untied:
                names.setdefault(tensor, name)
        for tensor, name in names.items():
            start = _start(tensor, replay.content(name, tensor))
            if isinstance(start, Unknown):
                problems[name] = f"has an initialisation that {start.reason}"
            else:
                starts[tensor] = start
    if problems:
        raise Error(_refusal(type(model).__name__, problems))
    return starts


class _Replay:
    """Initialises a copy that has only meta tensors, each module after its children."""

    def __init__(self, model: Module) -> None:
        shadow = copy_with(model, without_values)
        self.untied = _untie_declared(shadow)
        self._recorder = Recorder()
        self._tied = _tied_tensors(shadow)
        for module in shadow.modules():
            # With this mark, Hugging Face skips a module.
            vars(module).pop("_is_hf_initialized", None)
        modules = dict(model.named_modules(remove_duplicate=False))
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for path, module in _children_first(shadow, "", set()):
                if any(tensor.is_meta for tensor in tensors_of(modules[path]).values()):
                    self._initialise(path, module)
        self._tensors = tensors_of(shadow)

    def content(self, name: str, original: torch.Tensor) -> Content:
        tensor = self._tensors[name]
        content = self._recorder[tensor]
        if tensor.shape != original.shape:
            return Unknown("gives it another shape")
        # A tensor counts the in-place writes to it, on the meta device too.
        if tensor.is_meta and original._version > tensor._version and content is not UNWRITTEN:
            return Unknown("goes on outside reset_parameters and _init_weights")
        return content

    def _initialise(self, path: str, module: Module) -> None:
        inside = set(module.modules())
        before = {t: self._recorder[t] for t, owners in self._tied.items() if not owners <= inside}
        for name in _INITIALISERS:
            if callable(initialiser := getattr(module, name, None)):
                try:
                    with self._recorder:
                        initialiser()
                except Exception as cause:
                    where = f'module "{path}"' if path else "the model"
                    raise Error(
                        f"{name} of {where} fails on the meta device, so give it real tensors: "
                        f"{type(cause).__name__}: {cause}"
                    ) from cause
        # Nothing tells whose tensor a tie has kept, unless a module above both owners sets it.
        for tensor, content in before.items():
            if content is not UNWRITTEN and content != self._recorder[tensor]:
                self._recorder[tensor] = Unknown("differs between the modules that share it")


def _start(original: torch.Tensor, content: Content) -> Distribution | torch.Tensor | Unknown:
    if original.numel() == 0:
        return torch.empty(original.shape, dtype=original.dtype, device="cpu")
    if isinstance(content, Known):
        return content.tensor.to(original.dtype).reshape(original.shape)
    if isinstance(content, Unknown):
        return content
    if isinstance(original, torch.nn.Parameter) and math.isfinite(content.mean):
        return content
    if content.deviation:
        return Unknown("is random, which that of a buffer may not be")
    constant = torch.full(original.shape, content.mean, dtype=original.dtype, device="cpu")
    return content.patched(constant)


def _children_first(module: Module, path: str, seen: set[Module]) -> Iterator[tuple[str, Module]]:
    seen.add(module)
    for name, child in module.named_children():
        if child not in seen:
            yield from _children_first(child, _join(path, name), seen)
    yield path, module


def _untie_declared(model: Module) -> set[str]:
    """Hugging Face ties a weight to another after it has initialised both, and says which."""
    tensors, untied = tensors_of(model), set()
    for path, module in model.named_modules():
        for follower, source in getattr(module, "all_tied_weights_keys", {}).items():
            name = _join(path, follower)
            if name in tensors and tensors[name] is tensors.get(_join(path, source)):
                owner, _, attribute = name.rpartition(".")
                setattr(model.get_submodule(owner), attribute, without_values(tensors[name]))
                untied.add(name)
    return untied


def _tied_tensors(model: Module) -> dict[torch.Tensor, set[Module]]:
    owners: dict[torch.Tensor, set[Module]] = defaultdict(set)
    for name, tensor in tensors_of(model).items():
        owners[tensor].add(model.get_submodule(name.rpartition(".")[0]))
    return {tensor: modules for tensor, modules in owners.items() if len(modules) > 1}


def _meta_attributes(model: Module) -> Iterator[str]:
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor) and value.is_meta:
                yield _join(path, name)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _refusal(model_name: str, problems: dict[str, str]) -> str:
    lines = [f"{model_name} has tensors on the meta device whose values distopt cannot make:"]
    lines += [f'  "{name}" {what}' for name, what in list(problems.items())[:_TENSORS_SHOWN]]
    if len(problems) > _TENSORS_SHOWN:
        lines.append(f"  and {len(problems) - _TENSORS_SHOWN} more")
    lines.append(
        "note: give such a tensor real values, or set it in the reset_parameters of a module that "
        "holds it, with normal_, uniform_, fill_ or copy_"
    )
    return "\n".join(lines)

"""Decides how each meta tensor of a model starts, or why that cannot be known."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch.nn import Module

from distopt.errors import Error
from distopt.frontend.ir import Distribution, Known
from distopt.frontend.meta.contents import Content, Unknown, are_same, failure
from distopt.frontend.meta.context import recorded
from distopt.frontend.meta.members import own_tensors, tensors_of
from distopt.frontend.meta.replay import Replay
from distopt.frontend.meta.script import Script, read_script
from distopt.frontend.meta.settings import Setting, hiding
from distopt.frontend.meta.traces import Trace
from distopt.frontend.meta.values import ANY
from distopt.frontend.meta.writes import Write
from distopt.frontend.names import join

# For each meta tensor, the distribution that the ranks draw it from, or its values.
Starts = dict[torch.Tensor, Distribution | torch.Tensor]
# A module's path, the module, and the name that it has for a tensor.
_Place = tuple[str, Module, str]
_Places = dict[torch.Tensor, list[_Place]]

_TENSORS_SHOWN = 8


class UnknownStarts(Error):
    """The meta tensors in `unknown` have no start. `starts` has those of the others."""

    def __init__(self, message: str, starts: Starts, unknown: list[torch.Tensor]) -> None:
        super().__init__(message)
        self.starts = starts
        self.unknown = unknown


def find_starts(model: Module, *, needs_parameters: bool = True) -> Starts:
    """The model and the generators are left as they were. Buffers always get values.

    Without `needs_parameters`, the result has only buffers, and lacks those that are unknown.
    """
    if attributes := dict.fromkeys(_meta_attributes(model), "is neither a parameter nor a buffer"):
        raise Error(_refusal(model, attributes, "register such a tensor, or give it real values"))
    places: _Places = {}
    for path, module in model.named_modules():
        for name, tensor in own_tensors(module).items():
            if tensor.is_meta and (needs_parameters or name in module._buffers):
                places.setdefault(tensor, []).append((path, module, name))
    if not places:
        return {}
    script = read_script(model)
    found = _starts(model, places, script)
    starts = {tensor: start for tensor, start in found.items() if not isinstance(start, Unknown)}
    problems = {tensor: start for tensor, start in found.items() if isinstance(start, Unknown)}
    if problems and needs_parameters:
        advice = (
            "build and initialise the model inside `with distopt.meta():`, give such a tensor "
            "real values, or load the weights"
        )
        problems |= _blame_settings(model, places, script, problems)
        names = _names(places)
        lines = {names[t]: f"has an initialisation that {p.reason}" for t, p in problems.items()}
        message = _refusal(model, lines, advice)
        raise UnknownStarts(message, starts, list(problems))
    return starts


def _starts(
    model: Module, places: _Places, script: Script
) -> dict[torch.Tensor, Distribution | torch.Tensor | Unknown]:
    traces = _traces(model, places, script)
    writes: dict[torch.Tensor, list[Write]] = {}
    for write in script.writes:
        for tensor in write.targets(model):
            writes.setdefault(tensor, []).append(write)
    contents = {t: _content(t, traces[t], places[t], writes.get(t, [])) for t in places}
    _link_copies(contents, traces, places)
    return {tensor: _start(tensor, content) for tensor, content in contents.items()}


def _blame_settings(
    model: Module, places: _Places, script: Script, problems: Iterable[torch.Tensor]
) -> dict[torch.Tensor, Unknown]:
    """Names the setting, for the tensors that are unknown only because one is hidden."""

    def known(*settings: Setting) -> set[torch.Tensor]:
        found = _starts(model, places, Script(script.writes, list(settings)))
        return {tensor for tensor in problems if not isinstance(found[tensor], Unknown)}

    blamed: dict[torch.Tensor, Unknown] = {}
    left = known() if script.settings else set()
    for setting in script.settings:
        if lost := left and left - known(setting):
            name = "a setting" if setting.name == ANY else f'"{setting.name}"'
            reason = f"reads {name}, which is assigned after construction, at {setting.place}"
            blamed |= dict.fromkeys(lost, Unknown(reason))
            left -= lost
    return blamed


def _traces(model: Module, places: _Places, script: Script) -> dict[torch.Tensor, list[Trace]]:
    traces = {tensor: [trace] for tensor in places if (trace := recorded(tensor))}
    if missing := [tensor for tensor in places if tensor not in traces]:
        try:
            with hiding(script.settings, model):
                replayed = Replay(model, script.writes).traces
        except Exception as cause:
            # The user's code can raise anything, and loaded weights need no replay.
            problem = failure("a replay", cause)
            return traces | {tensor: [Trace(problem, tensor._version)] for tensor in missing}
        for tensor in missing:
            traces[tensor] = [t for _, owner, name in places[tensor] for t in replayed[owner, name]]
    return traces


def _content(
    tensor: torch.Tensor, traces: list[Trace], places: list[_Place], writes: list[Write]
) -> Content:
    """The traces' content, unless there is a sign that the tensor's history is another."""
    content, version = traces[0].content, tensor._version
    for trace in traces:
        if isinstance(trace.content, Unknown):
            return trace.content
        if not are_same(trace.content, content):
            return Unknown("differs between the modules that share it")
    is_weak = any(version in trace.weak_versions for trace in traces)
    for write in writes:
        is_accounted_for = (
            (write.is_counted and not is_weak)
            or (write.is_recorded and traces[0].is_recorded)
            or (write.may_tie and len(places) > 1)
        )
        if not is_accounted_for:
            return Unknown(write.cause.format(write.place))
    if is_weak or any(version == trace.version for trace in traces):
        return content
    if version > traces[0].version:
        return Unknown("goes on after its constructor, or in a part that distopt cannot replay")
    return Unknown("is lost, since it was replaced, copied or moved to the meta device")


def _link_copies(
    contents: dict[torch.Tensor, Content], traces: dict[torch.Tensor, list[Trace]], places: _Places
) -> None:
    """The ranks draw each tensor on its own, so a cloned layer is told to copy its original."""
    names = _names(places)
    originals: dict[object, torch.Tensor] = {}
    for tensor, [trace, *_] in traces.items():
        content = contents[tensor]
        if trace.draw is None or not isinstance(content, Distribution):
            continue
        if (original := originals.setdefault(trace.draw.sample, tensor)) is tensor:
            continue
        is_equal = trace.draw == traces[original][0].draw and content == contents[original]
        if is_equal and tensor.shape == original.shape:
            contents[tensor] = replace(content, original=original)
        else:
            contents[tensor] = Unknown(f'is made from the random values of "{names[original]}"')


def _names(places: _Places) -> dict[torch.Tensor, str]:
    return {tensor: join(path, name) for tensor, [(path, _, name), *_] in places.items()}


def _start(original: torch.Tensor, content: Content) -> Distribution | torch.Tensor | Unknown:
    if original.numel() == 0:
        return torch.empty(original.shape, dtype=original.dtype, device="cpu")
    if isinstance(content, Known):
        if content.tensor.shape != original.shape:
            return Unknown("gives it another shape")
        return content.tensor.to(original.dtype).clone(memory_format=torch.contiguous_format)
    if isinstance(content, Unknown):
        return content
    if isinstance(original, torch.nn.Parameter) and math.isfinite(content.mean):
        return content
    if content.deviation:
        return Unknown("is random, which that of a buffer may not be")
    constant = torch.full(original.shape, content.mean, dtype=original.dtype, device="cpu")
    return content.patched(constant)


def _meta_attributes(model: Module) -> Iterator[str]:
    registered = set(tensors_of(model).values())
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor) and value.is_meta and value not in registered:
                yield join(path, name)


def _refusal(model: Module, problems: dict[str, str], advice: str) -> str:
    kind = type(model).__name__
    lines = [f"{kind} has tensors on the meta device whose values distopt cannot make:"]
    lines += [f'  "{name}" {what}' for name, what in list(problems.items())[:_TENSORS_SHOWN]]
    if len(problems) > _TENSORS_SHOWN:
        lines.append(f"  and {len(problems) - _TENSORS_SHOWN} more")
    return "\n".join([*lines, f"note: {advice}"])

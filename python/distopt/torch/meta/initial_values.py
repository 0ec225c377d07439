"""Decides the initial values of each meta tensor of a model, or why they cannot be known."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch.nn import Module

from distopt.runtime.errors import Error
from distopt.torch.ir.values import Distribution, Known
from distopt.torch.meta.contents import UNWRITTEN, Content, Unknown, failure
from distopt.torch.meta.recorder import Draw, Recorder
from distopt.torch.meta.replay import replay
from distopt.torch.meta.resets import rebuild, reset
from distopt.torch.meta.script import first_doubt
from distopt.torch.source.names import join
from distopt.torch.tape import events
from distopt.torch.tape.questions import doubts_about

# For each meta tensor, the distribution that the ranks draw it from, or its values.
InitialValues = dict[torch.Tensor, Distribution | torch.Tensor]

_TENSORS_SHOWN = 8


class UnknownInitialValues(Error):
    """The tensors in `unknown` have no initial values.

    `initial_values` covers the other tensors.
    """

    def __init__(
        self, message: str, initial_values: InitialValues, unknown: list[torch.Tensor]
    ) -> None:
        super().__init__(message)
        self.initial_values = initial_values
        self.unknown = unknown


def find_initial_values(model: Module, *, needs_parameters: bool = True) -> InitialValues:
    """Leaves the model and the generators as they were. Buffers always get concrete values.

    Without `needs_parameters`, the result serves only an estimate. It then holds only the buffers
    whose values are known, and assumes that a model older than the tape is as it was built.
    """
    if attributes := dict.fromkeys(_meta_attributes(model), "is neither a parameter nor a buffer"):
        raise Error(_refusal(model, attributes, "register such a tensor, or give it real values"))
    named = [*(model.named_parameters() if needs_parameters else ()), *model.named_buffers()]
    names = {tensor: name for name, tensor in named if tensor.is_meta}
    found = {
        t: _initial_value(t, content)
        for t, content in _contents(model, names, needs_parameters).items()
    }
    initial_values = {
        tensor: initial for tensor, initial in found.items() if not isinstance(initial, Unknown)
    }
    problems = {
        tensor: initial for tensor, initial in found.items() if isinstance(initial, Unknown)
    }
    if problems and needs_parameters:
        advice = (
            "give such a tensor real values, or load the weights; "
            "`with distopt.meta():` knows more constants than the other contexts do"
        )
        lines = {names[t]: f"has an initialisation that {p.reason}" for t, p in problems.items()}
        message = _refusal(model, lines, advice)
        raise UnknownInitialValues(message, initial_values, list(problems))
    return initial_values


def _contents(
    model: Module, names: dict[torch.Tensor, str], is_exact: bool
) -> dict[torch.Tensor, Content]:
    recorder = Recorder(is_replay=True)
    twins = replay(filter(events.is_plain, names), recorder)
    problems = {t: Unknown("is not a plain tensor's") for t in names if t not in twins}
    empty = [tensor for tensor, twin in twins.items() if recorder[twin] is UNWRITTEN]
    # A tensor that a constructor has left empty is meant for a reset, so it raises no doubt.
    doubts = doubts_about(model)
    problems |= {t: Unknown(doubts[t]) for t in doubts.keys() - set(empty) if is_exact}
    older = [tensor for tensor in twins if events.view_of(tensor).event is None]
    try:
        twins |= reset(model, empty, recorder) if empty else {}
        if older and is_exact and (place := first_doubt(model)):
            reason = f"ran before `import distopt`, which records it, and may go on at {place}"
            problems |= dict.fromkeys(older, Unknown(reason))
        elif older:
            rebuilt = rebuild(model, recorder)
            twins |= {tensor: rebuilt[tensor] for tensor in older}
    except Exception as cause:
        # The user's objects can raise anything, and loaded weights need no reset.
        problems |= dict.fromkeys([*empty, *older], failure("a copy of the model", cause))
    contents = {tensor: problems.get(tensor) or recorder[twins[tensor]] for tensor in names}
    draws = {t: draw for t in names if t not in problems and (draw := recorder.draw_of(twins[t]))}
    _link_copies(contents, draws, names)
    return contents


def _link_copies(
    contents: dict[torch.Tensor, Content],
    draws: dict[torch.Tensor, Draw],
    names: dict[torch.Tensor, str],
) -> None:
    """Makes a cloned layer copy its original, since the ranks draw each tensor independently."""
    originals: dict[object, torch.Tensor] = {}
    for tensor, draw in draws.items():
        content = contents[tensor]
        assert isinstance(content, Distribution)
        for original in {originals.setdefault(sample, tensor) for sample in draw.samples} - {
            tensor
        }:
            is_equal = draw == draws[original] and content == contents[original]
            if is_equal and tensor.shape == original.shape:
                contents[tensor] = replace(content, original=original)
            else:
                contents[tensor] = Unknown(f'is made from the random values of "{names[original]}"')


def _initial_value(
    original: torch.Tensor, content: Content
) -> Distribution | torch.Tensor | Unknown:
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
    registered = {*model.parameters(), *model.buffers()}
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

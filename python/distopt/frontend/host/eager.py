"""Tells a model that asks whether it is being compiled that it is not, as PyTorch would."""

from collections.abc import Callable
from types import FrameType

import torch

from distopt.frontend import origins
from distopt.frontend.host import code
from distopt.frontend.host.patches import Patches
from distopt.frontend.problems import Problems

_QUESTIONS = (
    (torch.compiler, "is_compiling"),
    (torch.compiler, "is_exporting"),
    (torch.fx._symbolic_trace, "is_fx_tracing"),
    (torch._subclasses.fake_tensor, "is_fake"),
)


def answer_as_in_eager_mode(patches: Patches, problems: Problems) -> None:
    def answer(question: Callable[..., bool], *tensor: object) -> bool:
        file, line = origins.of_caller().source or ("the model", 1)
        problems.note(f"{question.__name__}() is false at {file}:{line}, as in eager PyTorch")
        return False

    for module, name in _QUESTIONS:
        patches.take_over(module, name, answer, _must_run_eagerly)


def _must_run_eagerly(caller: FrameType) -> bool:
    """transformers asks only to skip shortcuts that depend on data and change no result."""
    if caller.f_code.co_name == "is_compiling" and caller.f_back:
        # PyTorch passes the question on from its older names.
        caller = caller.f_back
    is_platform = code.is_platform(caller.f_code.co_filename)
    return not is_platform and code.package_of(caller) != "transformers"

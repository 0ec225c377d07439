"""Notices code that asks whether it runs on the meta device, as it may then skip an initialisation.

    if self.weight.device.type != "meta":
        nn.init.zeros_(self.weight)

The tape lacks what the other branch would have done. So a module that asks is marked as doubtful,
and its copies keep the mark. If the tensor belongs to another module, its values are lost too.
"""

from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

import torch
from torch.nn import Module

from distopt.torch.tape.events import Lost

SKIPPED = "is skipped on the meta device"
GET_IS_META = vars(torch._C.TensorBase)["is_meta"].__get__

_GET_DEVICE = vars(torch._C.TensorBase)["device"].__get__
_MARK = "_distopt_doubt"
# These functions only pass the question on.
_BETWEEN = ("torch_function", "__torch_function__", "get_default_device", "_get_device_with_index")
# `patches` already accounts for what these packages skip on the meta device.
_KNOWN_PACKAGES = ("torch", "transformers", "accelerate", "peft", "distopt")


def note_question(func: object, args: Sequence[Any], caller: FrameType) -> Lost | None:
    """Inspects a call that a function mode has seen.

    Returns `Lost` if its first argument is lost.
    """
    if func not in (GET_IS_META, _GET_DEVICE):
        return None
    while caller.f_code.co_name in _BETWEEN and caller.f_back:
        caller = caller.f_back
    if str(caller.f_globals.get("__name__")).partition(".")[0] in _KNOWN_PACKAGES:
        return None
    is_question = func == GET_IS_META or _compares_devices(caller.f_code)
    if not is_question or args[0].device.type != "meta":
        return None
    lost = Lost(f"{SKIPPED}, or may be: {caller.f_code.co_qualname} asks for the device")
    if not isinstance(module := _first_argument(caller), Module):
        return lost
    vars(module)[_MARK] = lost.reason
    is_own = "_modules" in vars(module) and any(args[0] is each for each in module.parameters())
    return None if is_own else lost


def doubts_about(model: Module) -> dict[torch.Tensor, str]:
    """Returns the tensors of the marked modules, each with the reason of the mark."""
    return {
        tensor: vars(module)[_MARK]
        for module in model.modules()
        if _MARK in vars(module)
        for tensor in (*module.parameters(), *module.buffers())
    }


def _compares_devices(code: CodeType) -> bool:
    """Whether the code seems to test a device. Most code reads a device only to allocate there."""
    groups = (each if isinstance(each, tuple | frozenset) else [each] for each in code.co_consts)
    texts = {each for group in groups for each in group if isinstance(each, str)}
    names_meta = any("meta" in name.lower().split("_") for name in code.co_names)
    return "meta" in texts or names_meta or ("cpu" in texts and "type" in code.co_names)


def _first_argument(frame: FrameType) -> object:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None

"""What a meta tensor would hold if it had memory, and how ops change a distribution."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import torch

from distopt.torch.ir.values import Distribution, Known

# Fewer than one in 10^8 samples of a normal distribution lie more deviations from the mean.
_DEVIATIONS_IN_RANGE = 6


@dataclass(frozen=True)
class Unknown:
    """The reason completes "its initialisation ..."."""

    reason: str


Content = Distribution | Known | Unknown
UNWRITTEN = Unknown("is in no constructor and no reset_parameters")
UNSEEN = Unknown("loads or copies a tensor that is on the meta device, and has no values")


def failure(method: str, cause: Exception) -> Unknown:
    return Unknown(f"fails in {method} on the meta device: {type(cause).__name__}: {cause}")


def is_constant(content: Content | None) -> TypeGuard[Distribution]:
    return isinstance(content, Distribution) and content.deviation == 0 and not content.patches


def is_random(content: Content) -> bool:
    return isinstance(content, Distribution) and content.deviation != 0


def rounded(content: Content, dtype: torch.dtype) -> Content:
    """Rounds a distribution's constants, as storing them in a tensor of that type does."""
    if not isinstance(content, Distribution) or not dtype.is_floating_point:
        return content

    def stored(value: float) -> float:
        with torch._C._DisableTorchDispatch():
            return torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype).item()

    patches = tuple(replace(patch, value=stored(patch.value)) for patch in content.patches)
    mean = content.mean if content.deviation else stored(content.mean)
    return replace(content, mean=mean, patches=patches)


def filled(op: str, given: dict[str, Any]) -> Distribution | None:
    """Returns what a factory or an in-place op writes, if that depends on no tensor's values."""
    match op.removeprefix("new_").removesuffix("_like"):
        case "zeros" | "zero_":
            return Distribution(0, 0)
        case "ones":
            return Distribution(1, 0)
        case "full":
            return Distribution(given["fill_value"], 0)
        case "scalar_tensor":
            return Distribution(given["s"], 0)
        case "fill_" if not isinstance(given["value"], torch.Tensor):
            return Distribution(given["value"], 0)
        case "randn":
            return Distribution(0, 1)
        case "normal_" | "normal" if not any(torch.is_tensor(given[k]) for k in ("mean", "std")):
            return Distribution(given["mean"], given["std"])
        case "rand" | "uniform_":
            low, high = given.get("from", 0), given.get("to", 1)
            return Distribution((low + high) / 2, (high - low) / math.sqrt(12), is_uniform=True)
    return None


def changed(before: Distribution, op: str, given: dict[str, Any]) -> Distribution | None:
    """The result of an elementwise op with a number, if it is still normal or uniform."""
    other = given.get("other")
    if isinstance(other, torch.Tensor):
        other = other.item() if other.numel() == 1 and not other.is_meta else None
    match op.removesuffix("_"):
        case "clone" | "_to_copy":
            return before
        case "neg":
            return _mapped(before, -1, 0)
        case "mul" if other is not None:
            return _mapped(before, other, 0)
        case "div" if other and given.get("rounding_mode") is None:
            return _mapped(before, 1 / other, 0)
        case "add" if other is not None:
            return _mapped(before, 1, other * given["alpha"])
        case "sub" if other is not None:
            return _mapped(before, 1, -other * given["alpha"])
        case "rsub" if other is not None:
            return _mapped(before, -given["alpha"], other)
        case "erfinv" if before.is_uniform and not before.patches:
            gap = abs(before.mean) + abs(1 - before.deviation * math.sqrt(3))
            is_full = gap < 4 * math.erfc(_DEVIATIONS_IN_RANGE / math.sqrt(2))
            return Distribution(0, math.sqrt(0.5)) if is_full else None
        case "clamp" if all(isinstance(given[end], int | float) for end in ("min", "max")):
            reach = before.deviation * _DEVIATIONS_IN_RANGE
            values = [before.mean - reach, before.mean + reach, *(p.value for p in before.patches)]
            return before if given["min"] <= min(values) and max(values) <= given["max"] else None
    return None


def _mapped(before: Distribution, factor: float, shift: float) -> Distribution:
    patches = tuple(replace(patch, value=patch.value * factor + shift) for patch in before.patches)
    mean, deviation = before.mean * factor + shift, before.deviation * abs(factor)
    return Distribution(mean, deviation, before.is_uniform, patches)

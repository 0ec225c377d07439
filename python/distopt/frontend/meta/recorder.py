"""Works out what in-place ops would leave in meta tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import torch
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from distopt.frontend.ir import Distribution, Known, Patch

# Fewer than one in 10^8 samples of a normal distribution lie further out.
_DEVIATIONS_IN_RANGE = 6


@dataclass(frozen=True)
class Unknown:
    """The text completes "its initialisation ..."."""

    reason: str


Content = Distribution | Known | Unknown
UNWRITTEN = Unknown("is not in any reset_parameters or _init_weights")


class Recorder(TorchDispatchMode):
    """Contents belong to storages, so writes through views and `.data` count."""

    def __init__(self) -> None:
        super().__init__()
        self._contents: dict[StorageWeakRef, Content] = {}
        # The real tensors that come from PyTorch's generator, and so not from the plan's seed.
        self._random: set[StorageWeakRef] = set()

    def __getitem__(self, tensor: torch.Tensor) -> Content:
        if tensor.is_meta:
            return self._contents.get(_storage(tensor), UNWRITTEN)
        if _storage(tensor) in self._random:
            return Unknown("draws a whole tensor, instead of filling this one in place")
        return Known(tensor.detach().clone())

    def __setitem__(self, tensor: torch.Tensor, content: Content) -> None:
        self._contents[_storage(tensor)] = content

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name, given = func.overloadpacket.__name__, _by_name(func, args, kwargs or {})
        # `x[i] = 1` copies from such a tensor.
        if name == "scalar_tensor" and result.is_meta:
            self[result] = Distribution(given["s"], 0)
        for parameter in func._schema.arguments:
            if parameter.alias_info and parameter.alias_info.is_write:
                for target in _tensors(given[parameter.name]):
                    if target.is_meta and target.numel():
                        self[target] = self._after(name, target, given)
        if torch.Tag.nondeterministic_seeded in func.tags or any(
            _storage(operand) in self._random for operand in _tensors(given)
        ):
            self._random.update(_storage(tensor) for tensor in _tensors(result))
        return result

    def _after(self, op: str, target: torch.Tensor, given: dict[str, Any]) -> Content:
        before, written = self[target], self._overwritten(op, target, given)
        if _is_whole(target):
            if written:
                return written
            if isinstance(before, Distribution) and (changed := _changed(before, op, given)):
                return changed
            return before if isinstance(before, Unknown) else Unknown(f"uses {op}")
        if isinstance(before, Unknown) and before is not UNWRITTEN:
            return before
        if isinstance(before, Distribution) and _is_constant(written):
            offset = int(target.storage_offset())
            patch = Patch(tuple(target.shape), target.stride(), offset, written.mean)
            return replace(before, patches=(*before.patches, patch))
        return Unknown(f"uses {op} on a part of it")

    def _overwritten(self, op: str, target: torch.Tensor, given: dict[str, Any]) -> Content | None:
        """What an op writes that takes no notice of the earlier values."""
        match op:
            case "normal_":
                return Distribution(given["mean"], given["std"])
            case "uniform_":
                low, high = given["from"], given["to"]
                return Distribution((low + high) / 2, (high - low) / math.sqrt(12), is_uniform=True)
            case "zero_":
                return Distribution(0, 0)
            case "fill_" if not isinstance(given["value"], torch.Tensor):
                return Distribution(given["value"], 0)
            case "fill_" | "copy_":
                return self._copied(given["value" if op == "fill_" else "src"], target)
        return None

    def _copied(self, source: torch.Tensor, target: torch.Tensor) -> Content:
        content = self[source]
        if source.is_meta:
            return content if _is_constant(content) else Unknown("copies another meta tensor")
        if not isinstance(content, Known):
            return content
        if source.numel() == 1:
            return Distribution(source.item(), 0)
        if not target.is_contiguous():
            return Unknown("copies into a transposed view of it")
        return Known(content.tensor.to(target.dtype).expand(target.shape))


def _is_constant(content: Content | None) -> TypeGuard[Distribution]:
    return isinstance(content, Distribution) and content.deviation == 0 and not content.patches


def _changed(before: Distribution, op: str, given: dict[str, Any]) -> Distribution | None:
    """The ops that keep a distribution normal or uniform; `trunc_normal_` is made of them."""
    other = given.get("other")
    if isinstance(other, torch.Tensor):
        other = other.item() if other.numel() == 1 and not other.is_meta else None
    match op:
        case "mul_" if other is not None:
            return _mapped(before, other, 0)
        case "div_" if other and given.get("rounding_mode") is None:
            return _mapped(before, 1 / other, 0)
        case "add_" | "sub_" if other is not None:
            return _mapped(before, 1, other * given["alpha"] * (1 if op == "add_" else -1))
        case "erfinv_" if before.is_uniform and not before.patches:
            gap = abs(before.mean) + abs(1 - before.deviation * math.sqrt(3))
            is_full = gap < 4 * math.erfc(_DEVIATIONS_IN_RANGE / math.sqrt(2))
            return Distribution(0, math.sqrt(0.5)) if is_full else None
        case "clamp_" if all(isinstance(given[end], int | float) for end in ("min", "max")):
            reach = before.deviation * _DEVIATIONS_IN_RANGE
            values = [before.mean - reach, before.mean + reach, *(p.value for p in before.patches)]
            return before if given["min"] <= min(values) and max(values) <= given["max"] else None
    return None


def _mapped(before: Distribution, factor: float, shift: float) -> Distribution:
    patches = tuple(replace(patch, value=patch.value * factor + shift) for patch in before.patches)
    mean, deviation = before.mean * factor + shift, before.deviation * abs(factor)
    return Distribution(mean, deviation, before.is_uniform, patches)


def _by_name(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {parameter.name: parameter.default_value for parameter in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def _tensors(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _is_whole(view: torch.Tensor) -> bool:
    return view.nbytes == view.untyped_storage().nbytes()

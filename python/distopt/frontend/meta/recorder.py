"""Runs initialisation code with its weights on the meta device, and tracks what they would hold.

Factories such as `torch.empty` and `torch.randn` give meta tensors. A fill leaves a distribution
in one, and arithmetic with a number maps the distribution. Any other op whose operands are not
random, such as `torch.tril(torch.ones(n, n))`, is computed on the CPU.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from distopt.errors import Error
from distopt.frontend.ir import Distribution, Known, Patch
from distopt.frontend.meta.contents import (
    UNWRITTEN,
    Content,
    Unknown,
    changed,
    filled,
    is_constant,
    is_random,
)
from distopt.frontend.meta.members import is_meta

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_SET_DATA = vars(torch._C.TensorBase)["data"].__set__
_GET_IS_META = vars(torch._C.TensorBase)["is_meta"].__get__
_LARGEST_COMPUTED_BYTES = 2**30
_COPYING = ("clone", "_to_copy", "copy_")


@dataclass(frozen=True)
class Draw:
    """Tensors with equal draws hold the same random numbers."""

    # Identifies the sample that they are made from.
    sample: object = field(default_factory=object)
    # What has been done to it since, apart from copying it.
    history: tuple[object, ...] = ()

    def after(self, op: str, source: torch.Tensor, given: dict[str, Any]) -> "Draw":
        order = [] if source.is_contiguous() else [source.stride()]
        change = [] if op in _COPYING else [op.removesuffix("_"), repr(given.get("other"))]
        return Draw(self.sample, (*self.history, *order, *change))


class Recorder(TorchDispatchMode):
    """Contents belong to storages, so writes through views and `.data` count."""

    def __init__(self, *, is_replay: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # A replay must not write to the user's tensors, which its code can reach through globals.
        self._is_replay = is_replay
        self._made: set[StorageWeakRef] = set()
        # Known values are those of the whole storage, in one dim.
        self._contents: dict[StorageWeakRef, Content] = {}
        self._draws: dict[StorageWeakRef, Draw] = {}
        # The real tensors that come from PyTorch's generator, and so not from the plan's seed.
        self._random: set[StorageWeakRef] = set()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        truncated = _truncated_normal(torch.nn.init._no_grad_trunc_normal_)
        patch = mock.patch.object(torch.nn.init, "_no_grad_trunc_normal_", truncated)
        with patch, _MetaFactories(self), self:
            yield

    def __getitem__(self, tensor: torch.Tensor) -> Content:
        if not is_meta(tensor):
            if _storage(tensor) in self._random:
                return Unknown("draws a real tensor, instead of filling this one in place")
            return Known(tensor.detach().clone())
        content = self._contents.get(_storage(tensor), UNWRITTEN)
        if isinstance(content, Known):
            return Known(_like(tensor, content.tensor))
        is_plain = _is_whole(tensor) and tensor.is_contiguous()
        if isinstance(content, Distribution) and content.patches and not is_plain:
            if self._is_computable(tensor):
                return Known(_like(tensor, self._values(tensor)))
            return Unknown("takes a view of a tensor that is partly constant")
        if is_random(content) and 0 in tensor.stride() and not tensor.is_contiguous():
            return Unknown("repeats random values")
        return content

    def __setitem__(self, tensor: torch.Tensor, content: Content) -> None:
        self._contents[_storage(tensor)] = content

    def has_made(self, tensor: torch.Tensor) -> bool:
        return is_meta(tensor) and _storage(tensor) in self._contents

    def draw_of(self, tensor: torch.Tensor) -> Draw | None:
        is_drawn = is_meta(tensor) and is_random(self[tensor])
        return self._draws[_storage(tensor)] if is_drawn else None

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        given = _by_name(func, args, kwargs)
        targets = [
            target
            for parameter in func._schema.arguments
            if parameter.alias_info and parameter.alias_info.is_write
            for target in _tensors(given[parameter.name])
        ]
        if self._is_replay and any(_storage(target) not in self._made for target in targets):
            raise Error("it writes to a tensor that it has not made")
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if is_view or not (_asks_for_meta(given) or any(map(is_meta, _tensors(given)))):
            result = func(*args, **kwargs)
            if _is_seeded(func) or any(_storage(t) in self._random for t in _tensors(given)):
                self._random.update(map(_storage, _tensors(result)))
        elif targets:
            result = self._write(func, given, targets)
        else:
            result = self._make(func, given)
        if not is_view or func is torch.ops.aten.lift_fresh.default:
            self._made.update(map(_storage, _tensors(result)))
        return result

    def _write(self, func: OpOverload, given: dict[str, Any], targets: list[torch.Tensor]) -> Any:
        op, target = func.overloadpacket.__name__, targets[0]
        if len(targets) == 1 and is_meta(target):
            if not target.numel():
                return target
            if content := self._written(op, target, given):
                self[target] = content
                return target
        # An op that overwrites its whole target needs no earlier values there.
        is_overwritten = op in ("copy_", "fill_") or "out" in given
        blank = [t for t in targets if is_overwritten and is_meta(t) and _is_whole(t)]
        if self._can_compute(func, given, but=blank):
            values = {t: self._values(t, t in set(blank)).clone() for t in targets if is_meta(t)}
            self._compute(func, given, values)
            for written, flat in values.items():
                self[written] = Known(flat)
        elif all(map(is_meta, targets)):
            operands = given | {"self": None} if op in ("copy_", "fill_") else given
            for written in targets:
                self[written] = self._unknown(op, operands, written)
        else:
            raise Error(f"{op} writes the values of a meta tensor into a real one")
        return {0: None, 1: target}.get(len(func._schema.returns), tuple(targets))

    def _written(self, op: str, target: torch.Tensor, given: dict[str, Any]) -> Content | None:
        """The content after an in-place op, if a distribution describes it."""
        before, after = self._contents.get(_storage(target), UNWRITTEN), filled(op, given)
        source = given.get("src", given.get("value")) if op in ("copy_", "fill_") else None
        if isinstance(source, torch.Tensor):
            after = self._copied(source, target)
        if not _is_whole(target):
            if isinstance(before, Distribution) and is_constant(after):
                offset = int(target.storage_offset())
                patch = Patch(tuple(target.shape), target.stride(), offset, after.mean)
                return replace(before, patches=(*before.patches, patch))
            return None
        if after and is_random(after):
            draw = Draw() if source is None else self._draw_after(op, source, given)
            self._draws[_storage(target)] = draw
        if not after and isinstance(before, Distribution) and target.is_floating_point():
            self._draws[_storage(target)] = self._draw_after(op, target, given)
            return changed(before, op, given) if op.endswith("_") else None
        return after

    def _draw_after(self, op: str, source: torch.Tensor, given: dict[str, Any]) -> Draw:
        return self._draws.get(_storage(source), Draw()).after(op, source, given)

    def _copied(self, source: torch.Tensor, target: torch.Tensor) -> Distribution | None:
        content = self[source]
        if isinstance(content, Known) and source.numel() == 1:
            return Distribution(content.tensor.item(), 0)
        if is_constant(content):
            return content
        is_alike = source.shape == target.shape and target.is_contiguous()
        return content if isinstance(content, Distribution) and is_alike else None

    def _make(self, func: OpOverload, given: dict[str, Any]) -> Any:
        op, source = func.overloadpacket.__name__, given.get("self")
        content: Content | None = UNWRITTEN if "empty" in op else filled(op, given)
        draw = Draw()
        if not content and isinstance(source, torch.Tensor) and source.is_floating_point():
            before, dtype = self[source], given.get("dtype") or source.dtype
            if isinstance(before, Distribution) and dtype.is_floating_point:
                content, draw = changed(before, op, given), self._draw_after(op, source, given)
        if not content and self._can_compute(func, given):
            result = self._compute(func, given, {})
            return self._on_meta(result) if _asks_for_meta(given) else result
        device = {"device": torch.device("meta")} if "device" in given else {}
        result = _call(func, tree_map_only(torch.Tensor, _lifted, given) | device)
        for tensor in _tensors(result):
            self[tensor] = content or self._unknown(op, given, tensor)
            self._draws[_storage(tensor)] = draw
        return result

    def _on_meta(self, tensor: torch.Tensor) -> torch.Tensor:
        result = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        self[result] = Known(tensor.flatten().clone())
        return result

    def _unknown(self, op: str, given: dict[str, Any], target: torch.Tensor) -> Unknown:
        """Names the first cause, which may lie in an operand."""
        for content in map(self.__getitem__, _tensors(given)):
            if isinstance(content, Unknown) and content is not UNWRITTEN:
                return content
        if op == "copy_" and self[given["src"]] is UNWRITTEN:
            return Unknown("loads or copies a tensor that is on the meta device, and has no values")
        return Unknown(f"uses {op}" if _is_whole(target) else f"uses {op} on a part of it")

    def _is_computable(self, tensor: torch.Tensor) -> bool:
        if not is_meta(tensor):
            return _storage(tensor) not in self._random
        content = self._contents.get(_storage(tensor), UNWRITTEN)
        is_small = tensor.untyped_storage().nbytes() <= _LARGEST_COMPUTED_BYTES
        return is_small and not isinstance(content, Unknown) and not is_random(content)

    def _can_compute(
        self, func: OpOverload, given: dict[str, Any], but: Sequence[torch.Tensor] = ()
    ) -> bool:
        operands = set(_tensors(given)) - set(but)
        return not _is_seeded(func) and all(map(self._is_computable, operands))

    def _values(self, tensor: torch.Tensor, is_blank: bool = False) -> torch.Tensor:
        """The values of a meta tensor's whole storage."""
        content = Distribution(0, 0) if is_blank else self._contents[_storage(tensor)]
        if isinstance(content, Known):
            return content.tensor
        assert isinstance(content, Distribution)
        size = tensor.untyped_storage().nbytes() // tensor.itemsize
        return content.patched(torch.full((size,), content.mean, dtype=tensor.dtype, device="cpu"))

    def _compute(
        self, func: OpOverload, given: dict[str, Any], targets: dict[torch.Tensor, torch.Tensor]
    ) -> Any:
        def real(tensor: torch.Tensor) -> torch.Tensor:
            if not is_meta(tensor):
                return tensor
            return _like(tensor, targets[tensor] if tensor in targets else self._values(tensor))

        device = {"device": torch.device("cpu")} if "device" in given else {}
        return _call(func, tree_map_only(torch.Tensor, real, given) | device)


class _MetaFactories(TorchFunctionMode):
    """Unlike `torch.device("meta")`, it leaves constants real and Hugging Face initialising."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES and kwargs.get("device") is None:
            kwargs = kwargs | {"device": "meta"}
        elif func in (torch.Tensor.tolist, torch.Tensor.numpy):
            args = (args[0].cpu(),)
        elif func == _SET_DATA:
            args = (args[0], args[1].to(args[0].device))
        elif func == _GET_IS_META and is_meta(args[0]):
            # `load_state_dict` would warn that its copy does nothing, but the copy is recorded.
            if sys._getframe(1).f_code.co_name == "_load_from_state_dict":
                return False
            # `orthogonal_`, `dirac_` and `sparse_` ask this, and then write nothing.
            self._recorder[args[0]] = Unknown("is skipped on the meta device, as orthogonal_ is")
        return func(*args, **kwargs)


def _truncated_normal(original: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """PyTorch's own skips a meta tensor, so this one leaves the version counter alone too."""

    def fill(
        tensor: torch.Tensor, mean: float, std: float, a: float, b: float, generator: Any = None
    ) -> torch.Tensor:
        if not is_meta(tensor):
            return original(tensor, mean, std, a, b, generator)
        tensor.data.normal_(mean, std).clamp_(a, b)
        return tensor

    return fill


def _by_name(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {parameter.name: parameter.default_value for parameter in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def _call(op: OpOverload, given: dict[str, Any]) -> Any:
    parameters = op._schema.arguments
    keywords = {p.name: given[p.name] for p in parameters if p.kwarg_only}
    return op(*(given[p.name] for p in parameters if not p.kwarg_only), **keywords)


def _is_seeded(op: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


def _asks_for_meta(given: dict[str, Any]) -> bool:
    return bool(given.get("device") == torch.device("meta"))


def _lifted(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("meta") if tensor.dim() else tensor


def _like(view: torch.Tensor, flat: torch.Tensor) -> torch.Tensor:
    return flat.as_strided(view.shape, view.stride(), view.storage_offset())


def _tensors(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _is_whole(view: torch.Tensor) -> bool:
    return view.nbytes == view.untyped_storage().nbytes()

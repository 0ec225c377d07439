"""Runs initialisation code with its weights on the meta device, and tracks what they would hold.

Factories such as `torch.empty` and `torch.randn` give meta tensors. A fill leaves a distribution in
such a tensor, and arithmetic with a number maps the distribution: `torch.randn(n) * 0.02 + 1` is
normal, with a mean of 1 and a deviation of 0.02. Any other op whose operands are not random, such
as `torch.tril(torch.ones(n, n))`, is computed on the CPU.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from distopt.runtime.errors import Error
from distopt.torch.ir.values import Distribution, Known, Patch
from distopt.torch.meta.contents import (
    UNSEEN,
    UNWRITTEN,
    Content,
    Unknown,
    changed,
    filled,
    is_constant,
    is_random,
    rounded,
)
from distopt.torch.tape import events, schemas
from distopt.torch.tape.questions import GET_IS_META, SKIPPED, note_question
from distopt.torch.tape.samples import samples
from distopt.torch.tape.schemas import is_seeded, is_view, tensors_in

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_SET_DATA = vars(torch._C.TensorBase)["data"].__set__
_LARGEST_COMPUTED_BYTES = 2**30
_COPYING = ("clone", "_to_copy", "copy_")


@dataclass(frozen=True)
class Draw:
    """Tensors with equal draws hold the same random numbers."""

    # The names of the samples that the tensor is made from.
    samples: frozenset[object] = field(default_factory=lambda: frozenset([object()]))
    # The ops and views that have been applied to the samples, apart from copies.
    history: tuple[object, ...] = ()

    def through(self, view: torch.Tensor) -> "Draw":
        """Returns the draw of a view of the storage that has this draw."""
        if _covers_storage(view) and view.is_contiguous():
            return self
        part = tuple(view.shape), view.stride(), view.storage_offset()
        return Draw(self.samples, (*self.history, part))

    def after(self, op: str, source: torch.Tensor, given: dict[str, Any]) -> "Draw":
        change = [] if op in _COPYING else [op.removesuffix("_"), repr(given.get("other"))]
        return Draw(self.samples, (*self.through(source).history, *change))


@dataclass(frozen=True)
class Saved:
    """What a recorder knows of a storage, from which another recorder can continue."""

    content: Content
    draw: Draw | None


class Recorder(TorchDispatchMode):
    """Contents belong to storages, so writes through views and `.data` count."""

    def __init__(self, *, is_replay: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # A replay must not write to the user's tensors, which its code can reach through globals.
        self._is_replay = is_replay
        self._made: set[StorageWeakRef] = set()
        # A `Known` content holds the values of the entire storage, flattened.
        self._contents: dict[StorageWeakRef, Content] = {}
        self._draws: dict[StorageWeakRef, Draw] = {}
        # The real tensors that come from PyTorch's generator, and so not from the plan's seed.
        self._random: set[StorageWeakRef] = set()
        self._replayed_sample: int | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with events.paused(), _MetaFactories(self), self:
            yield

    @contextlib.contextmanager
    def drawing(self, sample: int | None) -> Iterator[None]:
        """Makes a random op in the block draw the numbers that the tape calls `sample`."""
        self._replayed_sample = sample
        try:
            yield
        finally:
            self._replayed_sample = None

    def __getitem__(self, tensor: torch.Tensor) -> Content:
        if not is_meta(tensor):
            if _storage(tensor) in self._random:
                return Unknown("draws a real tensor, instead of filling this one in place")
            return Known(tensor.detach().clone())
        content = self._contents.get(_storage(tensor), UNSEEN)
        if isinstance(content, Known):
            return Known(_like(tensor, content.tensor))
        is_plain = _covers_storage(tensor) and tensor.is_contiguous()
        if isinstance(content, Distribution) and content.patches and not is_plain:
            if _is_prefix(tensor) and all(_end(p) <= tensor.numel() for p in content.patches):
                return content
            if self._is_computable(tensor):
                return Known(_like(tensor, self._values(tensor)))
            return Unknown("takes a view of a tensor that is partly constant")
        if is_random(content) and 0 in tensor.stride() and not tensor.is_contiguous():
            return Unknown("repeats random values")
        return content

    def __setitem__(self, tensor: torch.Tensor, content: Content) -> None:
        self._contents[_storage(tensor)] = rounded(content, tensor.dtype)

    def has_written(self, tensor: torch.Tensor) -> bool:
        return is_meta(tensor) and _storage(tensor) in self._contents

    def draw_of(self, tensor: torch.Tensor) -> Draw | None:
        is_drawn = is_meta(tensor) and is_random(self[tensor])
        return self._draws[_storage(tensor)].through(tensor) if is_drawn else None

    def save(self, tensor: torch.Tensor) -> Saved:
        return Saved(self._contents[_storage(tensor)], self._draws.get(_storage(tensor)))

    def restore(self, tensor: torch.Tensor, saved: Saved) -> None:
        self[tensor], self._draws[_storage(tensor)] = saved.content, saved.draw or Draw()

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        given = schemas.by_name(func, args, kwargs)
        targets = schemas.written_by(func, given)
        if self._is_replay and any(_storage(target) not in self._made for target in targets):
            raise Error("it writes to a tensor that it has not made")
        if is_view(func) or not (_asks_for_meta(given) or any(map(is_meta, tensors_in(given)))):
            result = func(*args, **kwargs)
            if is_seeded(func) or any(_storage(t) in self._random for t in tensors_in(given)):
                self._random.update(map(_storage, tensors_in(result)))
        elif targets:
            result = self._write(func, given, targets)
        else:
            result = self._make(func, given)
        if not is_view(func) or func is torch.ops.aten.lift_fresh.default:
            self._made.update(map(_storage, tensors_in(result)))
        for tensor in filter(is_meta, schemas.running_statistics(func, given)):
            self[tensor] = Unknown(events.FORWARD_PASS)
        if is_seeded(func) and torch.is_tensor(result) and is_meta(result):
            self._name_sample(func, given, result)
        return result

    def _name_sample(self, func: OpOverload, given: dict[str, Any], drawn: torch.Tensor) -> None:
        sample = self._replayed_sample if self._is_replay else samples.next(func, drawn)
        if given.get("generator") is not None:
            self[drawn] = Unknown("draws from a generator of its own, which the ranks do not have")
        elif sample is not None:
            self._draws[_storage(drawn)] = Draw(frozenset([sample]))

    def _write(self, func: OpOverload, given: dict[str, Any], targets: list[torch.Tensor]) -> Any:
        op, target = func.overloadpacket.__name__, targets[0]
        if len(targets) == 1 and is_meta(target):
            if not target.numel():
                return target
            if content := self._written(op, target, given):
                self[target] = content
                return target
        # An op that overwrites its entire target needs no earlier values there.
        is_overwritten = op in ("copy_", "fill_") or "out" in given
        blank = [t for t in targets if is_overwritten and is_meta(t) and _covers_storage(t)]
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
        given = self._with_number(given)
        before, after = self._contents.get(_storage(target), UNSEEN), filled(op, given)
        source = given.get("src", given.get("value")) if op in ("copy_", "fill_") else None
        if isinstance(source, torch.Tensor):
            after = self._copied(source, target)
        if not _covers_storage(target):
            if isinstance(before, Distribution) and is_constant(after):
                offset = int(target.storage_offset())
                patch = Patch(tuple(target.shape), target.stride(), offset, after.mean)
                return replace(before, patches=(*before.patches, patch))
            if after and source is not None and self._is_grown(source, target, after):
                samples = (self._draws[_storage(each)].samples for each in (source, target))
                self._draws[_storage(target)] = Draw(frozenset().union(*samples), (object(),))
                return after
            return None
        if after and is_random(after):
            draw = Draw() if source is None else self._draw_after(op, source, given)
            self._draws[_storage(target)] = draw
        if not after and isinstance(before, Distribution) and target.is_floating_point():
            self._draws[_storage(target)] = self._draw_after(op, target, given)
            return changed(before, op, given) if op.endswith("_") else None
        return after

    def _is_grown(self, source: torch.Tensor, part: torch.Tensor, copied: Distribution) -> bool:
        """Whether rows are copied to the top of a larger table with the same distribution."""
        table = self._contents.get(_storage(part))
        is_alike = is_random(copied) and table in (copied, replace(copied, patches=()))
        return (
            is_alike
            and _is_prefix(part)
            and self._draws[_storage(source)].samples.isdisjoint(
                self._draws[_storage(part)].samples
            )
        )

    def _with_number(self, given: dict[str, Any]) -> dict[str, Any]:
        """Replaces an operand of one element by its value, so that it can scale a distribution."""
        other = given.get("other")
        if not isinstance(other, torch.Tensor) or not is_meta(other) or other.numel() != 1:
            return given
        if not self._is_computable(other):
            return given
        return given | {"other": _like(other, self._values(other))}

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
        if op == "empty_strided":
            content = Unknown("is lost, since it was loaded onto the meta device")
        elif op in _COPYING and self[given["self"]] is UNWRITTEN:
            content = UNWRITTEN
        if not content and isinstance(source, torch.Tensor) and source.is_floating_point():
            before, dtype = self[source], given.get("dtype") or source.dtype
            if isinstance(before, Distribution) and dtype.is_floating_point:
                numbers = self._with_number(given)
                content, draw = changed(before, op, numbers), self._draw_after(op, source, numbers)
        if not content and self._can_compute(func, given):
            result = self._compute(func, given, {})
            return self._on_meta(result) if _asks_for_meta(given) else result
        device = {"device": torch.device("meta")} if "device" in given else {}
        result = _call(func, tree_map_only(torch.Tensor, _lifted, given) | device)
        for tensor in tensors_in(result):
            self[tensor] = content or self._unknown(op, given, tensor)
            self._draws[_storage(tensor)] = draw
        return result

    def _on_meta(self, tensor: torch.Tensor) -> torch.Tensor:
        result = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        self[result] = Known(tensor.flatten().clone())
        return result

    def _unknown(self, op: str, given: dict[str, Any], target: torch.Tensor) -> Unknown:
        """Names the first cause, which may lie in an operand."""
        for content in map(self.__getitem__, tensors_in(given)):
            if isinstance(content, Unknown) and content is not UNWRITTEN:
                return content
        if op == "copy_" and self[given["src"]] is UNWRITTEN:
            return UNSEEN
        if op == "clamp_" and is_random(self[target]):
            return Unknown("uses clamp_ or trunc_normal_, with a limit within six deviations")
        return Unknown(f"uses {op}" if _covers_storage(target) else f"uses {op} on a part of it")

    def _is_computable(self, tensor: torch.Tensor) -> bool:
        if not is_meta(tensor):
            return _storage(tensor) not in self._random
        content = self._contents.get(_storage(tensor), UNSEEN)
        is_small = tensor.untyped_storage().nbytes() <= _LARGEST_COMPUTED_BYTES
        return is_small and not isinstance(content, Unknown) and not is_random(content)

    def _can_compute(
        self, func: OpOverload, given: dict[str, Any], but: Sequence[torch.Tensor] = ()
    ) -> bool:
        operands = set(tensors_in(given)) - set(but)
        return not is_seeded(func) and all(map(self._is_computable, operands))

    def _values(self, tensor: torch.Tensor, is_blank: bool = False) -> torch.Tensor:
        """Returns the values of a meta tensor's entire storage."""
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
    """Unlike under `torch.device("meta")`, constants stay real and Hugging Face initialises."""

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
        elif lost := note_question(func, args, sys._getframe()):
            self._recorder[args[0]] = Unknown(lost.reason)
        elif func == GET_IS_META and is_meta(args[0]):
            # `load_state_dict` would warn that its copy does nothing, but the copy is recorded.
            if sys._getframe(1).f_code.co_name == "_load_from_state_dict":
                return False
            # `orthogonal_`, `dirac_` and `sparse_` read `is_meta`, and then write nothing.
            self._recorder[args[0]] = Unknown(f"{SKIPPED}, as orthogonal_ is")
        return func(*args, **kwargs)


def is_meta(tensor: torch.Tensor) -> bool:
    """Avoids `Tensor.is_meta`, which the recorder treats as a sign of a skipped initialisation."""
    return tensor.device.type == "meta"


def _call(op: OpOverload, given: dict[str, Any]) -> Any:
    parameters = op._schema.arguments
    keywords = {p.name: given[p.name] for p in parameters if p.kwarg_only}
    return op(*(given[p.name] for p in parameters if not p.kwarg_only), **keywords)


def _asks_for_meta(given: dict[str, Any]) -> bool:
    return bool(given.get("device") == torch.device("meta"))


def _lifted(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("meta") if tensor.dim() else tensor


def _like(view: torch.Tensor, flat: torch.Tensor) -> torch.Tensor:
    return flat.as_strided(view.shape, view.stride(), view.storage_offset())


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _covers_storage(view: torch.Tensor) -> bool:
    return view.nbytes == view.untyped_storage().nbytes()


def _is_prefix(view: torch.Tensor) -> bool:
    return view.is_contiguous() and int(view.storage_offset()) == 0


def _end(patch: Patch) -> int:
    """The index after the patch's last element."""
    steps = zip(patch.shape, patch.strides, strict=True)
    return patch.offset + sum((size - 1) * stride for size, stride in steps) + 1

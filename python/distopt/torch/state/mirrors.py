"""Mirrors the ranks' tensors in the user's tensors, and copies nothing until a tensor is used.

A mirror is *guarded* while any use of its tensor is intercepted, and *open* otherwise:

    guarded --- the script uses it ---> open        An outdated tensor is fetched first.
    open ------ the next call --------> guarded     A checksum tells whether the script wrote it.
    guarded --- a step updates it ----> outdated    The tensor frees its host memory.

So a step costs nothing here unless the script looks at a tensor. A tensor that shares its memory,
as with an earlier `state_dict()`, stays open and is fetched after each step, until all of its
aliases are guarded too.
"""

import contextlib
from collections.abc import Callable, Iterator

import torch

from distopt.runtime.errors import Error
from distopt.torch.ranks.locking import exclusively
from distopt.torch.ranks.tensors import checksum_of
from distopt.torch.storage import memory
from distopt.torch.storage.aliases import Aliases
from distopt.torch.storage.guards import Guards
from distopt.torch.storage.sharing import sharing_pairs

Tensor = torch.Tensor


class Mirror:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        # The name of the ranks' tensor that is mirrored, if any.
        self.name: str | None = None
        # The checksum of the host's values when the tensor was last guarded or fetched.
        self.checksum: int | None = None
        self.type = _type_of(tensor)
        # The tensor's strides, kept while its memory is freed.
        self.strides: tuple[int, ...] | None = None
        # The tensor's memory, kept while the tensor is outdated and shares that memory.
        self.hidden: Tensor | None = None
        # For how many calls in a row the tensor has been open and has shared its memory.
        self.calls_shared = 0


class Mirrors:
    """The mirrors of one trainer. `fetch` reads a tensor from the ranks by its name."""

    def __init__(self, fetch: Callable[[str], Tensor]) -> None:
        self.open: set[Mirror] = set()
        # The mirrors whose values on the host are as new as the ranks' values.
        self.current: set[Mirror] = set()
        # The mirrors that the script has changed. The code that sends them clears this set.
        self.changed: set[Mirror] = set()
        self._fetch = fetch
        self._guards = Guards(self._on_use, self._on_clip)
        self._by_tensor: dict[int, Mirror] = {}
        self._aliases: Aliases[Mirror] = Aliases(self._guards)
        self._shared: set[Mirror] = set()

    def __iter__(self) -> Iterator[Mirror]:
        return iter(list(self._by_tensor.values()))

    def of(self, tensor: Tensor) -> Mirror:
        if id(tensor) not in self._by_tensor:
            self._by_tensor[id(tensor)] = mirror = Mirror(tensor)
            self.open.add(mirror)
            self.current.add(mirror)
        return self._by_tensor[id(tensor)]

    def of_absent(self, tensor: Tensor, name: str) -> Mirror:
        """Mirrors a tensor whose values are only on the ranks, such as a meta tensor."""
        device = torch.device("cpu") if tensor.is_meta else tensor.device
        strides = torch.empty(tensor.shape, device="meta").stride()
        memory.replace_memory(tensor, memory.placeholder(tensor.shape, tensor.dtype, device))
        self._by_tensor[id(tensor)] = mirror = Mirror(tensor)
        mirror.name, mirror.strides = name, strides
        self._guards.put_on(tensor)
        return mirror

    def remove(self, mirror: Mirror) -> None:
        """Stops mirroring, and leaves an ordinary tensor with the present values."""
        self.expose(mirror)
        self.forget(mirror)

    def forget(self, mirror: Mirror) -> None:
        self._guards.take_off(mirror.tensor)
        mirror.name = mirror.checksum = None
        del self._by_tensor[id(mirror.tensor)]
        for members in (self.open, self.current, self.changed):
            members.discard(mirror)

    def remove_current(self) -> None:
        """Leaves guards only on the outdated tensors, and on their aliases."""
        for mirror in list(self.current):
            self.remove(mirror)
        self._aliases.release_all_but(set(self._by_tensor.values()))

    def retyped(self) -> list[Mirror]:
        """Returns the mirrors whose shape, dtype or device has changed since the last call."""
        found = [x for x in self.open if x.type != _type_of(x.tensor)]
        for mirror in found:
            mirror.type, mirror.checksum = _type_of(mirror.tensor), None
        return found

    def overlapping(self) -> list[tuple[Mirror, Mirror]]:
        """Returns the pairs that the script has put in the same memory, as by `a.data = b.data`."""
        named = [mirror for mirror in self.open if mirror.name is not None]
        if len({memory.storage_of(x.tensor) for x in named}) == len(named):
            return []
        return [(named[a], named[b]) for a, b in sharing_pairs([x.tensor for x in named])]

    def guard(self) -> None:
        """Guards the open tensors, and notes which of them have changed."""
        self.open = self._guard_aliases(self._guard(list(self.open)))
        self._leave_open(self.open)

    def guard_new(self) -> set[Mirror]:
        """Guards the mirrors that were added since the last `guard`, and returns them."""
        new = {mirror for mirror in self.open if mirror.checksum is None}
        shared = self._guard(list(new))
        self.open -= new - shared
        self._leave_open(shared)
        return new

    def outdate(self, mirrors: set[Mirror]) -> None:
        """Marks mirrors as outdated, because their tensors on the ranks have changed."""
        stale = self.current & mirrors
        self.current -= stale
        self.changed -= stale
        with torch._C.DisableTorchFunctionSubclass():
            for mirror in stale:
                tensor = mirror.tensor
                # As after PyTorch's own update, an earlier graph cannot be differentiated.
                torch.autograd.graph.increment_version(tensor)
                if mirror in self.open:
                    continue
                if memory.has_other_users(tensor):
                    mirror.hidden = memory.hide(tensor)
                else:
                    mirror.strides = memory.hide(tensor).stride()
        for mirror in sorted(stale & self.open, key=lambda each: str(each.name)):
            self._refresh(mirror)

    def expose(self, mirror: Mirror) -> None:
        if self._by_tensor.get(id(mirror.tensor)) is not mirror:
            return
        if mirror not in self.current:
            self._refresh(mirror)
        self.open.add(mirror)
        self._guards.take_off(mirror.tensor)

    def take(self, mirror: Mirror, values: Tensor) -> None:
        """Gives the tensor the values that the ranks have."""
        tensor = mirror.tensor
        with torch._C.DisableTorchFunction(), torch.no_grad():
            if mirror.hidden is not None:
                tensor.data, mirror.hidden = mirror.hidden, None
            if mirror.strides is None:
                tensor.data.copy_(values)
            else:
                values = values.to(tensor.device, tensor.dtype)
                if values.stride() != mirror.strides and _is_dense(values.shape, mirror.strides):
                    values = values.new_empty_strided(values.shape, mirror.strides).copy_(values)
                tensor.data, mirror.strides = values, None
                memory.note_own(tensor)
            mirror.checksum = checksum_of(tensor)
        self.current.add(mirror)
        self.changed.discard(mirror)

    def _leave_open(self, mirrors: set[Mirror]) -> None:
        for mirror in mirrors:
            self._guards.take_off(mirror.tensor)

    def _guard(self, opened: list[Mirror]) -> set[Mirror]:
        """Guards the mirrors and notes their changes.

        Returns the mirrors that share their memory.
        """
        for mirror in opened:
            # The guard comes first, so that another thread's write is either seen or stopped.
            self._guards.put_on(mirror.tensor)
        with torch._C.DisableTorchFunctionSubclass():
            memory.look_for_arrays([mirror.tensor for mirror in opened])
            shared = {mirror for mirror in opened if memory.has_other_users(mirror.tensor)}
            for mirror in opened:
                if (checksum := checksum_of(mirror.tensor)) != mirror.checksum:
                    mirror.checksum = checksum
                    self.changed.add(mirror)
        return shared

    def _refresh(self, mirror: Mirror) -> None:
        assert mirror.name is not None
        self.take(mirror, self._fetch(mirror.name))

    def _on_use(self, tensor: Tensor) -> None:
        with exclusively(), _outside_transforms():
            own = self._by_tensor.get(id(tensor))
            for mirror in [own] if own else self._aliases.owners_of(tensor):
                self.expose(mirror)
            self._aliases.release(tensor)
            self._guards.take_off(tensor)
            # Autograd adds to a `.grad` out of its guard's sight.
            if own and tensor.is_leaf and (gradient := self._by_tensor.get(id(tensor.grad))):
                self.expose(gradient)

    def _on_clip(self, tensor: Tensor) -> None:
        """Refuses to clip gradients, unless some are accumulated or are the script's own."""
        is_trained = self._by_tensor.get(id(tensor)) not in self.current
        if is_trained and not any(x.tensor.is_leaf and x.tensor.grad is not None for x in self):
            raise Error(
                "there is no gradient to clip, since the trainer's step has made the update; "
                "give parallelize a clip_grad_norm, and read trainer.gradient_norm"
            )

    def _guard_aliases(self, shared: set[Mirror]) -> set[Mirror]:
        """Guards the aliases of the `shared` mirrors, and returns the mirrors that must stay open.

        A script that reads its aliases in each step gains nothing from the search for them, so the
        searches come at doubling intervals.
        """
        for mirror in self._shared - shared:
            mirror.calls_shared = 0
        for mirror in shared:
            mirror.calls_shared += 1
        self._shared = shared
        if not any(x.calls_shared > 2 and x.calls_shared.bit_count() == 1 for x in shared):
            return set(shared)
        with torch._C.DisableTorchFunction():
            found = memory.find_aliases([mirror.tensor for mirror in shared])
        for mirror in shared:
            # Parameters that lie side by side in one buffer each have a guard of their own.
            for alias in found.get(id(mirror.tensor), ()):
                if id(alias) not in self._by_tensor:
                    self._aliases.guard(alias, mirror)
        return {mirror for mirror in shared if id(mirror.tensor) not in found}


@contextlib.contextmanager
def _outside_transforms() -> Iterator[None]:
    """Disables `vmap`, tracers and modes.

    A tensor's first use may be under them; its fetch may not.
    """
    with (
        torch._C._DisableFuncTorch(),
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
    ):
        yield


def _type_of(tensor: Tensor) -> tuple[torch.Size, torch.dtype, torch.device]:
    return tensor.shape, tensor.dtype, tensor.device


def _is_dense(shape: torch.Size, strides: tuple[int, ...]) -> bool:
    layout = torch.empty_strided(shape, strides, device="meta")
    return bool(torch.ops.aten.is_non_overlapping_and_dense(layout))

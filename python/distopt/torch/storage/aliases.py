"""Guards the other tensors over a mirrored tensor's memory, such as those of a `state_dict`."""

import weakref
from collections.abc import Iterable
from typing import Generic, TypeVar

import torch

from distopt.torch.storage import memory
from distopt.torch.storage.guards import Guards

Tensor = torch.Tensor
Owner = TypeVar("Owner")

# A guarded alias keeps its memory and its owners in this attribute, so that both die with the
# alias.
_KEPT = "_distopt_alias"


class Aliases(Generic[Owner]):
    """An alias hides its memory while it is guarded, so that nothing reads old values from it."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._guarded: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    def guard(self, alias: Tensor, owner: Owner) -> None:
        if not self._guards.is_on(alias):
            self._guards.put_on(alias)
            vars(alias)[_KEPT] = (memory.hide(alias), [])
            self._guarded[id(alias)] = alias
        vars(alias)[_KEPT][1].append(owner)

    def owners_of(self, alias: Tensor) -> Iterable[Owner]:
        return vars(alias)[_KEPT][1] if id(alias) in self._guarded else ()

    def release_all_but(self, owners: set[Owner]) -> None:
        for alias in list(self._guarded.values()):
            if owners.isdisjoint(self.owners_of(alias)):
                self.release(alias)

    def release(self, alias: Tensor) -> None:
        if self._guarded.pop(id(alias), None) is not None:
            self._guards.take_off(alias)
            alias.data = vars(alias).pop(_KEPT)[0]

"""The objects of Python's standard library that stand for another value."""

import array
import ctypes
import gc
import sys
import threading
import weakref
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from distopt.frontend.host.containers import ABSENT, Indirect


def _bytes_of(owner: Any) -> str:
    """Equal values must be one object, or reading one twice would look like an assignment."""
    return sys.intern(bytes(owner).hex())


_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_KINDS: list[tuple[Any, Indirect]] = [
    (ContextVar, Indirect(lambda owner: owner.get(ABSENT), ContextVar.set)),
    (weakref.ref, Indirect(lambda owner: owner())),
    (weakref.ProxyTypes, Indirect(lambda owner: owner.__repr__.__self__)),
    (_VIEWS, Indirect(lambda owner: gc.get_referents(owner)[0])),
    (threading.local, Indirect(lambda owner: owner.__dict__)),
    ((ctypes._SimpleCData, ctypes.Array, bytearray, array.array), Indirect(_bytes_of)),
]


def indirection_of(kind: type) -> Indirect | None:
    return next((each for bases, each in _KINDS if issubclass(kind, bases)), None)

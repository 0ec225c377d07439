"""Objects that refer to a value indirectly, or keep their state where Python cannot see it."""

import array
import ctypes
import functools
import gc
import hashlib
import io
import mmap
import pickle
import sys
import threading
import weakref
from contextvars import ContextVar
from types import MappingProxyType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from distopt.torch.host.containers import ABSENT, Indirect, Opaque
from distopt.torch.source import code

# The compiled types of these packages never change, or have rules of their own.
_KNOWN = (
    *("builtins", "types", "typing", "collections", "functools", "itertools", "operator", "re"),
    *("_abc", "_thread", "_queue", "_random", "torch", "numpy"),
)
_COMPILED_METHODS = (MethodDescriptorType, WrapperDescriptorType)


def _digest(data: bytes) -> str:
    """The digest is interned.

    Values are compared by identity, so a copy would look like a change.
    """
    return sys.intern(hashlib.blake2b(data).hexdigest())


def _pickled(owner: object) -> str | None:
    try:
        return _digest(pickle.dumps(owner))
    except Exception:
        # Each extension raises an error of its own choice.
        return None


_PICKLED = Opaque(_pickled)
_BYTES = (ctypes._SimpleCData, ctypes.Array, bytearray, array.array, memoryview, mmap.mmap)
_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_KINDS: list[tuple[Any, Indirect]] = [
    (ContextVar, Indirect(lambda owner: owner.get(ABSENT), ContextVar.set)),
    (weakref.ref, Indirect(lambda owner: owner())),
    (weakref.ProxyTypes, Indirect(lambda owner: owner.__repr__.__self__)),
    (_VIEWS, Indirect(lambda owner: gc.get_referents(owner)[0])),
    (threading.local, Indirect(lambda owner: owner.__dict__)),
    (_BYTES, Opaque(lambda owner: _digest(bytes(owner)))),
]


def indirection_of(kind: type) -> Indirect | None:
    return next((each for bases, each in _KINDS if issubclass(kind, bases)), None)


def hidden_state_of(kind: type) -> Opaque | None:
    """Returns a way to read the compiled state of the class's instances, if they have any."""
    return _PICKLED if _is_extension(kind) else None


def hides_state(value: object) -> bool:
    kind: Any = type(value)
    if issubclass(kind, io.IOBase):
        return True
    return _is_extension(kind) and (is_compiled_callable(value) or _pickled(value) is None)


def is_compiled_callable(value: object) -> bool:
    """Whether it is an extension's callable, which may read state that its pickle does not hold."""
    kind: Any = type(value)
    is_compiled = callable(value) and not issubclass(kind, type) and _is_extension(kind)
    return is_compiled and not code.is_library_module(code.module_of(value))


@functools.lru_cache(maxsize=256)
def _is_extension(kind: type) -> bool:
    base = next(base for base in kind.__mro__ if _is_compiled(base))
    packages = {code.module_of(each).partition(".")[0] for each in (kind, base)}
    return packages.isdisjoint(_KNOWN) and not indirection_of(kind)


def _is_compiled(kind: type) -> bool:
    methods = (x for x in vars(kind).values() if type(x) in _COMPILED_METHODS)
    return any(method.__objclass__ is kind for method in methods)

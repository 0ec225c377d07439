"""Python's side of DLPack: the capsules in which tensors pass between libraries."""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import PYFUNCTYPE, c_char_p, c_int, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

from distopt.runtime.errors import Error
from distopt.runtime.native import load_library

# A device is DLPack's type and number.
Device = tuple[int, int]
CPU: Device = (1, 0)
_HOST_TYPES = (1, 3)

# A capsule keeps the address of its name, so these must live for ever.
_NAME, _VERSIONED_NAME = b"dltensor", b"dltensor_versioned"

_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_is_named = PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer_in = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _VersionedHead(ctypes.Structure):
    """What comes before the `DLTensor` in a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
    )


def capsule_of(managed: c_void_p) -> object:
    """Wraps a `DLManagedTensor`, which the capsule frees unless a consumer takes it."""
    release = ctypes.cast(load_library().distoptReleaseCapsule, c_void_p)
    return _new_capsule(managed, _NAME, release)


@contextlib.contextmanager
def borrow(source: Any) -> Iterator[int]:
    """Gives the address of the `DLTensor` of any producer, for as long as the block lasts."""
    if not hasattr(source, "__dlpack__"):
        raise Error(f"a {type(source).__name__} has no __dlpack__, so it cannot be imported")
    # The producer knows which of its streams writes the tensor, so it copies from a device.
    target = {} if source.__dlpack_device__()[0] in _HOST_TYPES else {"dl_device": CPU}
    try:
        # NumPy exports a read-only array only from version 1 of the protocol on.
        capsule = source.__dlpack__(max_version=(1, 0), **target)
    except TypeError:
        capsule = source.__dlpack__()
    # The capsule keeps its name, so its own destructor frees the tensor afterwards.
    if not _is_named(capsule, _VERSIONED_NAME):
        yield _pointer_in(capsule, _NAME)
        return
    address = _pointer_in(capsule, _VERSIONED_NAME)
    if (major := _VersionedHead.from_address(address).major) != 1:
        raise Error(f"the tensor comes in version {major} of DLPack, and distopt reads only 1")
    yield address + ctypes.sizeof(_VersionedHead)

"""Python functions that a program calls from its ranks' threads."""

import ctypes
import threading
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_size_t, c_void_p
from typing import Any

from distopt.runtime.dlpack import capsule_of
from distopt.runtime.native import check, encode, load_library

# It takes DLPack capsules of a rank's operands and results, and on a GPU the address of a stream.
Routine = Callable[[list[object], int | None], None]

# A routine's `host` is its position here. The library may call it until the process ends.
_routines: list[Routine] = []
_numbers: dict[str, int] = {}
# A message must outlive its call, and a rank's thread has no Python state between calls.
_messages: dict[int, ctypes.Array[ctypes.c_char]] = {}


def register(callee: str, routine: Routine) -> None:
    number = _numbers.setdefault(callee, len(_routines))
    _routines[number : number + 1] = [routine]
    library = load_library()
    check(library, library.distoptRegisterRoutine(encode(callee), _CALL, number))


def _call(number: int, tensors: Any, count: int, stream: int | None) -> int | None:
    try:
        _routines[number]([capsule_of(tensor) for tensor in tensors[:count]], stream)
    except BaseException as failure:
        message = ctypes.create_string_buffer(f"{type(failure).__name__}: {failure}".encode())
        _messages[threading.get_ident()] = message
        return ctypes.addressof(message)
    return None


_CALL = CFUNCTYPE(c_void_p, c_size_t, POINTER(c_void_p), c_size_t, c_void_p)(_call)

"""Gives the library a communicator that is written in Python, as a `DistOptCommunicator`."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any, Protocol

from distopt.runtime.native import STRUCT_SIZE


class Collective(ctypes.Structure):
    """`DistOptCollective`."""

    _fields_ = (
        ("kind", c_char_p),
        ("group", c_int),
        ("dtype", c_char_p),
        ("reduction", c_char_p),
        ("count", c_int64),
        ("source", c_void_p),
        ("target", c_void_p),
    )


class Message(ctypes.Structure):
    """`DistOptMessage`."""

    _fields_ = (("is_send", c_int), ("peer", c_int64), ("data", c_void_p), ("bytes", c_int64))


class Communicator(Protocol):
    """`distopt.h` says what each method must do."""

    rank: int
    size: int

    def add_group(self, members: Sequence[int]) -> int: ...
    def collective(self, call: Collective) -> None: ...
    def transfer(self, messages: Sequence[Message]) -> None: ...
    def stop(self, reason: str) -> None: ...
    def tell(self, text: bytes) -> None: ...
    def listen(self) -> tuple[int, bytes] | None: ...


_FUNCTIONS: dict[str, Any] = {
    "add_group": CFUNCTYPE(c_void_p, c_void_p, POINTER(c_int64), c_size_t, POINTER(c_int)),
    "collective": CFUNCTYPE(c_void_p, c_void_p, POINTER(Collective)),
    "transfer": CFUNCTYPE(c_void_p, c_void_p, POINTER(Message), c_size_t),
    "stop": CFUNCTYPE(None, c_void_p, c_char_p),
    "tell": CFUNCTYPE(None, c_void_p, c_char_p),
    "listen": CFUNCTYPE(c_void_p, c_void_p, POINTER(c_int64)),
}


class Callbacks(ctypes.Structure):
    """`DistOptCommunicator`."""

    _fields_ = (
        ("host", c_void_p),
        ("rank", c_int64),
        ("size", c_int64),
        *_FUNCTIONS.items(),
        STRUCT_SIZE,
    )


def callbacks_of(communicator: Communicator) -> Callbacks:
    texts: dict[object, ctypes.Array[ctypes.c_char]] = {}

    def kept(owner: object, text: bytes) -> int:
        """Returns the address of a copy that lasts until the owner's next copy."""
        texts[owner] = ctypes.create_string_buffer(text)
        return ctypes.addressof(texts[owner])

    def reporting(work: Callable[..., None]) -> Callable[..., int | None]:
        def call(host: None, *arguments: object) -> int | None:
            try:
                work(*arguments)
            except Exception as failure:
                return kept(work, str(failure).encode(errors="replace"))
            return None

        return call

    def add_group(members: Any, count: int, group: Any) -> None:
        group[0] = communicator.add_group(members[:count])

    def listen(host: None, sender: Any) -> int | None:
        if (notice := communicator.listen()) is None:
            return None
        sender[0] = notice[0]
        return kept(listen, notice[1])

    functions: dict[str, object] = {
        "add_group": reporting(add_group),
        "collective": reporting(lambda call: communicator.collective(call[0])),
        "transfer": reporting(lambda messages, count: communicator.transfer(messages[:count])),
        "stop": lambda host, reason: communicator.stop(reason.decode(errors="replace")),
        "tell": lambda host, text: communicator.tell(text),
        "listen": listen,
    }
    wrapped = {name: _FUNCTIONS[name](function) for name, function in functions.items()}
    return Callbacks(rank=communicator.rank, size=communicator.size, **wrapped)

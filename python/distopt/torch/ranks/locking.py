"""Serialises the use of trainers by a process's threads and signal handlers."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

import torch

# One lock serves all trainers: they may share modules, and PyTorch traces one model at a time.
_lock = threading.RLock()
_SIGNALS = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """Holds the lock and postpones signals.

    It also leaves inference mode, so that the tensors which a trainer makes are ordinary tensors.
    """
    is_nested = _lock._is_owned()  # type: ignore[attr-defined]
    signals = contextlib.nullcontext() if is_nested else _postponing_signals()
    with signals, _lock, torch.inference_mode(False):
        yield


@contextlib.contextmanager
def _postponing_signals() -> Iterator[None]:
    """Keeps Ctrl-C, or a handler that saves, from finding the model half way through a call.

    A second signal is let through, so that a call which is stuck can be stopped.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {
        x: handler for x in _SIGNALS if is_main and callable(handler := signal.getsignal(x))
    }
    waiting: set[int] = set()

    def postpone(number: int, frame: FrameType | None) -> None:
        if number in waiting:
            waiting.remove(number)
            handlers[signal.Signals(number)](number, frame)
        else:
            waiting.add(number)

    try:
        for number in handlers:
            signal.signal(number, postpone)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for arrived in sorted(waiting):
            signal.raise_signal(arrived)


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_other_threads)

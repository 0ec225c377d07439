"""Has threads take turns with the trainers of a process."""

import contextlib
import os
import threading
from collections.abc import Iterator

import torch

# One lock serves all trainers: they may share modules, and PyTorch traces one model at a time.
_lock = threading.RLock()


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """Tensors that are made meanwhile are ordinary ones, whatever mode the caller is in."""
    with _lock, torch.inference_mode(False):
        yield


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_other_threads)

"""`distopt.meta()`, which initialises a model under a recorder, so that constants have values."""

import contextlib
import gc
from collections.abc import Iterator

import torch

from distopt.torch.meta.recorder import Recorder
from distopt.torch.tape import events


@contextlib.contextmanager
def meta() -> Iterator[None]:
    """Builds models with their weights on the meta device, and records each initialisation.

    Everything that the block does to a weight counts, in any function and also through `.data`.
    """
    recorder = Recorder(is_replay=False)
    try:
        with recorder.recording():
            yield
    finally:
        # No hook sees every parameter that is made: `copy.deepcopy` and `Module.to` register none.
        for value in gc.get_objects():
            is_tensor = issubclass(type(value), torch.Tensor) and events.is_plain(value)
            if is_tensor and recorder.has_written(value):
                events.assign(value, recorder.save(value))

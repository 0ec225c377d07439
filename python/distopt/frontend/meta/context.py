"""`distopt.meta()`, which records a model's initialisation while it runs."""

import contextlib
import gc
from collections.abc import Iterator

import torch
from torch.utils.weak import WeakIdKeyDictionary

from distopt.frontend.meta.recorder import Recorder
from distopt.frontend.meta.traces import Trace

_TRACES = WeakIdKeyDictionary()


@contextlib.contextmanager
def meta() -> Iterator[None]:
    """Builds models with their weights on the meta device, and records how each weight starts.

    Whatever the block does to a weight counts, in any function and also through `.data`.
    """
    recorder = Recorder(is_replay=False)
    with recorder.recording():
        yield
    # No hook sees every parameter that is made: `copy.deepcopy` and `Module.to` register none.
    for value in gc.get_objects():
        if type(value) in (torch.Tensor, torch.nn.Parameter) and recorder.has_made(value):
            _TRACES[value] = Trace(
                recorder[value], value._version, draw=recorder.draw_of(value), is_recorded=True
            )


def recorded(tensor: torch.Tensor) -> Trace | None:
    trace: Trace | None = _TRACES.get(tensor)
    return trace

"""Finds the memory that the script can reach through NumPy's arrays and Python's buffers."""

import array
import gc
import sys
import traceback

import numpy as np
from numpy.lib.array_utils import byte_bounds

_BUFFERS = (bytearray, array.array)


def live_spans() -> list[tuple[int, int]]:
    """Returns the begin and end address of every live array and buffer. This walks the heap.

    The garbage collector lists no array, nor a dict or a tuple of arrays, but only their holders.
    """
    frames = (x for top in sys._current_frames().values() for x, _ in traceback.walk_stack(top))
    found = [x for frame in frames for x in frame.f_locals.values()]
    found += gc.get_referents(*gc.get_objects())
    spans = []
    while found:
        for each in found:
            if issubclass(type(each), np.ndarray):
                spans.append(byte_bounds(each))
            elif type(each) in _BUFFERS:
                spans.append(byte_bounds(np.frombuffer(each, np.uint8)))
        unlisted = {id(x): x for x in found if type(x) in (dict, tuple) and not gc.is_tracked(x)}
        found = gc.get_referents(*unlisted.values())
    return spans

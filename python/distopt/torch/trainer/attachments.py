"""Serialises Python's part of a checkpoint, and loads it without running any code from it."""

import argparse
import io
import pathlib
import pickle
import types
from typing import Any

import numpy as np
import torch

from distopt.runtime.errors import Error

# Scripts often save these types. They hold only data, but `weights_only` refuses them by default.
_HARMLESS: list[Any] = [
    *(argparse.Namespace, types.SimpleNamespace, pathlib.PosixPath, range, dict, list, int, float),
    *(np.ndarray, np.dtype, np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]),
    *(kind for kind in vars(np.dtypes).values() if isinstance(kind, type)),
]


def pack(value: Any, what: str) -> bytes:
    """Serialises `value`, and refuses at once what `unpack` would refuse on resuming."""
    file = io.BytesIO()
    try:
        torch.save(value, file)
    except (pickle.PicklingError, TypeError, AttributeError) as cause:
        raise Error(f"{what} cannot be saved: {cause}") from cause
    unpack(file.getvalue(), what)
    return file.getvalue()


def unpack(data: bytes, what: str) -> Any:
    with torch.serialization.safe_globals(_HARMLESS):
        try:
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as cause:
            classes = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
            raise Error(
                f"{what} holds {', '.join(sorted(classes)) or 'an object'}, which a checkpoint "
                "does not load; use plain values, or torch.serialization.add_safe_globals"
            ) from cause

"""The C API of `libdistopt`, bound with ctypes."""

import ctypes
import functools
import itertools
import json
import os
from ctypes import (
    POINTER,
    byref,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

from distopt.runtime.errors import Error

_LIBRARY = "libdistopt.so"
_OLD_LIBRARY = (
    "\nnote: another package has loaded an older C++ library than distopt was built with; "
    "under conda, set LD_LIBRARY_PATH to $CONDA_PREFIX/lib"
)

NUM_AXES = 6

_HANDLE = POINTER(c_void_p)
_INTEGERS = POINTER(c_int64)
_SIZES = POINTER(POINTER(c_size_t))
_NAMES = (POINTER(c_char_p), c_size_t)


# Each struct that the caller fills ends with this field, where 0 means that no other follows.
STRUCT_SIZE = ("struct_size", c_size_t)


class Options(ctypes.Structure):
    """`DistOptSessionOptions`."""

    _fields_ = (
        ("timeout", c_double),
        ("watches_signals", c_int),
        ("captures_step", c_int),
        STRUCT_SIZE,
    )


class CompileOptions(ctypes.Structure):
    """`DistOptCompileOptions`."""

    _fields_ = (
        ("target", c_char_p),
        ("arch", c_char_p),
        ("shapes", POINTER(c_char_p)),
        ("num_shapes", c_size_t),
        ("to_be_saved", c_int),
        ("shows_progress", c_int),
        ("watches_signals", c_int),
        STRUCT_SIZE,
    )


class SaveOptions(ctypes.Structure):
    """`DistOptSaveOptions`."""

    _fields_ = (
        ("overwrite", c_int),
        ("attachment", c_char_p),
        ("attachment_bytes", c_size_t),
        ("export_json", c_char_p),
        STRUCT_SIZE,
    )


class LoadOptions(ctypes.Structure):
    """`DistOptLoadOptions`."""

    _fields_ = (("weights_only", c_int), ("drops_frozen_moments", c_int), STRUCT_SIZE)


class RunArguments(ctypes.Structure):
    """`DistOptRunArguments`."""

    _fields_ = (
        ("names", POINTER(c_char_p)),
        ("buffers", _HANDLE),
        ("count", c_size_t),
        ("donated", POINTER(c_int)),
        ("output_names", POINTER(c_char_p)),
        ("outputs", _HANDLE),
        ("num_outputs", c_size_t),
        STRUCT_SIZE,
    )


class LendOptions(ctypes.Structure):
    """`DistOptLendOptions`."""

    _fields_ = (("is_trusted", c_int), ("copies_to_host", c_int), STRUCT_SIZE)


# Each function's result, then its parameters. A result of `c_void_p` is an error or null.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "distoptChecksum": (c_uint64, c_void_p, c_size_t),
    "distoptAvailableHostBytes": (c_int64,),
    "distoptRegisterRoutine": (c_void_p, c_char_p, c_void_p, c_size_t),
    "distoptErrorMessage": (c_char_p, c_void_p),
    "distoptErrorDestroy": (None, c_void_p),
    "distoptPlanRead": (c_void_p, c_char_p, POINTER(c_char_p)),
    "distoptCompile": (c_void_p, *[c_char_p] * 4, POINTER(CompileOptions), _HANDLE),
    "distoptBundleNumRanks": (c_int64, c_void_p),
    "distoptBundleBind": (c_void_p, c_void_p, POINTER(c_char_p), c_size_t, _HANDLE),
    "distoptBundleDestroy": (None, c_void_p),
    "distoptJobOfBackend": (c_void_p, c_char_p, _HANDLE),
    "distoptJobOverCommunicator": (c_void_p, c_void_p, _HANDLE),
    "distoptJobProcess": (c_int64, c_void_p),
    "distoptJobSize": (c_int64, c_void_p),
    "distoptJobLocalSize": (c_int64, c_void_p),
    "distoptJobMeet": (c_void_p, c_void_p, c_char_p, c_char_p, c_size_t, _HANDLE, _SIZES),
    "distoptJobSummon": (c_void_p, c_void_p),
    "distoptJobIsSummoned": (c_void_p, c_void_p, POINTER(c_int)),
    "distoptJobDestroy": (None, c_void_p),
    "distoptClientCreate": (c_void_p, c_char_p, c_void_p, c_int64, POINTER(Options), _HANDLE),
    "distoptClientNumRanks": (c_int64, c_void_p),
    "distoptClientDestroy": (None, c_void_p),
    "distoptExecutableLoad": (c_void_p, c_void_p, c_void_p, _HANDLE),
    "distoptExecutableTensors": (c_void_p, c_void_p, POINTER(c_char_p)),
    "distoptExecutableRun": (c_void_p, c_void_p, POINTER(RunArguments)),
    "distoptExecutableDestroy": (None, c_void_p),
    "distoptBufferCreate": (c_void_p, c_void_p, c_char_p, c_void_p, _HANDLE),
    "distoptBufferDescribe": (c_void_p, c_void_p, POINTER(c_char_p)),
    "distoptBufferGather": (c_void_p, c_void_p, _HANDLE),
    "distoptBufferLend": (c_void_p, c_void_p, c_int64, POINTER(LendOptions), _HANDLE),
    "distoptBufferDestroy": (None, c_void_p),
    "distoptSessionStartOn": (c_void_p, c_void_p, c_void_p, _HANDLE),
    "distoptSessionGetClient": (c_void_p, c_void_p, _HANDLE),
    "distoptSessionGetBuffer": (c_void_p, c_void_p, c_char_p, _HANDLE),
    "distoptSessionSetBuffer": (c_void_p, c_void_p, c_char_p, c_void_p),
    "distoptSessionImport": (c_void_p, c_void_p, c_char_p, c_void_p, c_int64),
    "distoptSessionStart": (c_void_p, c_void_p, c_char_p, c_void_p, POINTER(Options), _HANDLE),
    "distoptSessionStartBeside": (c_void_p, c_void_p, c_void_p, c_int, _HANDLE),
    "distoptSessionRank": (c_int64, c_void_p),
    "distoptSessionSteps": (c_int64, c_void_p),
    "distoptSessionDestroy": (None, c_void_p),
    "distoptSessionTensors": (c_void_p, c_void_p, POINTER(c_char_p)),
    "distoptSessionCreateReport": (c_void_p, c_void_p, _HANDLE),
    "distoptSessionTimeline": (c_void_p, c_void_p, POINTER(c_char_p)),
    "distoptSessionStartTrace": (c_void_p, c_void_p),
    "distoptSessionSaveTrace": (c_void_p, c_void_p, c_char_p),
    "distoptSessionRead": (c_void_p, c_void_p, c_char_p, c_void_p, c_size_t),
    "distoptSessionReadAlone": (c_void_p, c_void_p, c_char_p, c_void_p, c_size_t, POINTER(c_int)),
    "distoptSessionShardToWrite": (c_void_p, c_void_p, c_char_p, POINTER(c_char_p)),
    "distoptSessionWriteShard": (c_void_p, c_void_p, c_char_p, c_void_p, c_size_t),
    "distoptSessionMeet": (c_void_p, c_void_p, c_char_p, c_char_p, c_size_t, _HANDLE, _SIZES),
    "distoptSessionProgress": (c_void_p, c_void_p, POINTER(c_char_p)),
    "distoptSessionSetProgress": (c_void_p, c_void_p, c_char_p),
    "distoptSessionSaveWith": (c_void_p, c_void_p, c_char_p, POINTER(SaveOptions)),
    "distoptSessionStartSave": (c_void_p, c_void_p, c_char_p, POINTER(SaveOptions), _HANDLE),
    "distoptSaveWait": (c_void_p, c_void_p, c_int),
    "distoptSaveDestroy": (None, c_void_p),
    "distoptSessionLoadWith": (c_void_p, c_void_p, c_char_p, POINTER(LoadOptions)),
    "distoptSessionStep": (c_void_p, c_void_p),
    "distoptCheckpointDescribe": (
        c_void_p,
        c_char_p,
        POINTER(c_char_p),
        _HANDLE,
        POINTER(c_size_t),
    ),
    "distoptCheckpointExport": (c_void_p, c_char_p, c_char_p),
    "distoptEstimate": (c_void_p, *[c_char_p] * 5, c_int, _HANDLE),
    "distoptReportDestroy": (None, c_void_p),
    "distoptReportJson": (c_void_p, c_void_p, POINTER(c_char_p)),
    "distoptReportTable": (c_void_p, c_void_p, POINTER(c_char_p)),
    "distoptReportSave": (c_void_p, c_void_p, c_char_p),
    "distoptReportSavePlan": (c_void_p, c_void_p, c_char_p),
    "distoptTopologyCreate": (c_void_p, c_char_p, c_char_p, _HANDLE),
    "distoptTopologyDestroy": (None, c_void_p),
    "distoptTopologyAxes": (None, c_void_p, POINTER(c_char_p), _INTEGERS),
    "distoptTopologyWorldSize": (c_int64, c_void_p),
    "distoptTopologyCoordinates": (c_void_p, c_void_p, c_int64, _INTEGERS),
    "distoptTopologyRankAt": (c_void_p, c_void_p, *_NAMES, _INTEGERS, _INTEGERS),
    "distoptTopologyGroupSize": (c_void_p, c_void_p, *_NAMES, _INTEGERS),
    "distoptTopologyGroup": (c_void_p, c_void_p, c_int64, *_NAMES, _INTEGERS, c_size_t),
    "distoptTopologyGroups": (c_void_p, c_void_p, *_NAMES, _INTEGERS, c_size_t),
    "distoptTopologyPlacement": (c_void_p, c_void_p, c_int64, c_int64, _INTEGERS, _INTEGERS),
    "distoptTopologyDataWorldSize": (c_int64, c_void_p),
    "distoptTopologyDataRank": (c_void_p, c_void_p, c_int64, _INTEGERS),
    "distoptTopologyRows": (c_void_p, c_void_p, c_int64, c_int64, _INTEGERS, _INTEGERS),
    "distoptTopologySeeds": (c_void_p, c_void_p, c_int64, *[POINTER(c_uint32)] * 3),
}


def _find_library(chosen: str | None) -> Path:
    if chosen:
        if not Path(chosen).is_file():
            raise Error(f"DISTOPT_LIBRARY names {chosen}, which is not a file")
        return Path(chosen).resolve()
    return find_built(f"lib/{_LIBRARY}", _LIBRARY)


def find_built(*names: str) -> Path:
    """Finds a file that CMake has built, in the package or in the checkout that holds it."""
    package = Path(__file__).resolve().parents[1]
    places = [*(package / name for name in names), package.parent.parent / "build" / names[0]]
    for place in places:
        if place.is_file():
            return place
    raise Error(
        f"there is no {places[0]} and no {places[-1]}; "
        "run scripts/build.sh, or set DISTOPT_LIBRARY to the library's path"
    )


@functools.cache
def _load(chosen: str | None) -> ctypes.CDLL:
    path = _find_library(chosen)
    try:
        # Loaded globally, its oneDNN would take the place of PyTorch's.
        library = ctypes.CDLL(str(path), mode=ctypes.RTLD_LOCAL)
        for name, (result, *parameters) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as cause:
        note = _OLD_LIBRARY if "libstdc++" in str(cause) else ""
        raise Error(f"cannot load {path}: {cause}{note}") from cause
    return library


def load_library() -> ctypes.CDLL:
    return _load(os.environ.get("DISTOPT_LIBRARY"))


def check(library: ctypes.CDLL, error: int | None) -> None:
    """Raises the error that a function of the library returned, if any."""
    if error:
        message = library.distoptErrorMessage(error).decode(errors="replace")
        library.distoptErrorDestroy(error)
        raise Error(message.rstrip())


def encode(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"{text!r} has a null character")
    return text.encode(errors="replace")


def encode_path(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"{path!r} is not a path")
    encode(os.fspath(path))
    return os.fsencode(path)


def meet(function: Any, handle: c_void_p, call: str, data: bytes, count: int) -> list[bytes]:
    """Gives the `data` of each of `count` processes, by `distoptJobMeet` or its like."""
    start, sizes = c_void_p(), POINTER(c_size_t)()
    error = function(handle, encode(call), data, len(data), byref(start), byref(sizes))
    check(load_library(), error)
    offsets = itertools.accumulate(sizes[:count], initial=start.value or 0)
    return list(map(ctypes.string_at, offsets, sizes[:count]))


def describe_checkpoint(folder: str | os.PathLike[str]) -> tuple[dict[str, Any], bytes]:
    """Returns what the checkpoint holds, and its attachment."""
    library, text, start, size = load_library(), c_char_p(), c_void_p(), c_size_t()
    results = map(byref, (text, start, size))
    check(library, library.distoptCheckpointDescribe(encode_path(folder), *results))
    return json.loads(text.value or b""), ctypes.string_at(start, size.value)


def export_checkpoint(folder: str | os.PathLike[str], file: str | os.PathLike[str]) -> None:
    """Joins a checkpoint's weights into one file, such as Hugging Face's `model.safetensors`."""
    library = load_library()
    check(library, library.distoptCheckpointExport(encode_path(folder), encode_path(file)))

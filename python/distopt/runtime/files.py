"""Writes files so that a failure leaves an earlier file intact."""

import contextlib
import os
from pathlib import Path

from distopt.runtime.errors import Error


def write_whole(path: str | os.PathLike[str], contents: bytes) -> None:
    """Writes through a link, and into a device or a pipe, none of which may be replaced."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(contents)
        else:
            _replace(Path(os.path.realpath(path)), contents)
    except OSError as cause:
        raise Error(f"{os.fspath(path)}: error: cannot write: {cause.strerror}") from cause


def _replace(target: Path, contents: bytes) -> None:
    temporary = Path(f"{target}.{os.getpid()}.tmp")
    try:
        temporary.write_bytes(contents)
        temporary.replace(target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()

"""Puts the package's native tools on the path."""

import os
import signal
import sys
from pathlib import Path

from distopt.runtime.errors import Error
from distopt.runtime.native import find_built


def main() -> None:
    """Becomes the tool by whose name it was called."""
    name = Path(sys.argv[0]).name
    try:
        tool = find_built(f"bin/{name}")
    except Error as error:
        sys.exit(f"{name}: error: {error}")
    # Python ignores it, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(tool, [name, *sys.argv[1:]])

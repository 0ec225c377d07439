"""The console scripts of the native tools, such as `dist-opt`."""

import os
import signal
import sys
from pathlib import Path

from distopt.runtime.errors import Error
from distopt.runtime.native import find_built


def main() -> None:
    """Replaces this process with the native tool that has the script's name."""
    name = Path(sys.argv[0]).name
    try:
        tool = find_built(f"bin/{name}")
    except Error as error:
        sys.exit(f"{name}: error: {error}")
    # Python ignores SIGPIPE, and the tool would inherit that setting.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(tool, [name, *sys.argv[1:]])

"""Where the build puts the tools."""

from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / "build" / "bin"

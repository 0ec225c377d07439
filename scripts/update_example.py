"""Rewrites the CHECK lines of examples in test/lit/Examples to what their passes give now.

Usage: update_example.py FILE...
Read the change before you commit it: the reference shows these lines as each pass's result.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

DIST_OPT = Path(__file__).resolve().parents[1] / "build/bin/dist-opt"


def update(example: Path) -> None:
    text = example.read_text(encoding="utf-8")
    command = re.match(r"// RUN: %\{compact-opt\} %s (.*) \| FileCheck", text)
    if command is None:
        return
    options = shlex.split(command[1].replace("%S", str(example.parent)))
    printed = subprocess.run(
        [DIST_OPT, example, *options], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    # The plan's attribute is long, and changes with every key that plans gain.
    lines = [line for line in printed.splitlines() if line and not line.startswith("#plan")]
    checks = [
        f"// CHECK{'' if line.startswith(('#', 'module')) else '-NEXT'}{{LITERAL}}: {line}\n"
        for line in lines
    ]
    before = re.sub(r"^// CHECK.*\n", "", text, flags=re.MULTILINE).rstrip()
    example.write_text(f"{before}\n\n{''.join(checks)}", encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        update(Path(name))

"""The command `distopt-import`, which turns other tools' files into IR that distopt reads."""

import argparse
import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path
from typing import NoReturn

from distopt.runtime.errors import Error
from distopt.runtime.files import write_whole

_ZIP = b"PK\3\4"

_EXAMPLES = """examples:
  distopt-import model.pt2 -o model.mlir --weights weights.safetensors
  distopt-import step.stablehlo.mlir -o model.mlir"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sys.exit(f"{self.prog}: error: {message}")


def main() -> None:
    parser = _Parser(
        prog="distopt-import",
        description="Converts a .pt2 file of torch.export, or StableHLO as text or bytecode.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", type=Path, help="a .pt2 file is code: take only one you trust")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the IR file to write")
    parser.add_argument("--weights", type=Path, help="write a .pt2 file's tensors here too")
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME:8x16",
        help="the shape of a .pt2 file's dynamic input, if not its example's",
    )
    parser.add_argument(
        "--dynamic", action="store_true", help="keep a .pt2 file's dynamic dims as named sizes"
    )
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("distopt")
    )
    options = parser.parse_args()
    try:
        _convert(
            options.model, options.output, options.weights, dict(options.shape), options.dynamic
        )
    except Error as error:
        sys.exit(str(error) if ": error: " in str(error) else f"{options.model}: error: {error}")


def _convert(
    model: Path, output: Path, weights: Path | None, shapes: dict[str, list[int]], is_dynamic: bool
) -> None:
    try:
        with model.open("rb") as file:
            head = file.read(len(_ZIP))
            contents = head if head == _ZIP else head + file.read()
    except OSError as cause:
        raise Error(f"cannot read it: {cause.strerror}") from cause
    if head == _ZIP:
        _require("torch", "a .pt2 file")
        from distopt.importer.exported import Exported

        exported = Exported(model, shapes, is_dynamic)
        text = exported.to_text()
        if weights:
            write_whole(weights, exported.to_safetensors())
    elif weights or shapes or is_dynamic:
        raise Error("--weights, --shape and --dynamic are for .pt2 files, and this is none")
    else:
        _require("jax", "StableHLO")
        from distopt.importer.stablehlo import to_generic_form

        text = to_generic_form(contents, str(model))
    write_whole(output, text.encode())


def _require(package: str, what: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise Error(f"reading {what} needs {package}; install distopt[{package}]")


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition(":")
    if not name or not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})*", sizes):
        raise argparse.ArgumentTypeError(f'"{text}" is not a name and a shape, as in x:8x16')
    return name, [int(size) for size in sizes.split("x")]

"""Prints StableHLO in MLIR's generic form. jaxlib has the dialects that read the other forms."""

import codecs
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters.mlir import make_ir_context

from distopt.runtime.errors import Error

_BYTECODE = b"ML\xefR"
# The versioned dialect of portable artifacts, as the bytecode's table of names has it.
_PORTABLE = b"vhlo\0"


def to_generic_form(contents: bytes, name: str) -> str:
    with make_ir_context() as context:
        try:
            module = _parse(contents, context)
        except (ir.MLIRError, ValueError) as cause:
            reasons = str(cause).replace('"-":', f"{name}:")
            raise Error(
                f"{name}: error: it is not StableHLO that JAX can read\n{reasons}"
            ) from cause
        if not len(module.body.operations):
            raise Error("it holds no program")
        # Locations are kept only if the file has its own, which point to the user's source.
        has_sources = contents.startswith(_BYTECODE) or b" loc(" in contents
        return str(
            module.operation.get_asm(print_generic_op_form=True, enable_debug_info=has_sources)
        )


def _parse(contents: bytes, context: Any) -> Any:
    if not contents.startswith(_BYTECODE):
        is_wide = contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return ir.Module.parse(contents.decode("utf-16" if is_wide else "utf-8-sig"))
    if _PORTABLE in contents:
        return stablehlo.deserialize_portable_artifact(context, contents)
    return ir.Module.parse(contents)

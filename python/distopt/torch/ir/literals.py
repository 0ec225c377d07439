"""Spells strings, numbers, types and tensors as MLIR reads them."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch

from distopt.torch.ir.constants import bits
from distopt.torch.ir.sizes import Formula, Size, is_static
from distopt.torch.ir.values import ELEMENT_TYPES, Attribute, Dense, EnumCase, Type, Value

# Above this many elements nobody reads a constant, and hexadecimal is shorter and faster.
_LONGEST_LIST = 256
_STORED_TYPES = ELEMENT_TYPES | {torch.uint8: "i8"}
_UNESCAPED = set(range(ord(" "), ord("~") + 1)) - {ord('"'), ord("\\")}


def attribute(value: Attribute) -> str:
    """Prints the value of an attribute that is present. Its Python type decides its MLIR type."""
    match value:
        case True:
            return "unit"
        case int():
            return f"{value} : i64"
        case float():
            return f"{double(value)} : f64"
        case EnumCase():
            return f"#{value.dialect}<{value.mnemonic} {value}>"
        case str():
            return string(value)
        case Formula():
            return _sizes([value])
        case list() if not is_static(value):
            return _sizes(value)
        case list():
            return f"array<i64: {', '.join(map(str, value))}>" if value else "array<i64>"
        case torch.Tensor():
            return _typed_element(value)
        case Dense(tensor, shape):
            return f"{_dense(tensor)} : {tensor_type(Type(shape, tensor.dtype))}"
    raise TypeError(f"{value!r} has no spelling as an attribute")


def string(text: str) -> str:
    data = text.encode(errors="replace")
    escaped = "".join(chr(byte) if byte in _UNESCAPED else f"\\{byte:02X}" for byte in data)
    return f'"{escaped}"'


def tensor_type(value: Value | Type) -> str:
    dims = "".join("?x" if isinstance(size, Formula) else f"{size}x" for size in value.shape)
    formulas = [size for size in value.shape if isinstance(size, Formula)]
    encoding = f", {_sizes(formulas)}" if formulas else ""
    return f"tensor<{dims}{_STORED_TYPES[value.dtype]}{encoding}>"


def _sizes(sizes: Sequence[Size]) -> str:
    spelled = (f'"{size}"' if isinstance(size, Formula) else str(size) for size in sizes)
    return f"#dist.sizes<{', '.join(spelled)}>"


def double(number: float) -> str:
    return element(torch.tensor(number, dtype=torch.float64))


def element(scalar: torch.Tensor) -> str:
    number = scalar.item()
    if not isinstance(number, float):
        return str(number).lower()
    if not math.isfinite(number):
        width = 8 * scalar.element_size()
        return f"0x{int(bits(scalar)) % 2**width:0{width // 4}X}"
    if scalar.dtype != torch.float64:
        number = _shortest_single(number)
    mantissa, e, exponent = repr(number).partition("e")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}{e}{exponent}"


def _typed_element(scalar: torch.Tensor) -> str:
    if scalar.dtype == torch.bool:
        return element(scalar)
    return f"{element(scalar)} : {_STORED_TYPES[scalar.dtype]}"


def _dense(tensor: torch.Tensor) -> str:
    # How MLIR packs `i1` in hexadecimal depends on its version.
    if tensor.dtype == torch.bool:
        return f"dense<{_nested(tensor.tolist(), lambda item: str(item).lower())}>"
    if tensor.numel() > _LONGEST_LIST:
        data = bytes(tensor.contiguous().view(torch.uint8).flatten().tolist())
        return f'dense<"0x{data.hex().upper()}">'
    text = _nested(tensor.tolist(), lambda item: element(torch.tensor(item, dtype=tensor.dtype)))
    return f"dense<{text}>"


def _nested(items: Any, spell: Callable[[Any], str]) -> str:
    if not isinstance(items, list):
        return spell(items)
    return f"[{', '.join(_nested(item, spell) for item in items)}]"


def _shortest_single(number: float) -> float:
    """The number with the fewest digits that is `number` again in `f32`."""
    for digits in range(1, 9):
        short = float(f"{number:.{digits}g}")
        if abs(short) <= torch.finfo(torch.float32).max and _single(short) == _single(number):
            return short
    return float(f"{number:.9g}")


def _single(number: float) -> bytes:
    return struct.pack("f", number)

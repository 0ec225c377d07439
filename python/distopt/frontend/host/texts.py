"""Text that shows values of a step, such as `f"loss {loss.item():.3f}"`.

Those values are unknown while the model is traced, so a numbered field takes the place of each.
The text may be stored, printed or logged, and its fields are filled in after each step.
"""

import re
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from distopt.frontend.host.code import is_platform

Value = TypeVar("Value")

_FIELD = re.compile(r"<value (\d+) of the step>", re.IGNORECASE)
_INSPECTING = [f"__{x}__" for x in ("eq", "ne", "hash", "len", "contains", "getitem", "iter")]
_KEEPING = ("encode", "format", "maketrans")


class Texts(Generic[Value]):
    """`refuse` is called if the traced code looks into a field."""

    def __init__(self, refuse: Callable[[], None]) -> None:
        self._refuse = refuse
        self._values: list[Value] = []

    def field_for(self, value: Value) -> str:
        self._values.append(value)
        field = _Field(f"<value {len(self._values) - 1} of the step>")
        field.refuse = self._refuse
        return field

    def values_in(self, text: str | bytes) -> list[Value]:
        return [self._values[int(number)] for number in _FIELD.findall(_as_str(text))]

    def filled(self, text: str | bytes, show: Callable[[Value], str]) -> str | bytes:
        whole = _FIELD.sub(lambda field: show(self._values[int(field[1])]), _as_str(text))
        return whole.encode("latin-1") if isinstance(text, bytes) else whole


def _as_str(text: str | bytes) -> str:
    return text.decode("latin-1") if isinstance(text, bytes) else text


class _Field(str):
    refuse: Callable[[], None]


def _refusing(name: str) -> Callable[..., Any]:
    def method(field: _Field, *arguments: Any, **options: Any) -> Any:
        # Python's own printers measure what they lay out.
        if not is_platform(sys._getframe(1).f_code.co_filename):
            field.refuse()
        return getattr(str, name)(field, *arguments, **options)

    return method


for _name in vars(str):
    if _name in _INSPECTING or not (_name.startswith("_") or _name in _KEEPING):
        setattr(_Field, _name, _refusing(_name))

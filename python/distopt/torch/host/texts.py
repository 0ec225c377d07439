"""Text that shows values of a step, such as `f"loss {loss.item():.3f}"`.

Those values are unknown while the model is traced, so a numbered field takes the place of each.
The text may be stored, printed or logged, and its fields are filled in after each step.
"""

import re
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from distopt.torch.source.code import is_platform

Value = TypeVar("Value")

INSPECTION = (
    "measuring, searching or editing a text that shows a tensor's value; format the value itself, "
    "or store it and make the text between steps"
)

_FIELD = re.compile(r"<value (\d+) of the step>", re.IGNORECASE)
_INSPECTING = [f"__{x}__" for x in ("eq", "ne", "hash", "len", "contains", "getitem", "iter")]
_PADDING = re.compile(r"%(\(\w*\))?[-#0 +]*[\d.*]+[sr]")
_KEEPING = ("encode", "format", "maketrans")


class Texts(Generic[Value]):
    """`refuse` is called if the traced code inspects a field."""

    def __init__(self, refuse: Callable[[], None]) -> None:
        self._refuse = refuse
        self._values: list[Value] = []
        self.on_field: Callable[[], None] = lambda: None

    def field_for(self, value: Value) -> str:
        self.on_field()
        self._values.append(value)
        field = _Field(f"<Value {len(self._values) - 1} of the step>")
        field.refuse = self._refuse
        return field

    def values_in(self, text: str | bytes) -> list[Value]:
        return [self._values[int(number)] for number in _FIELD.findall(_as_str(text))]

    def filled(self, text: str | bytes, show: Callable[[Value], str]) -> str | bytes:
        def fill(field: re.Match[str]) -> str:
            shown = show(self._values[int(field[1])])
            # The field's case shows whether `upper` or `lower` was called.
            if field[0].isupper():
                return shown.upper()
            return shown.lower() if field[0].islower() else shown

        result = _FIELD.sub(fill, _as_str(text))
        return result.encode("latin-1") if isinstance(text, bytes) else result


def has_field(value: Any) -> bool:
    return issubclass(type(value), str | bytes) and bool(_FIELD.search(_as_str(value)))


def _as_str(text: str | bytes) -> str:
    return text.decode("latin-1") if isinstance(text, bytes) else text


class _Field(str):
    refuse: Callable[[], None]

    def __format__(self, spec: str) -> str:
        if spec:
            self.refuse()
        return self

    def __rmod__(self, template: str) -> str:
        if _PADDING.search(template):
            self.refuse()
        return template % (self,)

    def __lt__(self, other: str) -> bool:
        self.refuse()
        return False

    __le__ = __gt__ = __ge__ = __lt__

    def __float__(self) -> float:
        self.refuse()
        return 0.0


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

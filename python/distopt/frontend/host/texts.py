"""Text that shows values of a step, such as `f"loss {loss.item():.3f}"`.

Those values are unknown while the model is traced, so a numbered field takes the place of each.
The text may be stored, printed or logged, and its fields are filled in after each step.
"""

import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_FIELD = re.compile(r"<value (\d+) of the step>")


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

    def values_in(self, text: str) -> list[Value]:
        return [self._values[int(number)] for number in _FIELD.findall(text)]

    def filled(self, text: str, show: Callable[[Value], str]) -> str:
        return _FIELD.sub(lambda field: show(self._values[int(field[1])]), text)


class _Field(str):
    refuse: Callable[[], None]


def _refusing(name: str) -> Callable[..., Any]:
    def method(field: _Field, *arguments: Any) -> Any:
        field.refuse()
        return getattr(str, name)(field, *arguments)

    return method


for _name in ("__eq__", "__ne__", "__contains__", "__getitem__", "lower", "startswith"):
    setattr(_Field, _name, _refusing(_name))

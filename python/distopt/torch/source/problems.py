"""Collects everything that the front end cannot translate, and reports it in one error."""

from collections.abc import Callable

from distopt.runtime.errors import Error
from distopt.torch.ir.values import Origin

DEPENDS_ON_DATA = "control flow or a shape that depends on data"

_PLACES_SHOWN = 3


class Unsupported(Exception):
    """Raised by a converter; the text completes "<op> ...", as in "with sparse=True"."""


class Refused(Exception):
    """Ends a trace that cannot go on. The problem has been noted."""


class Problems:
    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}
        self._notes: dict[str, None] = {}
        # This hook is called before Python's use of a tensor's data is refused.
        self.on_use_of_data: Callable[[], None] = lambda: None

    def add(self, what: str, origin: Origin | None = None) -> None:
        places = self._places.setdefault(what, [])
        if origin is not None and (place := origin.describe()) not in places:
            places.append(place)

    def clear(self) -> None:
        self._places.clear()
        self._notes.clear()

    def note(self, what: str) -> None:
        """Adds a note, which is no problem itself but may explain a problem."""
        self._notes[what] = None

    def raise_if_any(self, model_name: str) -> None:
        if not self._places:
            return
        lines = [f"{model_name} uses what distopt cannot compile:"]
        for what, places in self._places.items():
            lines.append(f"  {what}")
            lines += [f"    {place}" for place in places[:_PLACES_SHOWN]]
            if len(places) > _PLACES_SHOWN:
                lines.append(f"    and in {len(places) - _PLACES_SHOWN} more")
        lines += [f"note: {what}" for what in list(self._notes)[:_PLACES_SHOWN]]
        raise Error("\n".join(lines))

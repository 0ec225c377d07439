"""Collects everything that the front end cannot translate, and reports it in one error."""

import textwrap
from collections.abc import Callable
from dataclasses import replace

from distopt.runtime.errors import Error
from distopt.torch.ir.values import Origin

DEPENDS_ON_DATA = "control flow or a shape that depends on data"

# What to do about a problem whose text has these words.
_ADVICE = {
    "depends on data": "keep shapes fixed, and choose values with torch.where or a mask",
    "aten.": "write such an op with others, or give it a converter; see docs/adding-an-op.md",
}
_PLACES_SHOWN = 3
_LONGEST_CAUSE = 300


class Unsupported(Exception):
    """Raised by a converter; the text completes "<op> ...", as in "with sparse=True"."""


class Refused(Exception):
    """Ends a trace that cannot go on. The problem has been noted."""


def summary_of(failure: BaseException) -> str:
    """Returns the exception's type and first line. Further lines are about PyTorch's insides."""
    first = str(failure).strip().partition("\n")[0]
    return ": ".join(
        filter(None, [type(failure).__name__, textwrap.shorten(first, _LONGEST_CAUSE)])
    )


class Problems:
    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}
        self._notes: dict[str, None] = {}
        # This hook is called before Python's use of a tensor's data is refused.
        self.on_use_of_data: Callable[[], None] = lambda: None
        # The path of the module that is being traced, for an origin that has only a line.
        self.module = ""
        # The first op whose result has a shape that depends on data. It is a problem only if used.
        self.ragged: Origin | None = None

    def add(self, what: str, origin: Origin | None = None) -> None:
        origin = origin and replace(origin, module=origin.module or self.module)
        places = self._places.setdefault(what, [])
        if origin is not None and (place := origin.describe()) not in places:
            places.append(place)

    def clear(self) -> None:
        self._places.clear()
        self._notes.clear()
        self.ragged = None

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
        advice = (
            next((x for words, x in _ADVICE.items() if words in what), None)
            for what in self._places
        )
        notes = [*list(self._notes)[:_PLACES_SHOWN], *dict.fromkeys(filter(None, advice))]
        lines += [f"note: {what}" for what in notes]
        raise Error("\n".join(lines))

"""What a step costs."""

import json
import os
import threading
import weakref
from ctypes import byref, c_char_p, c_void_p
from typing import Any, Self

from distopt.runtime import native
from distopt.runtime.client import Sources


class Report(dict[str, Any]):
    """The report's keys, and other ways to look at it. A copy of it is a plain dict."""

    def __init__(self, handle: c_void_p) -> None:
        self._library, self._handle = native.load_library(), handle
        self._lock = threading.Lock()
        weakref.finalize(self, self._library.distoptReportDestroy, handle)
        super().__init__(json.loads(self._text(self._library.distoptReportJson)))

    @classmethod
    def estimate(cls, sources: Sources, backend: str) -> Self:
        library, handle = native.load_library(), c_void_p()
        texts = (None if text is None else native.encode(text) for text in (*sources, backend))
        native.check(library, library.distoptEstimate(*texts, True, byref(handle)))
        return cls(handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def table(self) -> str:
        """Returns the main figures for a terminal, and why each module communicates."""
        return self._text(self._library.distoptReportTable)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a page if the name ends in `.html`, and otherwise JSON."""
        save = self._library.distoptReportSave
        native.check(self._library, save(self._handle, native.encode_path(path)))

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan, with everything filled in, as a plan file."""
        save = self._library.distoptReportSavePlan
        native.check(self._library, save(self._handle, native.encode_path(path)))

    def _text(self, function: Any) -> str:
        text = c_char_p()
        # The text lives only until the next call.
        with self._lock:
            native.check(self._library, function(self._handle, byref(text)))
            return (text.value or b"").decode(errors="replace")

"""Gathers a plan from a file or a dict and from keywords. The compiler is what validates it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distopt.errors import Error

PlanSource = str | os.PathLike[str] | Mapping[str, Any] | None


class Plan:
    """A keyword replaces the source's key of the same name."""

    def __init__(self, source: PlanSource, keywords: Mapping[str, Any]) -> None:
        # What messages call it.
        self.name = "plan"
        if isinstance(source, str | os.PathLike):
            self.name = os.fspath(source)
            source = _read(self.name)
        elif source is not None and not isinstance(source, Mapping):
            raise Error(f"the plan must be a file's path or a dict, not a {type(source).__name__}")
        self._entries = {**(source or {}), **keywords}

    def to_json(self, optimizer: Mapping[str, Any] | None) -> str:
        """The optimizer object always decides, so one plan serves Python and the tools."""
        try:
            return json.dumps({**self._entries, "optimizer": optimizer}, allow_nan=False)
        except (TypeError, ValueError) as cause:
            raise Error(f"{self.name}: error: not expressible in JSON: {cause}") from cause


def _read(path: str) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            if key in entries:
                raise Error(f'{path}: error: the key "{key}" appears twice')
            entries[key] = value
        return entries

    try:
        entries = json.loads(Path(path).read_bytes(), object_pairs_hook=without_repeats)
    except OSError as cause:
        raise Error(f"{path}: error: cannot read the plan: {cause.strerror}") from cause
    except json.JSONDecodeError as cause:
        raise Error(f"{path}:{cause.lineno}:{cause.colno}: error: {cause.msg}") from cause
    except UnicodeDecodeError as cause:
        raise Error(f"{path}: error: the plan is not text") from cause
    if not isinstance(entries, dict):
        raise Error(f"{path}: error: the plan must be a JSON object")
    return entries

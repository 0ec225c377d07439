"""Gathers a plan from a file or a dict and from keywords. The compiler is what validates it."""

import json
import math
import os
import sys
from collections.abc import Callable, Mapping
from ctypes import byref, c_char_p
from typing import Any

from distopt.runtime import native
from distopt.runtime.errors import Error

PlanSource = str | os.PathLike[str] | Mapping[str, Any] | None

_STYLES = "parallelize_plan"
_PRECISIONS = {"torch.float32": "f32", "torch.bfloat16": "bf16", "torch.float16": "f16"}


class Plan:
    """A keyword replaces the source's key of the same name."""

    def __init__(self, source: PlanSource, keywords: Mapping[str, Any]) -> None:
        # What messages call the plan.
        self.name = "plan"
        if isinstance(source, str | os.PathLike):
            self.name = os.fspath(source)
            source = _read(self.name)
        elif source is not None and not isinstance(source, Mapping):
            raise Error(f"the plan must be a file's path or a dict, not a {type(source).__name__}")
        self._entries = {**(source or {}), **keywords}

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def get(self, key: str) -> Any:
        return self._entries.get(key)

    @property
    def mixes_precision(self) -> bool:
        return str(self._entries.get("precision")).lower().endswith("16")

    def changed(self, **changes: Any) -> "Plan":
        return self._named(Plan(self._entries, changes))

    def renamed(self, rename: Callable[[str], str]) -> "Plan":
        """Applies `rename` to all texts, and so to all patterns."""
        return self._named(Plan(_renamed(self._entries, rename), {}))

    def resized(self, filled: Mapping[str, Any] | None, rows: int, *, evaluates: bool) -> "Plan":
        """Returns this plan for `rows` rows, with all choices of `filled`, a report's plan."""
        entries = self._entries if filled is None else filled
        # The compiler has checked the wish, and may have granted fewer to a small example.
        wished = self._entries.get("micro_batches") or entries.get("micro_batches")
        changes: dict[str, Any] = {
            "micro_batches": wished and min(int(float(wished)), max(rows, 1))
        }
        if (size := self._entries.get("micro_batch_size")) is not None:
            changes = {"micro_batches": None, "micro_batch_size": size}
        plan = self._named(Plan(entries, changes))
        return plan.without_training() if evaluates else plan

    def without_training(self) -> "Plan":
        return self.changed(recompute=None, clip_grad_norm=None, loss_scale=None)

    def to_json(self, optimizer: Mapping[str, Any] | None, own_styles: Mapping[str, Any]) -> str:
        """The optimizer object always decides, so one plan serves Python and the tools.

        `own_styles` are the model's, for a plan that has an `mp` axis and names no styles.
        """
        entries = {**self._entries, "optimizer": optimizer}
        if entries.get("clip_grad_norm") == math.inf:
            # JSON has no infinity.
            entries["clip_grad_norm"] = sys.float_info.max
        if own_styles and self._lacks_styles():
            entries["mp_config"] = {**(entries.get("mp_config") or {}), _STYLES: own_styles}
        try:
            return json.dumps(entries, allow_nan=False, default=_plain)
        except (TypeError, ValueError) as cause:
            raise Error(f"{self.name}: error: not expressible in JSON: {cause}") from cause

    def _named(self, plan: "Plan") -> "Plan":
        plan.name = self.name
        return plan

    def _lacks_styles(self) -> bool:
        """Entries of the wrong type stay as they are, for the compiler to report."""
        mesh, config = self._entries.get("mesh"), self._entries.get("mp_config")
        if not isinstance(mesh, Mapping) or mesh.get("mp") in (None, 1):
            return False
        return config is None or (isinstance(config, Mapping) and config.get(_STYLES) is None)


def _read(path: str) -> dict[str, Any]:
    library, text = native.load_library(), c_char_p()
    native.check(library, library.distoptPlanRead(native.encode_path(path), byref(text)))
    entries = json.loads(text.value or b"")
    if not isinstance(entries, dict):
        raise Error(f"{path}: error: the plan must be a JSON object")
    return entries


def _renamed(value: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {_renamed(key, rename): _renamed(item, rename) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_renamed(item, rename) for item in value]
    return rename(value) if isinstance(value, str) else value


def _plain(value: object) -> object:
    """Returns JSON's form of a path, a mapping, a PyTorch type, or a NumPy scalar or array."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if str(value) in _PRECISIONS:
        return _PRECISIONS[str(value)]
    raise TypeError(f"{value!r}, which is a {type(value).__name__}")

"""Saves and loads a run. The ranks hold its tensors, and an attachment holds what Python has."""

import io
import os
import pickle
from typing import Any

import numpy as np
import torch

from distopt import adapters
from distopt.batches import Batch
from distopt.errors import Error
from distopt.follower import Follower
from distopt.frontend.names import without_wrappers
from distopt.native import describe_checkpoint
from distopt.state.moments import moments_in

Folder = str | os.PathLike[str]

_SAVING, _LOADING = "saving a checkpoint", "loading a checkpoint"
# Schedulers and generators keep NumPy's numbers, which PyTorch does not load by default.
_NUMPY: list[Any] = [
    *(np.ndarray, np.dtype, np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]),
    *(kind for kind in vars(np.dtypes).values() if isinstance(kind, type)),
]


def save(follower: Follower, example: Batch, folder: Folder, overwrite: bool, extra: Any) -> None:
    follower.synchronize(_SAVING, example)
    follower.require_values()
    parts: dict[str, bytes] = {}

    def attach() -> None:
        names = {id(tensor): name for name, tensor in follower.state.items()}
        groups = follower.optimizer.users.param_groups if follower.optimizer else []
        run = {
            "groups": [x | {"params": [names.get(id(p)) for p in x["params"]]} for x in groups],
            "carried": follower.variants.carried.values(lambda x: id(x) in names),
            "varying": sorted(follower.variants.history.varying),
            "seed": follower.programs.seed,
        }
        modules = {name: x.get_extra_state() for name, x in _with_extra_state(follower).items()}
        for key, part in (("run", run), ("modules", modules), ("extra", extra)):
            parts[key] = _pack(part, key)

    follower.processes.agree(_SAVING, attach)
    export = adapters.describe_export(follower.model)
    follower.programs.home.session.save(folder, overwrite, _pack(parts, "attachment"), export)


def load(follower: Follower, example: Batch, folder: Folder, weights_only: bool) -> Any:
    """All that can be refused comes before anything changes."""
    parts: dict[str, Any] = {}

    def read() -> list[str]:
        description, attachment = describe_checkpoint(folder)
        for key, part in (_unpack(attachment, folder) if attachment else {}).items():
            if key == "modules" or not weights_only:
                parts[key] = _unpack(part, folder)
        names = list(map(without_wrappers, description["tensors"]))
        return [] if weights_only else list(moments_in(names))

    follower.synchronize(_LOADING, example, follower.processes.agree(_LOADING, read)[0])
    follower.programs.home.session.load(folder, weights_only)
    follower.programs.forget_settings()
    follower.weights.note_load(follower.state, has_moments=not weights_only)
    follower.variants.meta.note_load()
    if follower.moments and not weights_only:
        follower.moments.note_load()
    for name, module in _with_extra_state(follower).items():
        if name in parts.get("modules", ()):
            module.set_extra_state(parts["modules"][name])
    if run := parts.get("run"):
        _resume(follower, run)
    follower.processes.agree(_LOADING)
    return parts.get("extra")


def _resume(follower: Follower, run: dict[str, Any]) -> None:
    if follower.optimizer:
        names = {id(tensor): name for name, tensor in follower.state.items()}
        _restore_groups(follower.optimizer.users.param_groups, run["groups"], names)
    follower.variants.carried.load(run["carried"])
    # A number that is a setting may round otherwise than one that is compiled in.
    if not follower.variants.history.varying.issuperset(run["varying"]):
        follower.variants.history.varying.update(run["varying"])
        follower.variants.clear()
    if run["seed"] is not None:
        follower.programs.seed = run["seed"]


def _restore_groups(
    groups: list[dict[str, Any]], saved: list[dict[str, Any]], names: dict[int, str]
) -> None:
    """Each group takes the settings of the saved one that had most of its parameters.

    So groups may be added, dropped or reordered, as when layers are frozen or unfrozen.
    """
    members = [set(each["params"]) - {None} for each in saved]
    for index, group in enumerate(groups):
        own = {names.get(id(parameter)) for parameter in group["params"]}
        shared = [len(own & each) for each in members]
        if any(shared) or (not own and index < len(saved)):
            settings = saved[shared.index(max(shared)) if own else index]
            group |= {
                x: value for x, value in settings.items() if x not in ("params", "param_names")
            }


def _with_extra_state(follower: Follower) -> dict[str, torch.nn.Module]:
    return {
        without_wrappers(path): module
        for path, module in follower.model.named_modules()
        if type(module).get_extra_state is not torch.nn.Module.get_extra_state
    }


def _pack(value: Any, what: str) -> bytes:
    file = io.BytesIO()
    try:
        torch.save(value, file)
    except (pickle.PicklingError, TypeError, AttributeError) as cause:
        raise Error(f'the checkpoint\'s "{what}" cannot be saved: {cause}') from cause
    return file.getvalue()


def _unpack(data: bytes, folder: Folder) -> Any:
    """It runs no code from the file."""
    try:
        with torch.serialization.safe_globals(_NUMPY):
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as cause:
        raise Error(f"{os.fspath(folder)}: error: cannot load Python's state: {cause}") from cause

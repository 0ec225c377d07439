"""Saves and loads a run. The ranks save the tensors, and an attachment holds Python's state."""

import contextlib
import os
from collections.abc import Container, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_any

from distopt.runtime.errors import Error
from distopt.runtime.native import describe_checkpoint
from distopt.torch.optim.members import Group
from distopt.torch.optim.optimizer import Optimizer
from distopt.torch.optim.schedulers import SchedulerWatch
from distopt.torch.pretrained.reading import holds_weights
from distopt.torch.ranks.tensors import DTYPES
from distopt.torch.source.names import join, named_state, without_wrappers
from distopt.torch.state.carried import Carried
from distopt.torch.state.moments import moments_in
from distopt.torch.trainer import adapters, background, pretrained
from distopt.torch.trainer.attachments import pack, unpack
from distopt.torch.trainer.follower import Follower
from distopt.torch.trainer.pretrained import Folder
from distopt.torch.trainer.tasks import Example

_SAVING, _LOADING = "saving a checkpoint", "loading a checkpoint"


def save(
    follower: Follower,
    example: Example,
    folder: Folder,
    overwrite: bool,
    extra: Any,
    wait: bool = True,
) -> None:
    background.wait_for_all(follower.processes)
    follower.synchronize(_SAVING, example)
    follower.require_values()
    parts: dict[str, bytes] = {}
    follower.processes.agree(_SAVING, lambda: parts.update(_parts(follower, extra)))
    export = adapters.describe_export(follower.model, follower.weights.written)
    session, attachment = follower.programs.home.session, pack(parts, "the attachment")
    if wait:
        session.save(folder, overwrite, attachment, export)
    else:
        background.add(
            follower.processes, session.start_save(folder, overwrite, attachment, export)
        )


def load(follower: Follower, example: Example, folder: Folder, weights_only: bool) -> Any:
    """Returns the checkpoint's `extra`. All checks come before anything changes."""
    background.wait_for_all(follower.processes)
    if holds_weights(folder):
        return pretrained.load(follower, example, folder, weights_only)
    parts: dict[str, Any] = {}
    tensors: dict[str, Any] = {}
    settings: list[Group] = []

    def read() -> None:
        description, attachment = describe_checkpoint(folder)
        what = f"{os.fspath(folder)}: error: it"
        for key, part in (unpack(attachment, what) if attachment else {}).items():
            if key == "modules" or not weights_only:
                parts[key] = unpack(part, what)
        if run := parts.get("run"):
            run["carried"] = {path: unpack(data, what) for path, data in run["carried"].items()}
        tensors.update({without_wrappers(x): entry for x, entry in description["tensors"].items()})
        if not weights_only:
            saved = run["groups"] if run else _groups_in_index(tensors, description["settings"])
            settings.extend(_match_groups(follower, saved))

    follower.processes.agree(_LOADING, read)
    with _filling_empty_buffers(follower.model, tensors):
        follower.synchronize(_LOADING, example, [] if weights_only else moments_in(tensors))
        if follower.moments and not weights_only:
            follower.moments.check_load(tensors)
        follower.programs.home.session.load(folder, weights_only)
    follower.programs.forget_settings()
    follower.weights.note_load(follower.state, has_moments=not weights_only)
    follower.variants.meta.note_load(follower.state, follower.state)
    if follower.moments and not weights_only:
        follower.moments.note_load()
    for name, module in _with_extra_state(follower).items():
        if name in parts.get("modules", ()):
            module.set_extra_state(parts["modules"][name])
    if run := parts.get("run"):
        _resume(follower, run)
    if follower.optimizer and not weights_only:
        _restore_settings(
            follower.optimizer, settings, not run or run.get("awaits_scheduler", False)
        )
    follower.processes.agree(_LOADING)
    return parts.get("extra")


@contextlib.contextmanager
def _filling_empty_buffers(model: torch.nn.Module, saved: dict[str, Any]) -> Iterator[None]:
    """Fills each buffer that is None until the first forward pass, so that it can be loaded."""
    with contextlib.ExitStack() as undoing:
        for path, module in model.named_modules():
            for name in [name for name, buffer in module._buffers.items() if buffer is None]:
                if entry := saved.get(without_wrappers(join(path, name))):
                    undoing.callback(setattr, module, name, None)
                    setattr(module, name, torch.zeros(entry["shape"], dtype=DTYPES[entry["dtype"]]))
        yield
        undoing.pop_all()


def _parts(follower: Follower, extra: Any) -> dict[str, bytes]:
    """Packs each part separately, so that a load of only the weights need not read the others."""
    if follower.moments:
        follower.moments.require_fit()
    names = {id(tensor): name for name, tensor in follower.state.items()}
    groups = follower.optimizer.users.param_groups if follower.optimizer else []
    watch = follower.optimizer.scheduler_watch if follower.optimizer else None
    run = {
        "groups": [
            group
            | {
                "params": [names.get(id(x)) for x in group["params"]],
                "trained": [
                    names[id(x)] for x in group["params"] if id(x) in names and x.requires_grad
                ],
            }
            for group in groups
        ],
        "attributes": follower.optimizer.attributes() if follower.optimizer else [],
        "awaits_scheduler": bool(watch and watch.is_waiting),
        "carried": _pack_carried(follower.variants.carried, names),
        "varying": sorted(follower.variants.history.varying),
        "seed": follower.programs.seed,
        "written": sorted(follower.weights.written),
    }
    modules = {name: x.get_extra_state() for name, x in _with_extra_state(follower).items()}
    return {
        "run": pack(run, "a group of the optimizer"),
        "modules": pack(modules, "a module's extra state"),
        "extra": pack(extra, "extra"),
    }


def _pack_carried(carried: Carried, weights: Container[int]) -> dict[str, bytes]:
    """Packs the carried values.

    A value that no forward pass reads is left out if it cannot be saved.
    """
    packed = {}
    for path, value in carried.values().items():
        if tree_any(lambda leaf: id(leaf) in weights or callable(leaf), value):
            continue
        with contextlib.nullcontext() if carried.is_read(path) else contextlib.suppress(Error):
            packed[path] = pack(value, f'"{path}", which the forward pass assigns to,')
    return packed


def _restore_settings(optimizer: Optimizer, settings: list[Group], awaits_scheduler: bool) -> None:
    for group, saved in zip(optimizer.users.param_groups, settings, strict=True):
        group |= saved
    optimizer.scheduler_watch = SchedulerWatch(optimizer.users) if awaits_scheduler else None


def _resume(follower: Follower, run: dict[str, Any]) -> None:
    follower.variants.carried.load(run["carried"], follower.state)
    if follower.optimizer:
        follower.optimizer.restore_attributes(run.get("attributes", []))
    follower.weights.resume_written(run.get("written", ()))
    # A number that is passed at run time may round differently than a compiled-in constant.
    if not follower.variants.history.varying.issuperset(run["varying"]):
        follower.variants.history.varying.update(run["varying"])
        follower.variants.clear()
    if run["seed"] is not None:
        follower.programs.seed = run["seed"]


def _groups_in_index(tensors: dict[str, Any], settings: dict[str, float]) -> list[Group]:
    """Returns the optimizer's groups in a checkpoint from `dist-run` or C. Format 1 has none."""
    groups: dict[int, Group] = {}
    for name, entry in tensors.items():
        if entry["group"] is not None:
            groups.setdefault(entry["group"], {"params": []})["params"].append(name)
    for number, group in groups.items():
        prefix = f"optimizer.groups.{number}."
        group |= {x.removeprefix(prefix): settings[x] for x in settings if x.startswith(prefix)}
        if {"beta1", "beta2"} <= group.keys():
            group["betas"] = (group.pop("beta1"), group.pop("beta2"))
        group["trained"] = group["params"]
    return list(groups.values())


def _match_groups(follower: Follower, saved: list[Group]) -> list[Group]:
    """Returns, for each of the optimizer's groups, the saved settings of its parameters.

    Groups may be added, dropped or reordered, as when layers are frozen or unfrozen.
    """
    names = {id(x): name for name, x in named_state(follower.model)[::-1]}
    groups = follower.optimizer.users.param_groups if follower.optimizer else []
    matches: list[list[int]] = []
    for group in groups:
        own = {names.get(id(parameter)) for parameter in group["params"]}
        sources = [i for i, each in enumerate(saved) if own.intersection(each["trained"])]
        # A group that was all frozen has still followed its scheduler.
        matches.append(sources or [i for i, x in enumerate(saved) if own == set(x["params"])][:1])
    for number, sources in enumerate(matches):
        siblings = [x for x, others in zip(groups, matches, strict=True) if {*others} & {*sources}]
        if not (_are_alike(siblings) and _are_alike([saved[source] for source in sources])):
            raise Error(
                f"the parameters of the optimizer's group {number} were grouped otherwise, and "
                "with other settings, in the checkpoint; load it with those groups and then "
                "change them, or load the weights alone"
            )
    return [_settings_of(saved[sources[0]]) if sources else {} for sources in matches]


def _settings_of(group: Group) -> Group:
    return {key: x for key, x in group.items() if key not in ("params", "param_names", "trained")}


def _are_alike(groups: list[Group]) -> bool:
    return all(_settings_of(group) == _settings_of(groups[0]) for group in groups)


def _with_extra_state(follower: Follower) -> dict[str, torch.nn.Module]:
    return {
        without_wrappers(path): module
        for path, module in follower.model.named_modules()
        if type(module).get_extra_state is not torch.nn.Module.get_extra_state
    }

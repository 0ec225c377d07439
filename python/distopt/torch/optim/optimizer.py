"""Describes a PyTorch optimizer to the compiler."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch.optim import optimizer as optimizers

from distopt.runtime.errors import Error
from distopt.torch.host.snapshot import Snapshot
from distopt.torch.optim.other_optimizers import check_step
from distopt.torch.optim.schedulers import SchedulerWatch

Group = dict[str, Any]


class Optimizer:
    """Wraps the user's optimizer, which is `users`.

    Its *structure*, the groups and their switches such as `amsgrad`, is compiled into a program.
    Its *settings*, such as `lr`, are written before each step.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, model: torch.nn.Module) -> None:
        # A subclass may step in a way of its own.
        if type(optimizer) not in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
            kind = f"{type(optimizer).__module__}.{type(optimizer).__qualname__}"
            raise Error(f"the optimizer must be torch.optim.SGD, Adam or AdamW, not {kind}")
        self.users = optimizer
        self.is_sgd = isinstance(optimizer, torch.optim.SGD)
        self.structure: object = None
        # The watch lasts from a load that lacked a scheduler's settings until the next step.
        self.scheduler_watch: SchedulerWatch | None = None
        self._lists = Snapshot([])
        self._switches: list[tuple[int, Group]] = []
        self._held: dict[int, torch.Tensor] = {}
        if not set(map(id, self.parameters)) <= set(map(id, model.parameters())):
            raise Error("the optimizer holds a tensor that is not a parameter of the model")
        self.check_step()
        self.follow()

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [p for group in self.users.param_groups for p in group["params"]]

    def check_step(self) -> None:
        own = self.users
        if own._optimizer_step_pre_hooks or own._optimizer_step_post_hooks:
            raise Error("the optimizer has a hook on its step, which distopt cannot run")
        before = optimizers._global_optimizer_pre_hooks.values()
        if any(x is not check_step for x in before) or optimizers._global_optimizer_post_hooks:
            raise Error("there is a global hook on optimizers' steps, which distopt cannot run")
        if "step" in vars(own) and not hasattr(own.step, "_wrapped_by_lr_sched"):
            raise Error("the optimizer's step has been replaced, which distopt cannot follow")
        if self.scheduler_watch:
            self.scheduler_watch.check()

    def follow(self) -> None:
        """Brings `structure` up to date."""
        groups = self.users.param_groups
        switches = [(id(group["params"]), self._switches_of(group)) for group in groups]
        if switches == self._switches and self._lists.is_current():
            return
        if len(set(map(id, self.parameters))) < len(self.parameters):
            raise Error("the optimizer holds a parameter twice, and so would update it twice")
        self._switches, self._lists = switches, Snapshot(group["params"] for group in groups)
        # A structure names tensors by `id`, so they are kept alive and no `id` is reused.
        self._held |= {id(parameter): parameter for parameter in self.parameters}
        self.structure = [
            (list(map(id, each["params"])), self._switches_of(each)) for each in groups
        ]

    def moments_of(self, parameter_group: Group) -> tuple[str, ...]:
        """Returns the keys of the state that each of the group's parameters has."""
        if self.is_sgd:
            return ("momentum_buffer",) if parameter_group["momentum"] else ()
        return ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(parameter_group["amsgrad"]))

    def moments(self, names: Mapping[int, str]) -> dict[str, tuple[str, ...]]:
        """Returns those keys by parameter name. `names` maps a parameter's `id` to its name."""
        groups = self.users.param_groups
        return {
            names[id(parameter)]: self.moments_of(group)
            for group in groups
            for parameter in group["params"]
            if id(parameter) in names
        }

    def outline(self, names: Mapping[int, str], trained: Collection[str]) -> list[Group]:
        """Returns the structure of the groups, with the names of their `trained` parameters."""
        return [
            {"params": [name for p in group["params"] if (name := names.get(id(p))) in trained]}
            | self._switches_of(group)
            for group in self.users.param_groups
        ]

    def describe(self, names: Mapping[int, str], trained: Collection[str]) -> dict[str, Any]:
        """Returns the plan's `optimizer` entry."""
        groups = self.outline(names, trained)
        kinds = {group.pop("type") for group in groups}
        if len(kinds) > 1:
            raise Error("the optimizer's groups differ in decoupled_weight_decay")
        for group, users in zip(groups, self.users.param_groups, strict=True):
            group.pop("has_momentum", None)
            group |= self._settings_of(users)
            if not self.is_sgd:
                group["betas"] = [group.pop("beta1"), group.pop("beta2")]
        return {"type": kinds.pop(), "groups": groups}

    def settings(self) -> dict[str, float]:
        """Returns the present settings, by the names of the program's tensors for them."""
        return {
            f"optimizer.groups.{index}.{key}": value
            for index, group in enumerate(self.users.param_groups)
            for key, value in self._settings_of(group).items()
        }

    def note_step(self) -> None:
        """Sets the flag by which schedulers tell that the optimizer has stepped before them."""
        vars(self.users)["_opt_called"] = True
        self.scheduler_watch = None

    def _settings_of(self, group: Group) -> dict[str, float]:
        keys = ("momentum", "dampening") if self.is_sgd else ("eps",)
        settings = {key: float(group[key]) for key in ("lr", "weight_decay", *keys)}
        if not self.is_sgd:
            settings["beta1"], settings["beta2"] = map(float, group["betas"])
        return settings

    def _switches_of(self, group: Group) -> Group:
        switches: Group = {"maximize": bool(group["maximize"])}
        if self.is_sgd:
            has_momentum = bool(group["momentum"])
            nesterov = has_momentum and bool(group["nesterov"])
            return switches | {"type": "sgd", "nesterov": nesterov, "has_momentum": has_momentum}
        kind = "adamw" if group["decoupled_weight_decay"] else "adam"
        return switches | {"type": kind, "amsgrad": bool(group["amsgrad"])}

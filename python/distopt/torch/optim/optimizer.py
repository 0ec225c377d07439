"""Describes the user's optimizers to the compiler."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch.optim import optimizer as optimizers

from distopt.runtime.errors import Error
from distopt.runtime.plan import Plan
from distopt.torch.host.snapshot import Snapshot
from distopt.torch.optim.builtin import Builtin, is_builtin
from distopt.torch.optim.members import Group, Members, OneOrMany
from distopt.torch.optim.other_optimizers import check_step
from distopt.torch.optim.schedulers import SchedulerWatch
from distopt.torch.optim.traced import Traced


class Optimizer:
    """Wraps the user's optimizer or list of optimizers, which is `users`.

    Its *structure*, the groups with their switches such as `amsgrad` and the traced updates, is
    compiled into a program. Its *settings*, such as `lr`, are written before each step.
    """

    def __init__(self, optimizer: OneOrMany, model: torch.nn.Module, plan: Plan) -> None:
        self.users = Members(optimizer)
        self.structure: object = None
        # The watch lasts from a load that lacked a scheduler's settings until the next step.
        self.scheduler_watch: SchedulerWatch | None = None
        self.builtins: list[Builtin] = []
        self.traced: list[Traced] = []
        self._lists = Snapshot([])
        self._switches: object = None
        # A structure names tensors by `id`, so they are kept alive and no `id` is reused.
        self._held: dict[int, tuple[torch.Tensor, Builtin | Traced]] = {}
        if not set(map(id, self.parameters)) <= set(map(id, model.parameters())):
            raise Error("the optimizer holds a tensor that is not a parameter of the model")
        self.check_step()
        self._check_distinct()
        for number, each in enumerate(self.users.optimizers):
            if is_builtin(each):
                self.builtins.append(Builtin(each))
            else:
                self.traced.append(Traced(each, number, plan.mixes_precision))
        self.follow()

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [p for group in self.users.param_groups for p in group["params"]]

    def owner_of(self, parameter: torch.Tensor) -> Builtin | Traced:
        """Returns the optimizer that held the parameter last, or any if none ever has."""
        held = self._held.get(id(parameter))
        return held[1] if held else self._members()[0]

    def check_step(self) -> None:
        for own in self.users.optimizers:
            # An optimizer that wraps another may not have run its base's constructor.
            if any(vars(own).get(f"_optimizer_step_{x}_hooks") for x in ("pre", "post")):
                raise Error("the optimizer has a hook on its step, which distopt cannot run")
        before = optimizers._global_optimizer_pre_hooks.values()
        if any(x is not check_step for x in before) or optimizers._global_optimizer_post_hooks:
            raise Error("there is a global hook on optimizers' steps, which distopt cannot run")
        for own in self.users.with_wrappers:
            if "step" in vars(own) and not _only_notifies_schedulers(own):
                raise Error("the optimizer's step has been replaced, which distopt cannot follow")
        for traced in self.traced:
            if traced.refusal:
                raise traced.refusal
        if self.scheduler_watch:
            self.scheduler_watch.check()

    def check_gradients(self, names: Mapping[int, str], updated: Collection[str]) -> None:
        """`updated` has the names of the parameters that get a gradient."""
        for traced in (each for each in self.traced if each.trace.needs_all_gradients):
            for name in sorted({names[x] for x in traced.structure if x in names} - set(updated)):
                raise Error(
                    f'"{name}" gets no gradient, and {type(traced.optimizer).__name__}.step does '
                    "not simply pass over such a parameter; leave it out of the optimizer"
                )

    def follow(self) -> None:
        """Brings `structure` up to date."""
        for traced in self.traced:
            traced.follow()
        lists = [group["params"] for group in self.users.param_groups]
        rules = (
            [builtin.switches_of(group) for builtin, group in self._builtin_groups()],
            [traced.structure for traced in self.traced],
        )
        if (
            switches := (list(map(id, lists)), rules)
        ) == self._switches and self._lists.is_current():
            return
        self._check_distinct()
        self._switches, self._lists = switches, Snapshot(lists)
        self._held |= {
            id(parameter): (parameter, member)
            for member in self._members()
            for group in member.optimizer.param_groups
            for parameter in group["params"]
        }
        self.structure = ([list(map(id, each)) for each in lists], rules)

    def moments(self, names: Mapping[int, str]) -> dict[str, tuple[str, ...]]:
        """Returns the keys of each parameter's state. `names` maps each `id` to a name."""
        keys = {
            id(parameter): builtin.moments_of(group)
            for builtin, group in self._builtin_groups()
            for parameter in group["params"]
        }
        for traced in self.traced:
            keys |= {key: tuple(rule.after.state) for key, rule in traced.trace.rules.items()}
        return {names[key]: moments for key, moments in keys.items() if key in names}

    def outline(self, names: Mapping[int, str], trained: Collection[str]) -> list[Group]:
        """Returns the structure of the groups, with the names of their `trained` parameters."""
        groups = [
            {"params": [name for p in group["params"] if (name := names.get(id(p))) in trained]}
            | builtin.switches_of(group)
            for builtin, group in self._builtin_groups()
        ]
        functions: dict[str, list[str]] = {}
        for traced in self.traced:
            for key, function in traced.structure.items():
                if key in names and names[key] in trained:
                    functions.setdefault(function, []).append(names[key])
        return groups + [
            {"params": params, "type": "function", "function": x} for x, params in functions.items()
        ]

    def describe(self, names: Mapping[int, str], trained: Collection[str]) -> dict[str, Any]:
        """Returns the plan's `optimizer` entry."""
        groups = self.outline(names, trained) or [{"params": [], "type": "sgd"}]
        for number, (builtin, group) in enumerate(self._builtin_groups()):
            groups[number] = {"params": groups[number]["params"]} | builtin.describe(group)
        return {"type": groups[0]["type"], "groups": groups}

    def functions(self, entry: Mapping[str, Any]) -> list[str]:
        """Returns the texts of the update functions that such an entry names."""
        texts = {name: text for traced in self.traced for name, text in traced.functions.items()}
        return [texts[group["function"]] for group in entry["groups"] if "function" in group]

    def settings(self) -> dict[str, float]:
        """Returns the present settings, by the names of the program's tensors for them."""
        settings = {
            f"optimizer.groups.{index}.{key}": value
            for index, (builtin, group) in enumerate(self._builtin_groups())
            for key, value in builtin.settings_of(group).items()
        }
        for traced in self.traced:
            settings |= traced.trace.settings()
        return settings

    def note_step(self) -> None:
        """Sets the flag by which schedulers tell that the optimizer has stepped before them."""
        for each in self.users.with_wrappers:
            vars(each)["_opt_called"] = True
        self.scheduler_watch = None

    def attributes(self) -> list[dict[str, Any]]:
        """Returns the attributes that each traced step assigns to, such as a count of steps."""
        return [traced.assigned_attributes() for traced in self.traced]

    def restore_attributes(self, saved: list[dict[str, Any]]) -> None:
        for traced, attributes in zip(self.traced, saved, strict=False):
            traced.restore_attributes(attributes)

    def _members(self) -> list[Builtin | Traced]:
        return [*self.builtins, *self.traced]

    def _builtin_groups(self) -> Iterator[tuple[Builtin, Group]]:
        return ((each, group) for each in self.builtins for group in each.optimizer.param_groups)

    def _check_distinct(self) -> None:
        if len(set(map(id, self.parameters))) < len(self.parameters):
            raise Error("the optimizer holds a parameter twice, and so would update it twice")


def _only_notifies_schedulers(optimizer: Any) -> bool:
    """Whether the instance's `step` is a scheduler's wrapper around that of its class."""
    step = optimizer.step
    return hasattr(step, "_wrapped_by_lr_sched") and step.__wrapped__ is type(optimizer).step

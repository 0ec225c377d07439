"""SGD, Adam and AdamW, whose updates the compiler builds itself."""

import inspect

import torch

from distopt.torch.optim.members import Group


def is_builtin(optimizer: torch.optim.Optimizer) -> bool:
    """A subclass counts too, unless it overrides a method that the step runs."""

    def methods_of(kind: type) -> list[object]:
        names = ("step", "_init_group", "_optimizer_step_code")
        return [inspect.unwrap(getattr(kind, name)) for name in names]

    return any(
        isinstance(optimizer, kind) and methods_of(type(optimizer)) == methods_of(kind)
        for kind in (torch.optim.SGD, torch.optim.Adam)
    )


class Builtin:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = optimizer
        self.is_sgd = isinstance(optimizer, torch.optim.SGD)

    def moments_of(self, group: Group) -> tuple[str, ...]:
        """Returns the keys of the state that each of the group's parameters has."""
        if self.is_sgd:
            return ("momentum_buffer",) if group["momentum"] else ()
        return ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(group["amsgrad"]))

    def switches_of(self, group: Group) -> Group:
        switches: Group = {"maximize": bool(group["maximize"])}
        if self.is_sgd:
            has_momentum = bool(group["momentum"])
            nesterov = has_momentum and bool(group["nesterov"])
            return switches | {"type": "sgd", "nesterov": nesterov, "has_momentum": has_momentum}
        kind = "adamw" if group["decoupled_weight_decay"] else "adam"
        return switches | {"type": kind, "amsgrad": bool(group["amsgrad"])}

    def settings_of(self, group: Group) -> dict[str, float]:
        keys = ("momentum", "dampening") if self.is_sgd else ("eps",)
        settings = {key: float(group[key]) for key in ("lr", "weight_decay", *keys)}
        if not self.is_sgd:
            settings["beta1"], settings["beta2"] = map(float, group["betas"])
        return settings

    def describe(self, group: Group) -> Group:
        """Returns the group as a plan has it, without its parameters."""
        entry = self.switches_of(group) | self.settings_of(group)
        entry.pop("has_momentum", None)
        if not self.is_sgd:
            entry["betas"] = [entry.pop("beta1"), entry.pop("beta2")]
        return entry

"""Describes a PyTorch optimizer to the compiler, and keeps the compiled one in step with it."""

from typing import Any

import torch

from distopt.errors import Error
from distopt.tensors import Tensors

Group = dict[str, Any]

_MOMENTS = ("momentum_buffer", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")


class Optimizer:
    """Reads the user's optimizer, whose own state stays as it is."""

    def __init__(self, optimizer: torch.optim.Optimizer, model: torch.nn.Module) -> None:
        # A subclass may step in a way of its own.
        if type(optimizer) not in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
            kind = f"{type(optimizer).__module__}.{type(optimizer).__qualname__}"
            raise Error(f"the optimizer must be torch.optim.SGD, Adam or AdamW, not {kind}")
        if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
            raise Error("the optimizer has a hook on its step, which distopt cannot run")
        self._optimizer = optimizer
        self._is_sgd = isinstance(optimizer, torch.optim.SGD)
        self._names = {parameter: name for name, parameter in model.named_parameters()}
        self._state = optimizer.state
        self._compiled = [self._structure(group) for group in optimizer.param_groups]
        self._written: dict[str, float] = {}

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [p for group in self._optimizer.param_groups for p in group["params"]]

    def describe(self) -> dict[str, Any]:
        """The plan's `optimizer` entry."""
        kinds = {structure["type"] for structure in self._compiled}
        if len(kinds) > 1:
            raise Error("the optimizer's groups differ in decoupled_weight_decay")
        groups = []
        for group, structure in zip(self._optimizer.param_groups, self._compiled, strict=True):
            entries: Group = self._settings(group)
            if not self._is_sgd:
                entries["betas"] = [entries.pop("beta1"), entries.pop("beta2")]
            switches = ("params", "maximize", "nesterov" if self._is_sgd else "amsgrad")
            groups.append({key: structure[key] for key in switches} | entries)
        return {"type": kinds.pop(), "groups": groups}

    def carry_over_state(self, tensors: Tensors) -> None:
        """The program counts steps once for all parameters, so theirs must agree."""
        steps: dict[int, str] = {}
        for group in self._optimizer.param_groups:
            for parameter in group["params"]:
                name, state = self._names[parameter], self._state.get(parameter, {})
                slots = {key: f"optimizer.state.{name}.{key}" for key in _MOMENTS}
                slots = {key: slot for key, slot in slots.items() if slot in tensors}
                held = [key for key in slots if state.get(key) is not None]
                for key in held:
                    tensors[slots[key]] = state[key]
                # Without dampening, a momentum of zero is the same as none yet.
                if held or (slots and (not self._is_sgd or group["dampening"])):
                    steps.setdefault(int(state.get("step", bool(held))), name)
        if len(steps) > 1:
            (count, name), (other_count, other) = list(steps.items())[:2]
            raise Error(
                f'the optimizer has stepped "{name}" {count} times and "{other}" {other_count}; '
                "its state can be carried over only if all parameters agree"
            )
        if any(steps):
            tensors["optimizer.step"] = next(iter(steps))

    def prepare_step(self, tensors: Tensors) -> None:
        """Writes the settings that have changed, as under a scheduler."""
        self._check_unchanged()
        for index, group in enumerate(self._optimizer.param_groups):
            for key, value in self._settings(group).items():
                name = f"optimizer.groups.{index}.{key}"
                if name in tensors and self._written.get(name) != value:
                    tensors[name] = value
                    self._written[name] = value

    def note_step(self) -> None:
        """Sets the flag by which schedulers tell that the optimizer has stepped before them."""
        vars(self._optimizer)["_opt_called"] = True

    def _settings(self, group: Group) -> dict[str, float]:
        """What may change between steps."""
        keys = ("momentum", "dampening") if self._is_sgd else ("eps",)
        settings = {key: float(group[key]) for key in ("lr", "weight_decay", *keys)}
        if not self._is_sgd:
            settings["beta1"], settings["beta2"] = map(float, group["betas"])
        return settings

    def _structure(self, group: Group) -> Group:
        """What is compiled into the program."""
        if any(parameter not in self._names for parameter in group["params"]):
            raise Error("the optimizer holds a tensor that is not a parameter of the model")
        structure = {
            "params": [self._names[p] for p in group["params"] if p.requires_grad],
            "maximize": bool(group["maximize"]),
        }
        if self._is_sgd:
            switches = {"nesterov": bool(group["nesterov"]), "momentum": bool(group["momentum"])}
            return {"type": "sgd", **structure, **switches}
        kind = "adamw" if group["decoupled_weight_decay"] else "adam"
        return {"type": kind, **structure, "amsgrad": bool(group["amsgrad"])}

    def _check_unchanged(self) -> None:
        advice = "since the model was compiled; call distopt.parallelize again"
        groups = self._optimizer.param_groups
        if self._optimizer.state is not self._state:
            raise Error(f"the optimizer has loaded a state {advice}")
        if len(groups) != len(self._compiled):
            raise Error(f"the number of the optimizer's groups has changed {advice}")
        for index, (group, compiled) in enumerate(zip(groups, self._compiled, strict=True)):
            for key, value in self._structure(group).items():
                if value != compiled[key]:
                    change = "been switched on or off" if key == "momentum" else "changed"
                    raise Error(f'"{key}" of the optimizer\'s group {index} has {change} {advice}')

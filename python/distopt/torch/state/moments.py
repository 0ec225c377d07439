"""Keeps a PyTorch optimizer's `state` consistent with the moments on the ranks."""

from collections.abc import Collection, Mapping
from weakref import WeakSet

import torch

from distopt.torch.host.snapshot import Snapshot
from distopt.torch.optim.optimizer import Optimizer
from distopt.torch.ranks.tensors import Tensors
from distopt.torch.state.weights import COUNT, Weights, split_state_name, state_name
from distopt.torch.storage import memory

Tensor = torch.Tensor

_KEYS = ("momentum_buffer", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")


def moments_in(names: Collection[str]) -> dict[str, list[str]]:
    """Finds the moments among tensor names, and returns their keys by parameter."""
    found: dict[str, list[str]] = {}
    for parameter, key in filter(None, map(split_state_name, names)):
        if key in _KEYS:
            found.setdefault(parameter, []).append(key)
    return found


class Moments:
    """As in PyTorch, a parameter has state from its first update on."""

    def __init__(self, optimizer: Optimizer, weights: Weights) -> None:
        self._optimizer, self._weights = optimizer, weights
        self._parameters: Mapping[str, Tensor] = {}
        # By parameter, the keys of the state that the ranks hold.
        self._keys: dict[str, list[str]] = {}
        self._names: set[str] = set()
        self._snapshot: Snapshot | None = None
        self._state: object = None
        # The programs whose parameters all have their entries in the optimizer's `state`.
        self._entered = WeakSet[Tensors]()

    def move_to(self, home: Tensors) -> None:
        """Switches to a new home before the old one closes.

        Moments that it lacks go to the host.
        """
        self._keys = moments_in(home.slots)
        if not self._optimizer.is_sgd:
            self._keys = {name: [COUNT, *keys] for name, keys in self._keys.items()}
        held = {state_name(name, key) for name, keys in self._keys.items() for key in keys}
        self._weights.release(self._names - held)
        self._names &= held
        self._snapshot = None

    def follow(self, parameters: Mapping[str, Tensor]) -> dict[str, int]:
        """Binds the optimizer's present tensors. Returns the counts of updates that SGD implies."""
        state = self._optimizer.users.state
        is_same = self._snapshot and state is self._state and self._snapshot.is_current()
        if is_same and (parameters is self._parameters or self._has_the_same(parameters)):
            self._parameters = parameters
            return {}
        self._parameters, tensors = parameters, dict[str, Tensor]()
        for name, keys in self._keys.items():
            entry = state.get(parameters[name], {})
            if isinstance(entry.get(COUNT), int | float):
                entry[COUNT] = torch.tensor(float(entry[COUNT]))
            tensors |= {state_name(name, x): entry[x] for x in keys if entry.get(x) is not None}
        gone, new = self._names - tensors.keys(), tensors.keys() - self._weights.bound
        self._weights.rebind(self._names, tensors, {})
        for name in gone:
            self._weights.clear(name)
        self._names = set(tensors)
        self._entered.clear()
        self._remember()
        if not self._optimizer.is_sgd:
            return {}
        return dict.fromkeys(moments_in(gone), 0) | dict.fromkeys(moments_in(new), 1)

    def note_step(self, program: Tensors) -> None:
        if program not in self._entered:
            self._entered.add(program)
            self._enter([name for name, slot in program.slots.items() if slot.is_written])

    def note_load(self) -> None:
        """The parameters that the checkpoint had never updated lose their state."""
        counts, state = self._weights.counts.read(), self._optimizer.users.state
        for name in self._keys:
            if not counts[name]:
                names = {state_name(name, key) for key in self._keys[name]}
                self._weights.release(names)
                self._names -= names
                state.pop(self._parameters[name], None)
        self._entered.clear()
        self._enter([state_name(x, key) for x in self._keys if counts[x] for key in self._keys[x]])

    def _has_the_same(self, parameters: Mapping[str, Tensor]) -> bool:
        return all(parameters[name] is self._parameters.get(name) for name in self._keys)

    def _enter(self, names: Collection[str]) -> None:
        """Adds the entries that the parameters of these moments lack."""
        for name in moments_in(names):
            parameter = self._parameters[name]
            for key in self._keys[name]:
                if (full_name := state_name(name, key)) not in self._names:
                    tensor = _like(parameter) if key != COUNT else self._new_count(parameter)
                    self._weights.bind_absent(full_name, tensor)
                    self._optimizer.users.state[parameter][key] = tensor
                    self._names.add(full_name)
        self._remember()

    def _new_count(self, parameter: Tensor) -> Tensor:
        """PyTorch's fused and capturable updates want the count on the parameter's device."""
        defaults = self._optimizer.users.defaults
        is_beside = defaults.get("fused") or defaults.get("capturable")
        return torch.zeros((), dtype=torch.float32, device=parameter.device if is_beside else "cpu")

    def _remember(self) -> None:
        self._state = state = self._optimizer.users.state
        self._snapshot = Snapshot([state, *state.values()])


def _like(parameter: Tensor) -> Tensor:
    return memory.placeholder(parameter.shape, parameter.dtype, parameter.device).detach()

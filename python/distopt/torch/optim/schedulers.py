"""Restores an optimizer's learning rates from its scheduler, after a checkpoint that lacks them.

A scheduler's `load_state_dict` leaves the optimizer alone, since PyTorch expects the optimizer's
own state to bring the rate back. A checkpoint of version 0.1.0 has no rate, and a checkpoint of
`dist-run` knows of no scheduler. Most schedulers compute each rate from the last, so the rate has
to be right before their next step. The rate is therefore set as soon as a scheduler has loaded its
state.
"""

import functools
import gc
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

from torch.optim.lr_scheduler import LRScheduler, _update_param_group_val

from distopt.runtime.errors import Error
from distopt.torch.optim.members import Group, Members, layers_of

Rates = tuple[float, ...]

_watches: weakref.WeakSet["SchedulerWatch"] = weakref.WeakSet()
_hooked: weakref.WeakSet[type] = weakref.WeakSet()


class SchedulerWatch:
    """Copies the rates of schedulers that have stepped, until the script sets a rate itself."""

    def __init__(self, optimizer: Members) -> None:
        self._optimizer = optimizer
        self._rates_left: list[tuple[object, float]] = []
        self._conflicting: list[str] = []
        # An optimizer has no reference to its schedulers.
        self._schedulers = weakref.WeakSet(
            x for x in gc.get_objects() if issubclass(type(x), LRScheduler) and self._owns(x)
        )
        _hook_loads(LRScheduler)
        _watches.add(self)
        self._follow()

    @property
    def is_waiting(self) -> bool:
        """Whether the optimizer's rates are still the rates that this watch last saw or set."""
        rates = (group["lr"] for group in self._groups())
        pairs = zip(rates, self._rates_left, strict=False)
        return all(rate is left and rate == value for rate, (left, value) in pairs)

    def check(self) -> None:
        if self._conflicting and self.is_waiting:
            raise Error(
                "the checkpoint has no learning rate for a schedule, and the schedulers "
                f"{' and '.join(self._conflicting)} differ in theirs; set each group's lr to the "
                "get_last_lr() of the one that stepped last"
            )

    def before_load(self, scheduler: LRScheduler) -> None:
        if self._owns(scheduler):
            self._schedulers.add(scheduler)
            # A scheduler that was built since the checkpoint's load has set its first rates.
            if not _has_advanced(scheduler) and _last_rates(scheduler) == _present_rates(scheduler):
                self._note_rates()

    def after_load(self, scheduler: LRScheduler) -> None:
        if self._owns(scheduler) and self.is_waiting:
            self._follow()

    def _follow(self) -> None:
        inner = {part for x in self._schedulers for part in _parts_of(x) if part is not x}
        leaders = [x for x in self._schedulers if x not in inner and _has_advanced(x)]
        rates = {(_optimizer_of(x), _last_rates(x)) for x in leaders}
        is_disputed = len(rates) > len(set(map(_optimizer_of, leaders)))
        self._conflicting = sorted(type(x).__name__ for x in leaders) if is_disputed else []
        for scheduler in [] if is_disputed else leaders:
            _set_momentum(scheduler)
            # A group that was added later has no rate in the scheduler's state.
            groups = scheduler.optimizer.param_groups
            for group, rate in zip(groups, _last_rates(scheduler), strict=False):
                _update_param_group_val(group, "lr", rate)
        self._note_rates()

    def _note_rates(self) -> None:
        """Makes each rate a new object, so that even the assignment of an equal rate is noticed."""
        groups = self._groups()
        for group in groups:
            _update_param_group_val(group, "lr", float(group["lr"]) + 0.0)
        self._rates_left = [(group["lr"], float(group["lr"])) for group in groups]

    def _groups(self) -> list[Group]:
        """An optimizer may choose its own rate, as Adafactor does."""
        return [group for group in self._optimizer.param_groups if group.get("lr") is not None]

    def _owns(self, scheduler: LRScheduler) -> bool:
        return _optimizer_of(scheduler) in self._optimizer.optimizers


def _optimizer_of(scheduler: LRScheduler) -> object:
    return layers_of(getattr(scheduler, "optimizer", None))[-1]


def _present_rates(scheduler: LRScheduler) -> Rates:
    return tuple(float(group["lr"]) for group in scheduler.optimizer.param_groups)


def _hook_loads(kind: type[LRScheduler]) -> None:
    """Makes `load_state_dict` of a class and of its subclasses notify the watches."""
    for subclass in kind.__subclasses__():
        _hook_loads(subclass)
    if kind in _hooked or (load := vars(kind).get("load_state_dict")) is None:
        return

    @functools.wraps(load)
    def load_state_dict(scheduler: LRScheduler, *args: Any, **kwargs: Any) -> Any:
        for watch in _watches:
            watch.before_load(scheduler)
        result = load(scheduler, *args, **kwargs)
        for watch in _watches:
            watch.after_load(scheduler)
        return result

    kind.load_state_dict = load_state_dict  # type: ignore[assignment]
    _hooked.add(kind)


def _parts_of(scheduler: LRScheduler) -> Iterator[LRScheduler]:
    """Yields the scheduler, and the schedulers that it chains or runs in sequence."""
    yield scheduler
    for part in getattr(scheduler, "_schedulers", ()):
        yield from _parts_of(part)


def _has_advanced(scheduler: LRScheduler) -> bool:
    return any(getattr(part, "last_epoch", 0) > 0 for part in _parts_of(scheduler))


def _last_rates(scheduler: LRScheduler) -> Rates:
    return tuple(map(float, getattr(scheduler, "_last_lr", ())))


def _set_momentum(scheduler: LRScheduler) -> None:
    """A scheduler that cycles the momentum sets it whenever it computes its rates."""
    for part in _parts_of(scheduler):
        if getattr(part, "cycle_momentum", False) and _has_advanced(part):
            with warnings.catch_warnings(action="ignore"):
                part.get_lr()

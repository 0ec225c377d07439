"""A model's compiled programs, which all work on one set of weights.

One program, the *home*, holds the weights and the optimizer's state, and the others run on its
buffers. All share one client, so a new program starts no thread and connects no rank again.

When a program needs a tensor that the home lacks, as after a layer is added or unfrozen, the run
moves to a new home. That one keeps the moments of frozen layers too, as PyTorch's optimizer does,
so a script that alternates between two halves of a model moves only once.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch

from distopt.runtime.client import Bundle, Launch
from distopt.runtime.errors import Error
from distopt.runtime.plan import Plan
from distopt.runtime.report import Report
from distopt.runtime.session import Role, Session
from distopt.torch.optim.optimizer import Optimizer
from distopt.torch.ranks.processes import Processes
from distopt.torch.ranks.tensors import Tensors
from distopt.torch.state.counts import MISSED_STEPS
from distopt.torch.state.moments import Moments, moments_in
from distopt.torch.state.weights import COUNT, Weights, state_name
from distopt.torch.trainer import seeds, step
from distopt.torch.trainer.accumulation import Accumulation
from distopt.torch.trainer.batches import BatchShapes
from distopt.torch.trainer.static_dims import COMPILATIONS_BEFORE_WARNING, warn_of_compilations
from distopt.torch.trainer.variants import Variant

# Loading a program for a shape takes a moment, and a loaded one holds its inputs and its GEMMs.
_MOST_LOADED = 64
_KEPT = ("parameter", "frozen", "state")
_NO_ACCUMULATION = Accumulation()


# A variant's digest, and what else tells its programs apart.
_Key = tuple[str, Accumulation, BatchShapes]


@dataclass
class _Holdings:
    """What a program holds, or needs its home to hold."""

    weights: list[tuple[str, tuple[int, ...], torch.dtype]]
    # By the name of each parameter that is updated, the keys of its moments.
    moments: dict[str, tuple[str, ...]]
    has_seed: bool
    # The parameters that have an accumulator.
    accumulators: frozenset[str] = frozenset()

    def covers(self, other: "_Holdings") -> bool:
        return (
            self.weights == other.weights
            and self.has_seed >= other.has_seed
            and self.accumulators >= other.accumulators
            and all(
                name in self.moments and set(keys) <= set(self.moments[name])
                for name, keys in other.moments.items()
            )
        )


class Programs:
    """All processes call these methods together."""

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: Optimizer | None,
        plan: Plan,
        launch: Launch,
        processes: Processes,
        weights: Weights,
        moments: Moments | None,
    ) -> None:
        self.seed: int | None = plan.get("seed")
        # The home's plan, with all that the compiler has chosen.
        self.filled_plan: dict[str, Any] = {}
        self._model, self._optimizer, self._plan, self._launch = model, optimizer, plan, launch
        self._processes, self._weights, self._moments = processes, weights, moments
        self._holdings: _Holdings | None = None
        # By digest, the compilations. There are several where one does not take all shapes.
        self._bundles: dict[str, dict[Accumulation, list[Bundle]]] = {}
        # The programs that are loaded, from the least recently used on.
        self._compiled: dict[_Key, Tensors] = {}
        self._written_alone = WeakKeyDictionary[Tensors, list[str]]()
        self._settings: dict[tuple[Tensors, str], object] = {}

    @property
    def home(self) -> Tensors:
        assert self._processes.home
        return self._processes.home

    def accumulation_for(
        self, variant: Variant, pending: Collection[str], *, adds: bool
    ) -> Accumulation:
        """`pending` names the parameters that have an accumulated gradient.

        A step also applies the accumulators that hold zeros, so that one program serves all steps.
        """
        forward = variant.forward
        if adds and not (self._optimizer and forward.updated):
            raise Error("there is nothing to accumulate, since no parameter is trained")
        if adds:
            return Accumulation(tuple(forward.updated), adds=True)
        if variant.evaluates or not (
            self._optimizer and self._holdings and self._holdings.accumulators
        ):
            return _NO_ACCUMULATION
        held = set(map(id, self._optimizer.parameters))
        for name in set(pending) - forward.trained:
            if id(variant.state[name]) in held:
                raise Error(
                    f'"{name}" has been frozen since it accumulated a gradient; freeze it after '
                    "the step, or set its grad to None"
                )
        applied = self._holdings.accumulators.intersection(forward.updated).union(pending)
        return Accumulation(
            tuple(x for x in variant.state if x in applied and x in forward.trained)
        )

    def get(self, variant: Variant, shapes: BatchShapes, accumulation: Accumulation) -> Tensors:
        key = (variant.digest, accumulation, shapes)
        if key not in self._compiled:
            self.make_room(variant, accumulation.names, shapes, accumulation)
        if key not in self._compiled:
            bundle, job = self._bundle_for(variant, shapes, accumulation), self._processes.job
            role: Role = "evaluates" if variant.evaluates or accumulation.adds else "trains"
            session = Session(bundle, self._launch, job, self.home.session, role)
            self._compiled[key] = Tensors(session)
            self._unload(self._others()[:-_MOST_LOADED])
        self._compiled[key] = self._compiled.pop(key)
        return self._compiled[key]

    def make_room(
        self,
        variant: Variant,
        also_held: Collection[str] = (),
        shapes: BatchShapes | None = None,
        accumulation: Accumulation = _NO_ACCUMULATION,
    ) -> None:
        """Sees that the home has all tensors of the variant, and the moments of `also_held`."""
        forward, optimizer = variant.forward, self._optimizer
        possible = optimizer.moments(forward.names) if optimizer else {}
        updated = [] if variant.evaluates else [x for x in forward.updated if x in possible]
        needs = _Holdings(
            [(name, tuple(x.shape), x.dtype) for name, x in variant.state.items()],
            {name: possible[name] for name in (*updated, *also_held) if name in possible},
            seeds.is_random(forward.function) and not variant.evaluates,
            frozenset(accumulation.names),
        )
        # Only a new home can draw a tensor that has come from the meta device.
        drawn = any(x.distribution and x.tensor.is_meta for x in forward.function.arguments)
        if self._holdings and self._holdings.covers(needs) and not drawn:
            return
        earlier = self._holdings.moments if self._holdings else {}
        for name, keys in possible.items():
            assert optimizer
            if name in earlier or optimizer.users.has_state(variant.state[name]):
                needs.moments[name] = keys
        if self._holdings:
            needs.accumulators |= self._holdings.accumulators & needs.moments.keys()
        # A model that has nothing left to train, as after merging its adapter, can still be saved.
        is_done = bool(optimizer and self._holdings and not updated)
        is_runnable = not (variant.evaluates or is_done) and len(needs.moments) == len(updated)
        self._move(variant, shapes or variant.example, needs, is_runnable=is_runnable)

    def holds(self, state: Mapping[str, torch.Tensor], moments: Collection[str]) -> bool:
        """Returns whether the home has just these weights, and every moment that it can have."""
        assert self._holdings
        weights = [(name, tuple(tensor.shape), tensor.dtype) for name, tensor in state.items()]
        names = {id(state[name]): name for name in moments if name in state}
        possible = self._optimizer.moments(names) if self._optimizer else {}
        return self._holdings.covers(_Holdings(weights, possible, False))

    def write_setting(self, program: Tensors, name: str, value: Any, version: object) -> None:
        """`version` tells whether the program has this value already."""
        key = (self.home if name in self.home else program, name)
        if name in program and self._settings.get(key, self) != version:
            program[name] = value
            self._settings[key] = version

    def refresh_copies(self, program: Tensors) -> None:
        """After its step, renews the home's copies of the weights that it has written alone."""
        if program not in self._written_alone:
            written = program.written()
            copies = self.home.slots.items()
            self._written_alone[program] = sorted(
                {
                    str(x.copy_of)
                    for name, x in copies
                    if x.copy_of in written and name not in written
                }
            )
        for name in self._written_alone[program]:
            self.home[name] = self.home[name]

    def forget_settings(self) -> None:
        self._settings.clear()

    def digests(self) -> set[str]:
        return {digest for digest, *_ in self._others()}

    def drop(self, digests: Collection[str]) -> None:
        self._unload(sorted(key for key in self._others() if key[0] in digests))
        for digest in digests:
            self._bundles.pop(digest, None)

    def close(self, *, keeps_home: bool = False) -> None:
        home = self._processes.home
        for program in reversed(self._compiled.values()):
            if program is not home:
                program.session.close()
        self._compiled.clear()
        self._bundles.clear()
        if home and not keeps_home:
            home.session.close()

    def _others(self) -> list[_Key]:
        return [key for key, each in self._compiled.items() if each is not self._processes.home]

    def _unload(self, keys: Iterable[_Key]) -> None:
        for key in keys:
            self._compiled.pop(key).session.close()
            self.forget_settings()

    def _bundle_for(
        self, variant: Variant, shapes: BatchShapes, accumulation: Accumulation
    ) -> Bundle:
        """Binds the first compilation that takes the shapes, and else compiles for them."""
        bundles = self._bundles.setdefault(variant.digest, {}).setdefault(accumulation, [])
        for bundle in bundles:
            try:
                return bundle.bind(shapes)
            except Error as misfit:
                cause = str(misfit)
        if len(bundles) + 1 == COMPILATIONS_BEFORE_WARNING:
            warn_of_compilations(cause)
        optimizer = None if variant.evaluates else self._optimizer
        plan = self._plan_for(shapes, self.filled_plan, trains=not variant.evaluates)
        bundles.append(self._compile(variant, shapes, optimizer, plan, accumulation))
        return bundles[-1].bind(shapes)

    def _compile(
        self,
        variant: Variant,
        shapes: BatchShapes,
        optimizer: Optimizer | None,
        plan: Plan,
        accumulation: Accumulation,
        held: Collection[str] | None = None,
    ) -> Bundle:
        forward, example = variant.forward, variant.symbols_for(shapes)
        with accumulation.marking(forward.function, set(forward.updated)):
            sources = step.sources_of(self._model, forward, optimizer, plan, held, example)
        return Bundle.compile(sources, self._launch, self._processes.job)

    def _move(
        self, variant: Variant, shapes: BatchShapes, needs: _Holdings, *, is_runnable: bool
    ) -> None:
        function = variant.forward.function
        if self.seed is None and seeds.needs_seed(function):
            self.seed = seeds.draw(self._processes)
        # The choices that the compiler has made may not fit another set of modules, and the plan
        # of a home that trains nothing lacks the entries for training.
        has = self._holdings
        is_alike = has and has.weights == needs.weights and (has.moments or not self._optimizer)
        trains = is_runnable or bool(needs.moments)
        plan = self._plan_for(shapes, self.filled_plan if is_alike else None, trains=trains)
        optimizer = self._optimizer if trains else None
        held = None if is_runnable else needs.moments
        accumulation = Accumulation(tuple(x for x in variant.state if x in needs.accumulators))
        bundle = self._compile(variant, shapes, optimizer, plan, accumulation, held)
        job, old = self._processes.job, self._processes.home
        if old:
            home = Tensors(Session(bundle.bind(shapes), self._launch, job, old.session, "replaces"))
        else:
            home = Tensors(Session(bundle.bind(shapes), self._launch, job))
        if self._moments:
            self._moments.move_to(home)
        counts = self._hand_over(home, variant) if old else {}
        self._processes.adopt(home)
        self.filled_plan = Report(home.session.create_report())["plan"]
        needs.has_seed = seeds.is_random(function)
        self._holdings = needs
        self._compiled = {(variant.digest, accumulation, shapes): home} if is_runnable else {}
        self._bundles = {variant.digest: {accumulation: [bundle]}} if is_runnable else {}
        self.forget_settings()
        self._weights.counts.forget()
        self._weights.counts.write(counts)

    def _hand_over(self, new: Tensors, variant: Variant) -> dict[str, int]:
        """Copies the run to the new home, one tensor at a time, and ends the old programs.

        Returns the counts of updates that the new home's parameters have.
        """
        old = self.home
        common = [
            name
            for name, slot in new.slots.items()
            if slot.role in _KEPT and name in old and old.slots[name].shape == slot.shape
            if old.slots[name].dtype == slot.dtype and name != MISSED_STEPS
            if not (
                (tensor := variant.state.get(slot.copy_of or name)) is not None and tensor.is_meta
            )
        ]
        # A tensor's master weight comes after it, and a rounded copy follows from it.
        copied = [name for name in common if new.slots[name].copy_of is None]
        copied += [
            name
            for name in common
            if name == state_name(new.slots[name].copy_of or "", "master_weight")
        ]
        kept = moments_in(copied)
        self._weights.release(old.slots.keys() - copied)
        self._weights.release(
            state_name(name, COUNT) for name in moments_in(old.slots).keys() - kept
        )
        counts = self._weights.counts.read()
        self._processes.agree("moving to a program for the changed model")
        for name in copied:
            new[name] = old[name]
        new.session.set_progress(old.session.progress())
        self.close()
        return {name: counts[name] if name in kept else 0 for name in moments_in(new.slots)}

    def _plan_for(
        self, shapes: BatchShapes, filled: Mapping[str, Any] | None, *, trains: bool
    ) -> Plan:
        plan = self._plan
        if not trains and self._optimizer:
            plan = plan.without_training()
        if self._processes.home:
            # An input that the home does not know may have rows too.
            shared = self.home.slots.keys() - self.home.inputs_with_rows()
            rows = next((shape[0] for name, shape in shapes if shape and name not in shared), 1)
            plan = plan.resized(filled, rows, evaluates=not trains)
        return plan if self.seed is None else plan.changed(seed=self.seed)

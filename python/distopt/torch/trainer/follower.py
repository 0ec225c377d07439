"""Brings the ranks up to date with the user's model before a call, and the model after the call.

A step has three parts. `choose` finds a trace that is valid for the model as it is now. `ready`
gets the trace's program, and sends the tensors and settings that the script has changed. After the
ranks have run, `write_back` marks the user's tensors as outdated and repeats the forward pass's
side effects.
"""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch

from distopt.runtime.client import Launch
from distopt.runtime.errors import Error
from distopt.runtime.native import load_library
from distopt.runtime.plan import Plan
from distopt.torch.frontend import Caller, arguments
from distopt.torch.host.nodes import Bindings
from distopt.torch.optim.members import OneOrMany
from distopt.torch.optim.optimizer import Optimizer
from distopt.torch.optim.other_optimizers import OtherOptimizers
from distopt.torch.ranks.jobs import current_job
from distopt.torch.ranks.processes import Processes
from distopt.torch.ranks.tensors import Tensors, checksum_of
from distopt.torch.state.accumulators import Accumulators
from distopt.torch.state.gradients import GradientCheck
from distopt.torch.state.mirrors import Mirror
from distopt.torch.state.moments import Moments
from distopt.torch.state.weights import Weights
from distopt.torch.trainer.accumulation import Accumulation
from distopt.torch.trainer.batches import Inputs, shapes_of
from distopt.torch.trainer.programs import Programs
from distopt.torch.trainer.tasks import Example
from distopt.torch.trainer.variants import Variant, Variants

_CLOSING = "closing the trainer"


@dataclass
class Choice:
    """A trace that is valid for a call."""

    example: Example
    variant: Variant
    bindings: Bindings
    accumulation: Accumulation

    def describe(self) -> str:
        """Returns a text that is equal in processes which need the same program."""
        needs = self.variant.digest, shapes_of(self.example.batch.tensors), self.accumulation
        return hashlib.sha256(repr(needs).encode()).hexdigest()


@dataclass
class Run(Choice):
    """A program that is ready for its batch."""

    program: Tensors


class Follower:
    """All processes call these methods together. `call` names the user's call in messages."""

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: OneOrMany | None,
        plan: Plan,
        launch: Launch,
        dynamic_shapes: bool,
    ) -> None:
        self.model = model
        self.optimizer = None if optimizer is None else Optimizer(optimizer, model, plan)
        self.processes = Processes(current_job(launch.backend))
        self.weights = Weights(self.processes)
        self.moments = Moments(self.optimizer, self.weights) if self.optimizer else None
        self.accumulators, self.caller = Accumulators(self.weights), Caller(model)
        self.variants = Variants(
            model, self.caller, self.optimizer, self.weights.mirrors, dynamic_shapes
        )
        self.programs = Programs(
            model, self.optimizer, plan, launch, self.processes, self.weights, self.moments
        )
        # The model's parameters and persistent buffers, as they were last seen.
        self.state: dict[str, torch.Tensor] = {}
        self._gradients = GradientCheck()
        self._others = None if optimizer is None else OtherOptimizers(optimizer)
        self._overlaps: set[frozenset[Mirror]] = set()

    def choose(self, example: Example) -> Choice:
        """Finds or makes the trace for the model as it is now. It does not communicate."""
        self._detect_changes()
        if self.optimizer and not example.task.evaluates:
            self.optimizer.check_step()
            if self._gradients:
                self._gradients.check(
                    set(map(id, self.optimizer.parameters)), self.accumulators.pending
                )
        variant, bindings = self.variants.get(example)
        self.accumulators.follow(variant.state_with(bindings))
        accumulation = self.programs.accumulation_for(
            variant, self.accumulators.pending, adds=example.task.accumulates
        )
        return Choice(example, variant, bindings, accumulation)

    def ready(self, call: str, choice: Choice) -> Run:
        variant, bindings = choice.variant, choice.bindings
        shapes = shapes_of(choice.example.batch.tensors)
        program = self.programs.get(variant, shapes, choice.accumulation)
        interface, settings = variant.forward.interface, dict[str, tuple[Any, Any]]()

        def gather_settings() -> dict[str, Any]:
            numbers = {name: x.formula(bindings) for name, x in interface.numbers.items()}
            if self.moments and choice.example.task.updates:
                self.moments.require_fit()
            if self.optimizer and not variant.evaluates:
                numbers |= self.optimizer.settings()
            settings.update({name: (x, repr(float(x))) for name, x in numbers.items()})
            for name, node in interface.settings.items():
                tensor = bindings.get(node, node.value)
                settings[name] = (tensor, checksum_of(tensor))
            return {name: version for name, (_, version) in settings.items()}

        _require_equal(self._send(call, variant.state_with(bindings), gather_settings))
        for name, (value, version) in settings.items():
            self.programs.write_setting(program, name, value, version)
        return Run(**vars(choice), program=program)

    def require_values(self) -> None:
        self.variants.meta.require_values(self.state.values())

    def write_back(self, call: str, run: Run, batch: Inputs) -> Any:
        """Gives the model and the optimizer what a call has changed. Returns the kept outputs."""
        forward, program, task = run.variant.forward, run.program, run.example.task
        if task.accumulates:
            self.accumulators.note_added(run.accumulation.names, self.state)
        else:
            self.accumulators.note_applied(run.accumulation.names)
        if forward.reassigned:
            # When the forward pass reassigns a buffer, the old tensor keeps its old values.
            self.weights.release(forward.reassigned)
            self.state = dict(self.state)
        self.weights.note_step(program)
        if self.moments and self.optimizer and self._others and task.updates:
            self._others.note_step(forward.untrained)
            self.moments.note_step(program)
            self.optimizer.note_step()
        # A process may have had to fetch a tensor that the others did not.
        self.processes.agree(call)
        self.programs.refresh_copies(program)
        for name, node in forward.interface.writes.items():
            run.bindings.get(node, node.value).detach().copy_(program[name])
        assigned = [
            (program[x] if isinstance(x, str) else x.clone()).to(traced.device)
            for x, (_, traced) in zip(
                forward.interface.assigned, forward.effects.tensors, strict=True
            )
        ]
        value_of = forward.evaluator_for([x.shape for x in run.example.batch.tensors.values()])
        for index, view in forward.views.items():
            assigned[index] = view.take(assigned[index], batch, run.bindings, assigned, value_of)
        forward.effects.apply(run.bindings, assigned)
        return self.caller.take_outputs()

    def synchronize(self, call: str, example: Example, also_held: Collection[str] = ()) -> None:
        """Sends the model's present tensors to the home program.

        Only a new tensor needs a trace.
        """
        state: dict[str, torch.Tensor] = {}

        def needs_room() -> bool:
            self._detect_changes()
            state.update({x.name: x.tensor for x in arguments.of_model(self.model, None)})
            is_drawn = any(map(self.variants.meta.is_new, state.values()))
            return is_drawn or not self.programs.holds(state, also_held)

        if any(self.processes.agree(call, needs_room)):
            found: list[Variant] = []
            self.processes.agree(call, lambda: found.append(self.variants.get(example)[0]))
            self.programs.make_room(found[0], also_held)
        self._send(call, state, dict)

    def close(self, *, keeps_state: bool) -> None:
        """Closes the programs.

        State that the host cannot take stays on the ranks while the model lives.
        """
        reason = "the trainer was closed with keep_state=False"
        self.variants.clear()
        self._others = None
        try:
            stays = not self.processes.wait(_CLOSING) or (keeps_state and not self._hand_over())
        except Error as failure:
            # Another process has ended, or this process's own ranks have failed.
            stays = self.processes.job.size > 1
            reason = f"they have stopped; load a checkpoint\nnote: {failure}"
        self.programs.close(keeps_home=stays)
        if not stays:
            self.weights.abandon(reason)
            self.processes.close()

    def _hand_over(self) -> bool:
        """Copies the state to the host if there is room, and returns whether there was."""
        if has_room := all(self.processes.agree("handing the state over", self._has_room)):
            self.weights.release_all()
            self.processes.wait(_CLOSING)
        return has_room

    def _has_room(self) -> bool:
        needed = self.weights.bytes_away() * self.processes.job.local_size
        return bool(needed <= load_library().distoptAvailableHostBytes() / 2)

    def _detect_changes(self) -> None:
        """Notes what the script has done to the tensors since the last call."""
        mirrors = self.weights.mirrors
        if self.optimizer:
            self.optimizer.follow()
        self.accumulators.follow()
        overlaps = set(map(frozenset, mirrors.overlapping()))
        # A new trace refuses tensors that share memory, unless neither changes.
        if mirrors.retyped() or not overlaps <= self._overlaps:
            self.variants.clear()
        self._overlaps = overlaps
        used = set(mirrors.open)
        mirrors.guard()
        self._gradients.note(used, mirrors.changed)

    def _send(
        self, call: str, state: dict[str, torch.Tensor], more: Callable[[], dict[str, Any]]
    ) -> list[dict[str, Any]]:
        """Writes the tensors that have changed. Returns what `more` gives in each process."""

        def bind() -> list[Any]:
            if state is not self.state:
                self.weights.rebind(self.state, state, self.variants.meta.initial_values)
                self.state = state
            counts = self.moments.follow(state) if self.moments else {}
            self._gradients.note(new := self.weights.mirrors.guard_new(), new)
            return [self.weights.changes(), counts, more()]

        changes, counts, others = zip(*self.processes.agree(call, bind), strict=True)
        self.weights.send(list(changes))
        self.weights.counts.write(counts[0])
        return list(others)


def _require_equal(settings: list[dict[str, Any]]) -> None:
    for process, own in enumerate(settings):
        for name in own if own != settings[0] else ():
            if own[name] != settings[0].get(name):
                raise Error(
                    f'"{name}" differs between ranks 0 and {process}; '
                    "all processes must change the model and the optimizer alike"
                )

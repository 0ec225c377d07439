"""Runs one call of a trainer: finds its program, feeds it the batch, and reads its results."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from distopt.runtime.errors import Error
from distopt.runtime.session import Session
from distopt.runtime.topology import Topology
from distopt.torch.capture import switches
from distopt.torch.frontend import Batch, Objective
from distopt.torch.ir.values import LOSS
from distopt.torch.ranks.scalars import GRADIENT_NORM, LOSS_SCALE, SEED, SKIPPED_STEPS
from distopt.torch.ranks.tensors import Tensors
from distopt.torch.trainer import seeds
from distopt.torch.trainer.batches import Batches, require_no_history, require_one_batch
from distopt.torch.trainer.follower import Follower, Run
from distopt.torch.trainer.tasks import Example, Outputs, Task

_HOW_TO_KEEP = "; name it in parallelize(outputs=[...])"


class Runner:
    """All processes call these methods together, except `rows`."""

    def __init__(self, follower: Follower, task: Task, batch: Batch, has_own_seed: bool) -> None:
        self._follower, self._has_own_seed = follower, has_own_seed
        # How many calls of each kind have drawn random numbers since the last step.
        self._evaluations = self._accumulations = 0
        # The rows of the batches whose gradients wait for a step.
        self._accumulated_rows = 0
        # The objectives whose unnamed scalars cannot be computed under the plan, with the causes.
        self._without_scalars: dict[Objective, str] = {}
        self._topology: tuple[object, Topology] | None = None
        self._batches = Batches(
            batch.tensors, self.rows, lambda: {x.dtype for x in follower.model.parameters()}
        )
        self.scalars: dict[str, float] = {}
        run = self._ready(task, lambda: self._batches.example_like(batch))
        # These describe the last step: its global batch and its program.
        self.example, self.latest = run.example, run.program
        self._batches.with_rows = run.program.inputs_with_rows()
        self._counted = min(self._batches.with_rows, default=None)
        self._prefetch_scalars()

    @property
    def session(self) -> Session:
        return self._follower.programs.home.session

    def run(self, task: Task, batch: Batch) -> Any:
        """Returns the outputs with the loss, or else the objective's whole result."""
        run = self._feed(task, batch)
        if task.updates:
            kept = self._step(run, batch)
        else:
            with self._fresh_random_numbers(task, run.program):
                run.program.session.step()
            self._accumulated_rows += self._rows_of(run) if task.accumulates else 0
            kept = self._follower.write_back(task.name, run, batch.tensors)
        self._write_batch_back(run, batch.tensors)
        if not task.objective.has_loss:
            return kept
        cause = self._without_scalars.get(task.objective)
        advice = f"\nnote: the model's scalars are left out, since {cause}" if cause else ""
        return Outputs({LOSS: run.program[LOSS]} | kept, _HOW_TO_KEEP + advice)

    def prepare(self, task: Task, batch: Batch) -> None:
        run = self._ready(task, lambda: self._batches.example_like(batch))
        self.example = self.example if task.evaluates else run.example
        self._batches.announce(run.example.batch.tensors, run.program.inputs_with_rows())

    def last_program(self, call: str) -> Tensors:
        """Returns the program for the last step's batch, and for the model as it is now."""
        task = replace(self.example.task, name=call)
        return self._ready(task, lambda: self.example.batch).program

    def rows(self, batch_size: int) -> range:
        job = self._follower.processes.job
        if job.size == 1:
            return range(batch_size)
        plan = self._follower.programs.filled_plan
        if self._topology is None or self._topology[0] is not plan:
            self._topology = plan, Topology(plan)
        return self._topology[1].rows(job.process, batch_size)

    def note_load(self, *, resumes: bool) -> None:
        if resumes:
            self._follower.accumulators.drop()
            self._evaluations = self._accumulations = self._accumulated_rows = 0
        self._prefetch_scalars()

    def _step(self, run: Run, batch: Batch) -> Any:
        self.example, self.latest, done = run.example, run.program, self.session.steps()
        try:
            run.program.session.step()
        finally:
            # A second Ctrl-C may come when the ranks have already finished.
            if self.session.steps() > done:
                self._count_rows(run)
                self._evaluations = self._accumulations = self._accumulated_rows = 0
                kept = self._follower.write_back("ending a step", run, batch.tensors)
                self._prefetch_scalars(GRADIENT_NORM)
        return kept

    def _feed(self, task: Task, batch: Batch) -> Run:
        batches, processes = self._batches, self._follower.processes
        is_equal = True
        if batches.is_first and processes.job.size > 1:
            checksums = processes.agree(task.name, lambda: batches.checksums(batch.tensors))
            is_equal = all(each == checksums[0] for each in checksums)

        def global_batch() -> Batch:
            example = batches.global_example(batch, is_equal)
            if self._follower.optimizer and not task.evaluates:
                require_no_history(batch.tensors)
                switches.check_backward_pass()
            return example

        run = self._ready(task, global_batch, batch.tensors)
        self._follower.require_values()
        for name, tensor in run.example.batch.tensors.items():
            if batch.tensors[name].shape == tensor.shape:
                run.program[name] = batch.tensors[name]
            else:
                run.program.write_rows(name, self.rows(len(tensor)), batch.tensors[name])
        return run

    def _ready(
        self,
        task: Task,
        global_batch: Callable[[], Batch],
        given: Mapping[str, torch.Tensor] | None = None,
    ) -> Run:
        """Returns the task's program. A scalar that nobody has asked for never causes a refusal."""
        plain = replace(task, objective=replace(task.objective, keeps_scalars=False))
        if task.objective in self._without_scalars:
            return self._agree_on_program(plain, global_batch, given)
        try:
            return self._agree_on_program(task, global_batch, given)
        except Error as refusal:
            if not (task.objective.keeps_scalars and self._follower.caller.has_kept_scalars):
                raise
            cause = str(refusal)
        run = self._agree_on_program(plain, global_batch, given)
        self._without_scalars[task.objective] = cause
        return run

    def _agree_on_program(
        self,
        task: Task,
        global_batch: Callable[[], Batch],
        given: Mapping[str, torch.Tensor] | None,
    ) -> Run:
        """A refusal in any process is raised in all."""
        follower, chosen = self._follower, []

        def choose() -> list[Any]:
            chosen.append(choice := follower.choose(Example(task, global_batch())))
            tensors, is_compared = choice.example.batch.tensors, follower.processes.job.size > 1
            parts = self._batches.parts(given, tensors) if given and is_compared else []
            unused = follower.programs.digests() - follower.variants.digests()
            return [choice.describe() if is_compared else "", parts, sorted(unused)]

        choices, parts, unused = zip(*follower.processes.agree(task.name, choose), strict=True)
        require_one_batch(parts)
        if len(set(choices)) > 1:
            other = next(rank for rank, choice in enumerate(choices) if choice != choices[0])
            raise Error(
                f"ranks 0 and {other} have different models, optimizers or shapes of batch; "
                "all processes must build and change them alike"
            )
        follower.programs.drop(set(unused[0]).intersection(*unused))
        return follower.ready(task.name, chosen[0])

    def _rows_of(self, run: Run) -> int:
        """A program for one row may take a side input for the batch, so the first one decides."""
        tensors = run.example.batch.tensors
        counted = self._counted if self._counted in tensors else None
        counted = counted or min(run.program.inputs_with_rows(), default=None)
        return len(tensors[counted]) if counted else 1

    def _count_rows(self, run: Run) -> None:
        """Adds the rows that the step's own program has not counted."""
        own = min(run.program.inputs_with_rows(), default=None)
        more = self._rows_of(run) - len(run.example.batch.tensors[own]) if own else 0
        if more := more + self._accumulated_rows:
            progress = self.session.progress()
            self.session.set_progress(progress | {"rows": progress["rows"] + more})

    def _fresh_random_numbers(
        self, task: Task, program: Tensors
    ) -> contextlib.AbstractContextManager[None]:
        if SEED not in program:
            return contextlib.nullcontext()
        if task.accumulates:
            self._accumulations += 1
            return seeds.fresh_numbers(program, self._follower.processes, -self._accumulations)
        self._evaluations += 1
        offset = self._evaluations if self._has_own_seed else None
        return seeds.fresh_numbers(program, self._follower.processes, offset)

    def _write_batch_back(self, run: Run, batch: Mapping[str, torch.Tensor]) -> None:
        """Repeats the forward pass's in-place writes to the batch."""
        for result, name in run.variant.forward.interface.batch_writes.items():
            written, given = run.program[result], batch[name].detach()
            given.copy_(
                written if written.shape == given.shape else written[self.rows(len(written))]
            )

    def _prefetch_scalars(self, *of_step: str) -> None:
        """Reads the scalar properties now.

        A read is collective, and one process alone may ask later.
        """
        home = self._follower.programs.home
        self.scalars = self.scalars | {
            name: float(program[name])
            for program, names in ((home, (LOSS_SCALE, SKIPPED_STEPS)), (self.latest, of_step))
            for name in names
            if name in program
        }

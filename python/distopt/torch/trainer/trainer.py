"""A model and its optimizer, compiled under a plan."""

import contextlib
import copy
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import torch

from distopt.runtime.client import Launch
from distopt.runtime.errors import Error, with_short_errors
from distopt.runtime.plan import Plan
from distopt.runtime.report import Report
from distopt.runtime.session import Session
from distopt.torch import frontend
from distopt.torch.frontend import Batch, Objective
from distopt.torch.frontend.objective import by_name
from distopt.torch.ir.values import LOSS
from distopt.torch.optim.members import OneOrMany
from distopt.torch.ranks.locking import exclusively
from distopt.torch.ranks.scalars import GRADIENT_NORM, LOSS_SCALE, SKIPPED_STEPS
from distopt.torch.trainer import background, checkpoints, counters, pretrained
from distopt.torch.trainer.follower import Follower
from distopt.torch.trainer.runner import Runner
from distopt.torch.trainer.tasks import Outputs, Task


class Trainer:
    """Trains a model on the plan's ranks. `parallelize` returns a trainer.

    The model and the optimizer show the trained state whenever they are read, and a change to them
    reaches the next call. Calls from several threads run one at a time.

    Where each rank is a process, all processes call the same methods in the same order. A single
    process may read the properties, `state_dict`, the model and the optimizer on its own.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: OneOrMany | None,
        first: Task,
        example_batch: Mapping[str, Any],
        plan: Plan,
        launch: Launch,
        dynamic_shapes: bool = True,
    ) -> None:
        """It starts with the program for the `first` task, whose objective `step` then uses."""
        frontend.check_model(model)
        example = Batch.of(example_batch, model)
        self._process_id, self._is_closed = os.getpid(), False
        self._objective, self._outputs = first.objective, Outputs({})
        with self._locked():
            self._follower = Follower(model, optimizer, plan, launch, dynamic_shapes)
            self._runner = Runner(self._follower, first, example, plan.get("seed") is not None)

    @with_short_errors
    def step(self, /, **batch: Any) -> float:
        """Trains on one batch, and returns its loss before the update.

        A batch may have any shape. A process may pass only its own `rows` of a tensor, if the
        global shape is the example's or was announced by `prepare`.
        """
        return self._loss_of(Task("running a step", self._objective), batch)

    @with_short_errors
    def accumulate(self, /, **batch: Any) -> float:
        """Adds the batch's gradients as `backward()` does, and returns its loss.

        The next step adds its own gradients, and updates by the sum.
        """
        return self._loss_of(Task("accumulating", self._objective, accumulates=True), batch)

    @with_short_errors
    def evaluate(self, /, **batch: Any) -> float:
        """Returns the loss with the present weights, under `model.eval()` and `no_grad()`."""
        return self._loss_of(Task("evaluating", self._objective, evaluates=True), batch)

    @with_short_errors
    def predict(self, /, **batch: Any) -> Any:
        """Returns what the model does under `model.eval()` and `no_grad()`. It needs no labels.

        An object's fields can be read as entries too.
        """
        result = self.run(Task("predicting", Objective(has_loss=False), evaluates=True), batch)
        named = by_name(result)
        is_plain = isinstance(result, Mapping) or type(result) in (tuple, list) or not named
        self._outputs = Outputs(named)
        return result if is_plain else self._outputs

    def run(self, task: Task, batch: Mapping[str, Any]) -> Any:
        """Runs any objective. This is for distopt's own integrations."""
        with self._locked():
            return self._runner.run(task, Batch.of(batch, self._follower.model))

    @property
    def outputs(self) -> Outputs:
        """The last call's loss, its other scalars, and the outputs that `parallelize` has named."""
        return self._outputs

    @with_short_errors
    def prepare(self, example_batch: Mapping[str, Any], *, evaluation: bool = False) -> None:
        """Makes a program ready for global batches of these shapes.

        Later calls may pass `rows` of such a batch.
        """
        task = Task("preparing a program", self._objective, evaluates=evaluation)
        with self._locked():
            self._runner.prepare(task, Batch.of(example_batch, self._follower.model))

    @with_short_errors
    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        extra: Any = None,
        wait: bool = True,
    ) -> None:
        """Saves a checkpoint. Even after a crash, the folder holds the new checkpoint or the old.

        Without `overwrite`, it refuses to replace another run's checkpoint, or finite weights by
        weights that are not finite. `extra`, such as a scheduler's state, is saved as by
        `torch.save`. With `wait=False`, the present state is written while training goes on.
        """
        with self._locked():
            checkpoints.save(self._follower, self._runner.example, folder, overwrite, extra, wait)

    @with_short_errors
    def wait_for_save(self) -> None:
        """Returns when a save with `wait=False` is complete, and raises if it has failed."""
        with self._locked():
            background.wait_for_own(self._follower.processes)

    @with_short_errors
    def save_pretrained(self, folder: str | os.PathLike[str], **options: Any) -> None:
        """Writes what the model's own `save_pretrained` would, with its `options`.

        No process holds the whole model, and the first one writes the files.
        """
        with self._locked():
            pretrained.save(self._follower, self._runner.example, folder, options)

    @with_short_errors
    def load(self, folder: str | os.PathLike[str], *, weights_only: bool = False) -> Any:
        """Resumes from a checkpoint that any plan has saved, and returns its `extra`.

        The optimizer gets the saved settings too. If the load is refused, nothing has changed.
        With `weights_only`, the folder may also be one that a `save_pretrained` has written.
        """
        with self._locked():
            extra = checkpoints.load(self._follower, self._runner.example, folder, weights_only)
            self._runner.note_load(resumes=not weights_only)
            return extra

    @property
    def steps(self) -> int:
        """How many steps are done, including the steps before a loaded checkpoint."""
        with self._locked():
            return self._runner.session.steps()

    @property
    def rows_done(self) -> int:
        """How many rows all steps have consumed, which is the position in the data."""
        with self._locked():
            return int(self._runner.session.progress()["rows"])

    @property
    def rank(self) -> int:
        """The rank that this process runs; 0 if it runs them all."""
        return self._follower.processes.job.process

    def rows(self, batch_size: int) -> range:
        """Returns the rows of a global batch that this process reads."""
        return self._runner.rows(batch_size)

    @with_short_errors
    def state_dict(self) -> dict[str, Any]:
        """A copy of the model's own `state_dict`. Tied names share one tensor."""
        with self._locked():
            self._follower.require_values()
            state = self._follower.model.state_dict(keep_vars=True)
            tensors = (x for x in state.values() if isinstance(x, torch.Tensor))
            memo = {id(tensor): tensor.detach().to("cpu", copy=True) for tensor in tensors}
            return copy.deepcopy(state, memo)

    @property
    def report(self) -> Report:
        """What a step costs at the last step's shape; after a step, also what was measured."""
        with self._locked():
            return Report(self._latest_session.create_report())

    @property
    def timeline(self) -> str:
        """The pipeline's schedule, drawn as text."""
        with self._locked():
            return self._latest_session.timeline()

    @contextlib.contextmanager
    def trace(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Writes the block's steps as Chrome trace events. It traces the last step's shape only."""
        with self._locked():
            session = self._runner.last_program("starting a trace").session
            session.start_trace()
        try:
            yield
        finally:
            with self._locked():
                self._follower.processes.agree("ending a trace")
                session.save_trace(path)

    @property
    def gradient_norm(self) -> float | None:
        """The last step's global gradient norm before clipping, if the program computes it."""
        return self._runner.scalars.get(GRADIENT_NORM)

    @property
    def loss_scale(self) -> float | None:
        """The factor by which the next step scales its loss, if the program scales it."""
        return self._runner.scalars.get(LOSS_SCALE)

    @property
    def skipped_steps(self) -> int | None:
        """How many steps made no update because a gradient overflowed, if the program skips."""
        count = self._runner.scalars.get(SKIPPED_STEPS)
        return None if count is None else int(count)

    def read_counters(self) -> dict[str, Any]:
        """Returns the run's steps, rows, seed and loss scale, as values that JSON can hold.

        With them, a script that saves only its trained tensors and its optimizer can resume.
        """
        with self._locked():
            return counters.read(self._follower)

    def write_counters(self, values: dict[str, Any]) -> None:
        with self._locked():
            counters.write(self._follower, values)
            self._runner.note_load(resumes=True)

    def close(self, *, keep_state: bool = True) -> None:
        """Gives the model and the optimizer their state, stops the ranks and frees their memory.

        With `keep_state=False` nothing is copied, and the tensors that have not been read since the
        last step raise when they are used.
        """
        with exclusively():
            if not self._is_closed and os.getpid() == self._process_id:
                self._is_closed = True
                try:
                    background.wait_to_close(self._follower.processes)
                finally:
                    self._follower.close(keeps_state=keep_state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        is_grad_enabled = torch.is_grad_enabled()
        with exclusively():
            if torch.compiler.is_exporting():
                raise Error(
                    "the forward pass uses the trainer; give the model an attribute instead"
                )
            if os.getpid() != self._process_id:
                raise Error("the trainer belongs to the process from which this one was forked")
            if self._is_closed:
                raise Error("the trainer is closed")
            # Leaving inference mode has switched gradients on.
            with torch.set_grad_enabled(is_grad_enabled):
                yield

    @property
    def _latest_session(self) -> Session:
        """A change to the model may have closed the last step's session; the home's then serves."""
        latest = self._runner.latest.session
        return latest if latest.is_open else self._runner.session

    def _loss_of(self, task: Task, batch: Mapping[str, Any]) -> float:
        self._outputs = outputs = self.run(task, batch)
        return float(outputs[LOSS])

"""A model and its optimizer, compiled under a plan."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch

from distopt.runtime.client import Launch
from distopt.runtime.errors import Error
from distopt.runtime.plan import Plan
from distopt.runtime.report import Report
from distopt.runtime.session import Session
from distopt.runtime.topology import Topology
from distopt.torch import frontend
from distopt.torch.capture import switches
from distopt.torch.frontend import arguments
from distopt.torch.ir.values import LOSS
from distopt.torch.ranks.locking import exclusively
from distopt.torch.ranks.tensors import Tensors
from distopt.torch.trainer import checkpoints, seeds
from distopt.torch.trainer.batches import Batch, Batches, require_no_history, require_one_batch
from distopt.torch.trainer.follower import Follower, Run
from distopt.torch.trainer.variants import shapes_of

_GRADIENT_NORM = "optimizer.gradient_norm"
_LOSS_SCALE = "optimizer.loss_scale"
_SKIPPED_STEPS = "optimizer.skipped_steps"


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
        optimizer: torch.optim.Optimizer | None,
        example_batch: Batch,
        plan: Plan,
        launch: Launch,
        dynamic_shapes: bool = True,
    ) -> None:
        frontend.check_model(model)
        arguments.of_batch(example_batch, [])
        self._process_id, self._is_closed = os.getpid(), False
        self._has_own_seed = plan.seed is not None
        # How many evaluations have drawn random numbers since the last step.
        self._evaluations = 0
        self._scalars: dict[str, float] = {}
        self._topology: tuple[object, Topology] | None = None
        self._batches = Batches(
            example_batch, self.rows, lambda: {x.dtype for x in model.parameters()}
        )
        shapes = self._batches.shapes_of(example_batch, needs_values=False)
        # These describe the last step: its global batch, and below its program.
        self._example: Batch = self._batches.example(shapes, example_batch)
        with self._locked():
            self._follower = Follower(model, optimizer, plan, launch, dynamic_shapes)
            run = self._ready("starting a trainer", lambda: self._example, evaluates=False)
            self._latest = run.program
            self._batches.with_rows = self._latest.inputs_with_rows()
            self._counted = min(self._batches.with_rows, default=None)
            self._prefetch_scalars()

    def step(self, /, **batch: torch.Tensor) -> float:
        """Trains on one batch, and returns its loss before the update.

        A batch may have any shape. A process may pass only its own `rows` of a tensor, if the
        global shape is the example's or was announced by `prepare`.
        """
        with self._locked():
            run, self._example = self._feed("running a step", batch, evaluates=False)
            self._latest, self._evaluations, done = run.program, 0, self._session.steps()
            try:
                run.program.session.step()
            finally:
                # A second Ctrl-C may come when the ranks have already finished.
                if self._session.steps() > done:
                    self._count_rows(run.program)
                    self._follower.write_back("ending a step", run, batch)
                    self._prefetch_scalars(_GRADIENT_NORM)
            return self._loss(run, batch)

    def evaluate(self, /, **batch: torch.Tensor) -> float:
        """Returns the loss with the present weights, under `model.eval()` and `no_grad()`."""
        with self._locked():
            run, _ = self._feed("evaluating", batch, evaluates=True)
            with self._fresh_random_numbers(run.program):
                run.program.session.step()
            self._follower.write_back("evaluating", run, batch)
            return self._loss(run, batch)

    def prepare(self, example_batch: Batch, *, evaluation: bool = False) -> None:
        """Makes a program ready for global batches of these shapes.

        Later calls may pass `rows` of such a batch.
        """
        with self._locked():
            shapes = self._batches.shapes_of(example_batch, needs_values=False)
            example = self._batches.example(shapes, example_batch)
            run = self._ready("preparing a program", lambda: example, evaluates=evaluation)
            self._example = self._example if evaluation else example
            self._batches.announce(shapes, run.program.inputs_with_rows())

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, extra: Any = None
    ) -> None:
        """Saves a checkpoint. Even after a crash, the folder holds the new checkpoint or the old.

        Without `overwrite`, it refuses to replace another run's checkpoint, or finite weights by
        weights that are not finite. `extra`, such as a scheduler's state, is saved as by
        `torch.save`.
        """
        with self._locked():
            checkpoints.save(self._follower, self._example, folder, overwrite, extra)

    def load(self, folder: str | os.PathLike[str], *, weights_only: bool = False) -> Any:
        """Resumes from a checkpoint that any plan has saved, and returns its `extra`.

        The optimizer gets the saved settings too. If the load is refused, nothing has changed.
        """
        with self._locked():
            extra = checkpoints.load(self._follower, self._example, folder, weights_only)
            self._prefetch_scalars()
            return extra

    @property
    def steps(self) -> int:
        """How many steps are done, including the steps before a loaded checkpoint."""
        with self._locked():
            return self._session.steps()

    @property
    def rows_done(self) -> int:
        """How many rows all steps have consumed, which is the position in the data."""
        with self._locked():
            return int(self._session.progress()["rows"])

    @property
    def rank(self) -> int:
        """The rank that this process runs; 0 if it runs them all."""
        return self._follower.processes.job.process

    def rows(self, batch_size: int) -> range:
        """Returns the rows of a global batch that this process reads."""
        if self._follower.processes.job.size == 1:
            return range(batch_size)
        plan = self._follower.programs.filled_plan
        if self._topology is None or self._topology[0] is not plan:
            self._topology = plan, Topology(plan)
        return self._topology[1].rows(self.rank, batch_size)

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
            run = self._ready("starting a trace", lambda: self._example, evaluates=False)
            run.program.session.start_trace()
        try:
            yield
        finally:
            with self._locked():
                self._follower.processes.agree("ending a trace")
                run.program.session.save_trace(path)

    @property
    def gradient_norm(self) -> float | None:
        """The last step's global gradient norm before clipping, if the program computes it."""
        return self._scalars.get(_GRADIENT_NORM)

    @property
    def loss_scale(self) -> float | None:
        """The factor by which the next step scales its loss, if the program scales it."""
        return self._scalars.get(_LOSS_SCALE)

    @property
    def skipped_steps(self) -> int | None:
        """How many steps made no update because a gradient overflowed, if the program skips."""
        count = self._scalars.get(_SKIPPED_STEPS)
        return None if count is None else int(count)

    def close(self, *, keep_state: bool = True) -> None:
        """Gives the model and the optimizer their state, stops the ranks and frees their memory.

        With `keep_state=False` nothing is copied, and the tensors that have not been read since the
        last step raise when they are used.
        """
        with exclusively():
            if not self._is_closed and os.getpid() == self._process_id:
                self._is_closed = True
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
    def _session(self) -> Session:
        return self._follower.programs.home.session

    @property
    def _latest_session(self) -> Session:
        """A change to the model may have closed the last step's session; the home's then serves."""
        return self._latest.session if self._latest.session.is_open else self._session

    def _feed(self, call: str, batch: Batch, *, evaluates: bool) -> tuple[Run, Batch]:
        """Writes the batch to its program. Returns the run and an example of the global batch."""
        batches, processes = self._batches, self._follower.processes
        is_equal = True
        if batches.is_first and processes.job.size > 1:
            checksums = processes.agree(call, lambda: batches.checksums(batch))
            is_equal = all(each == checksums[0] for each in checksums)
        global_batch: dict[str, torch.Tensor] = {}

        def example() -> Batch:
            global_batch.update(batches.example(batches.global_shapes(batch, is_equal), batch))
            if self._follower.optimizer and not evaluates:
                require_no_history(batch)
                switches.check_backward_pass()
            return global_batch

        run = self._ready(call, example, evaluates=evaluates, batch=batch)
        self._follower.require_values()
        for name, tensor in global_batch.items():
            if batch[name].shape == tensor.shape:
                run.program[name] = batch[name]
            else:
                run.program.write_rows(name, self.rows(len(tensor)), batch[name])
        return run, global_batch

    def _ready(
        self,
        call: str,
        example: Callable[[], Batch],
        *,
        evaluates: bool,
        batch: Batch | None = None,
    ) -> Run:
        """Returns the program for `example()`. A refusal in any process is raised in all."""
        follower, chosen = self._follower, []

        def choose() -> list[Any]:
            global_batch = example()
            chosen.append(
                (*follower.choose(global_batch, evaluates=evaluates), shapes_of(global_batch))
            )
            is_compared = batch is not None and follower.processes.job.size > 1
            parts = self._batches.parts(batch or {}, global_batch) if is_compared else []
            unused = follower.programs.digests() - follower.variants.digests()
            return [f"{chosen[0][0].digest}{chosen[0][2]}", parts, sorted(unused)]

        digests, parts, unused = zip(*follower.processes.agree(call, choose), strict=True)
        require_one_batch(parts)
        if len(set(digests)) > 1:
            other = next(rank for rank, digest in enumerate(digests) if digest != digests[0])
            raise Error(
                f"ranks 0 and {other} have different models, optimizers or shapes of batch; "
                "all processes must build and change them alike"
            )
        follower.programs.drop(set(unused[0]).intersection(*unused))
        return follower.ready(call, *chosen[0])

    def _count_rows(self, program: Tensors) -> None:
        """Corrects the row count where a program for one row took a side input for the batch."""
        counted = program.inputs_with_rows()
        if self._counted and counted and self._counted not in counted:
            progress = self._session.progress()
            progress["rows"] += len(self._example[self._counted]) - len(self._example[min(counted)])
            self._session.set_progress(progress)

    def _fresh_random_numbers(self, program: Tensors) -> contextlib.AbstractContextManager[None]:
        if seeds.SEED not in program:
            return contextlib.nullcontext()
        self._evaluations += 1
        offset = self._evaluations if self._has_own_seed else None
        return seeds.fresh_numbers(program, self._follower.processes, offset)

    def _loss(self, run: Run, batch: Batch) -> float:
        """Returns the loss, and copies the forward pass's in-place writes back to the batch."""
        for result, name in run.variant.forward.interface.batch_writes.items():
            written, given = run.program[result], batch[name].detach()
            given.copy_(
                written if written.shape == given.shape else written[self.rows(len(written))]
            )
        return float(run.program[LOSS])

    def _prefetch_scalars(self, *of_step: str) -> None:
        """Reads the scalar properties now.

        A read is collective, and one process alone may ask later.
        """
        home = self._follower.programs.home
        self._scalars = self._scalars | {
            name: float(program[name])
            for program, names in ((home, (_LOSS_SCALE, _SKIPPED_STEPS)), (self._latest, of_step))
            for name in names
            if name in program
        }

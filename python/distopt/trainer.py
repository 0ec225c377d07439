"""A model and its optimizer, compiled under a plan."""

import contextlib
import os
from collections.abc import Iterator
from typing import Self

import torch

from distopt.batches import Batch, Batches
from distopt.frontend.arguments import LOSS
from distopt.frontend.ir import Argument
from distopt.optimizer import Optimizer
from distopt.plan import Plan
from distopt.programs import Programs
from distopt.report import Report
from distopt.session import Launch
from distopt.tensors import Tensors
from distopt.topology import Topology

_GRADIENT_NORM = "optimizer.gradient_norm"
_LOSS_SCALE = "optimizer.loss_scale"
_SKIPPED_STEPS = "optimizer.skipped_steps"


class Trainer:
    """Trains its own copy of a model's tensors on the plan's ranks. `parallelize` makes one.

    Where each rank is a process, all call the same methods in the same order. Any one alone may
    read the properties.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | None,
        example_batch: Batch,
        plan: Plan,
        launch: Launch,
    ) -> None:
        self._optimizer = None if optimizer is None else Optimizer(optimizer, model)
        self._programs = Programs(model, self._optimizer, example_batch, plan, launch)
        self._tensors = self._programs.home
        self._session = self._tensors.session
        self._topology = Topology(self._programs.filled_plan)
        self._batches = Batches(example_batch, self.rows, self._tensors.are_equal_on_all)
        for argument in self._programs.state:
            self._start(argument)
        if self._optimizer:
            self._optimizer.carry_over_state(self._tensors)
        # The program of the last step.
        self._latest = self._tensors
        self._has_stepped = False
        self._scalars: dict[str, float] = {}
        self._share_scalars()

    def step(self, /, **batch: torch.Tensor) -> float:
        """Trains on one batch, and returns its loss before the update.

        A new shape is compiled once. A process may give a tensor's `rows` alone in place of the
        whole, if the whole has the example's shape or was announced by `prepare`.
        """
        if self._optimizer:
            self._optimizer.prepare_step(self._tensors)
        self._latest = self._fed(batch, evaluates=False)
        self._scalars.clear()
        self._latest.session.step()
        self._has_stepped = True
        if self._optimizer:
            self._optimizer.note_step()
        self._share_scalars()
        return float(self._latest[LOSS])

    def evaluate(self, /, **batch: torch.Tensor) -> float:
        """The batch's loss with the present weights, as after `model.eval()`. It trains nothing."""
        program = self._fed(batch, evaluates=True)
        program.session.step()
        return float(program[LOSS])

    def prepare(self, example_batch: Batch, *, evaluation: bool = False) -> None:
        """Compiles now for whole batches of these shapes, of which later `rows` then are."""
        shapes = self._batches.announce(example_batch)
        self._programs.get(self._batches.example(shapes), evaluates=evaluation)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Saves a checkpoint. Whatever happens, the folder holds this one or its earlier one."""
        self._session.save(folder)

    def load(self, folder: str | os.PathLike[str], *, weights_only: bool = False) -> None:
        """Goes on from a checkpoint of any plan. If it is refused, nothing has changed."""
        self._session.load(folder, weights_only)
        self._scalars.clear()
        self._share_scalars()

    @property
    def steps(self) -> int:
        """How many steps are done, with those before the checkpoint that was loaded."""
        return self._session.steps()

    @property
    def rank(self) -> int:
        """The rank that this process runs; 0 if it runs them all."""
        return self._session.rank or 0

    def rows(self, batch_size: int) -> range:
        """The rows of a batch that this process reads."""
        if self._session.rank is None:
            return range(batch_size)
        return self._topology.rows(self._session.rank, batch_size)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Copies of the whole parameters and persistent buffers. Tied names share one tensor."""
        state: dict[str, torch.Tensor] = {}
        for each in self._programs.state:
            state |= dict.fromkeys([each.name, *each.aliases], self._tensors[each.name])
        return state

    @property
    def report(self) -> Report:
        """What a step of the last one's shape costs; after a step, also what was measured."""
        return Report(self._latest.session.create_report())

    @property
    def timeline(self) -> str:
        """The pipeline's schedule, drawn as text."""
        return self._latest.session.timeline()

    @contextlib.contextmanager
    def trace(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Writes the `with` block's steps of the last one's shape, as Chrome's trace events."""
        session = self._latest.session
        session.start_trace()
        try:
            yield
        finally:
            session.save_trace(path)

    @property
    def gradient_norm(self) -> float | None:
        """The last step's global gradient norm before clipping, if the program computes it."""
        return self._scalar(_GRADIENT_NORM) if self._has_stepped else None

    @property
    def loss_scale(self) -> float | None:
        """The factor by which the next step scales its loss, if the program scales it."""
        return self._scalar(_LOSS_SCALE)

    @property
    def skipped_steps(self) -> int | None:
        """How many steps made no update because a gradient overflowed, if the program skips."""
        count = self._scalar(_SKIPPED_STEPS)
        return None if count is None else int(count)

    def close(self) -> None:
        """Stops the ranks and frees their memory."""
        self._programs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self, argument: Argument) -> None:
        """Each rank draws its own block of a tensor that is never written."""
        name, distribution = argument.name, argument.distribution
        if distribution is None:
            self._tensors[name] = argument.tensor
        elif distribution.patches:
            self._tensors[name] = distribution.patched(self._tensors[name])

    def _fed(self, batch: Batch, *, evaluates: bool) -> Tensors:
        """The program for the batch, which it is given."""
        whole = self._batches.example(self._batches.whole_shapes(batch))
        program = self._programs.get(whole, evaluates=evaluates)
        for name, example in whole.items():
            if batch[name].shape == example.shape:
                program[name] = batch[name]
            else:
                program.write_rows(name, self.rows(len(example)), batch[name])
        return program

    def _scalar(self, name: str) -> float | None:
        if name in self._latest and name not in self._scalars:
            self._scalars[name] = float(self._latest[name])
        return self._scalars.get(name)

    def _share_scalars(self) -> None:
        """All processes take part in a read, so they do it ahead, for any that may ask."""
        if self._session.rank is not None:
            for name in (_LOSS_SCALE, _SKIPPED_STEPS, *[_GRADIENT_NORM] * self._has_stepped):
                self._scalar(name)

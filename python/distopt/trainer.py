"""A model and its optimizer, compiled under a plan."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import torch

from distopt import frontend
from distopt.errors import Error
from distopt.frontend.arguments import LOSS
from distopt.frontend.ir import Argument, Type
from distopt.native import Session
from distopt.optimizer import Optimizer
from distopt.plan import Plan
from distopt.tensors import Tensors

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Trainer:
    """Trains its own copy of a model's tensors on the plan's ranks. `parallelize` makes one."""

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | None,
        example_batch: Mapping[str, torch.Tensor],
        plan: Plan,
        backend: str,
    ) -> None:
        self._optimizer = None if optimizer is None else Optimizer(optimizer, model)
        settings = self._optimizer.describe() if self._optimizer else None
        trained = self._optimizer.parameters if self._optimizer else None
        function = frontend.translate(model, example_batch, trained)
        state = [argument for argument in function.arguments if argument.role != "input"]
        self._names = {argument.name: argument.aliases for argument in state}
        self._inputs = {x.name: x.type for x in function.arguments if x.role == "input"}

        plan_text = plan.to_json(settings, frontend.own_styles(model, function))
        program = frontend.write(function, locations=True)
        self._session = Session(program, type(model).__name__, plan_text, plan.name, backend)
        self._tensors = Tensors(self._session)
        for argument in state:
            self._start(argument)
        if self._optimizer:
            self._optimizer.carry_over_state(self._tensors)
        self._has_stepped = False

    def step(self, /, **batch: torch.Tensor) -> float:
        """Trains on one whole batch, and returns its loss before the update."""
        if batch.keys() != self._inputs.keys():
            raise Error(f"the batch has the keys {list(batch)}, not {list(self._inputs)}")
        for name, tensor in batch.items():
            _check_input(name, tensor, self._inputs[name])
            self._tensors[name] = tensor
        if self._optimizer:
            self._optimizer.prepare_step(self._tensors)
        self._session.step()
        self._has_stepped = True
        if self._optimizer:
            self._optimizer.note_step()
        return float(self._tensors[LOSS])

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Copies of the whole parameters and persistent buffers. Tied names share one tensor."""
        state: dict[str, torch.Tensor] = {}
        for name, aliases in self._names.items():
            state |= dict.fromkeys([name, *aliases], self._tensors[name])
        return state

    @property
    def report(self) -> dict[str, Any]:
        """What a step costs; after a step, also what was measured."""
        return self._session.report()

    @property
    def timeline(self) -> str:
        """The pipeline's schedule, drawn as text."""
        return self._session.timeline()

    @contextlib.contextmanager
    def trace(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Writes the steps of the `with` block to `path`, as Chrome's trace events."""
        self._session.start_trace()
        try:
            yield
        finally:
            self._session.save_trace(os.fspath(path))

    @property
    def gradient_norm(self) -> float | None:
        """The last step's global gradient norm before clipping, if the program computes it."""
        return self._scalar("optimizer.gradient_norm") if self._has_stepped else None

    @property
    def loss_scale(self) -> float | None:
        """The factor by which the next step scales its loss, if the program scales it."""
        return self._scalar("optimizer.loss_scale")

    @property
    def skipped_steps(self) -> int | None:
        """How many steps made no update because a gradient overflowed, if the program skips."""
        count = self._scalar("optimizer.skipped_steps")
        return None if count is None else int(count)

    def close(self) -> None:
        """Stops the ranks and frees their memory."""
        self._session.close()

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

    def _scalar(self, name: str) -> float | None:
        return float(self._tensors[name]) if name in self._tensors else None


def _check_input(name: str, tensor: object, expected: Type) -> None:
    what = f'the batch\'s "{name}"'
    if not isinstance(tensor, torch.Tensor):
        raise Error(f"{what} must be a tensor, not a {type(tensor).__name__}")
    if tensor.is_meta or tensor.layout != torch.strided:
        raise Error(f"{what} must be a dense tensor with values")
    if tensor.shape != expected.shape:
        raise Error(
            f"{what} has the shape {list(tensor.shape)}, but the model was compiled for "
            f"{list(expected.shape)}"
        )
    is_narrower = (
        tensor.dtype in _INTEGERS
        and expected.dtype in _INTEGERS
        and tensor.dtype.itemsize < expected.dtype.itemsize
    )
    if tensor.dtype != expected.dtype and not is_narrower:
        raise Error(f"{what} is of {tensor.dtype}, but the model was compiled for {expected.dtype}")

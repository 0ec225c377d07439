"""A model and its optimizer, compiled under a plan."""

from collections.abc import Mapping
from typing import Any, Self

import torch

from distopt import frontend
from distopt.errors import Error
from distopt.frontend.arguments import LOSS
from distopt.frontend.ir import Type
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
        plan_text = plan.to_json(self._optimizer.describe() if self._optimizer else None)
        trained = self._optimizer.parameters if self._optimizer else None
        function = frontend.translate(model, example_batch, trained)
        state = [argument for argument in function.arguments if argument.role != "input"]
        self._names = {argument.name: argument.aliases for argument in state}
        self._inputs = {x.name: x.type for x in function.arguments if x.role == "input"}

        program = frontend.write(function, locations=True)
        self._session = Session(program, type(model).__name__, plan_text, plan.name, backend)
        self._tensors = Tensors(self._session)
        for argument in state:
            self._tensors[argument.name] = argument.tensor
        if self._optimizer:
            self._optimizer.carry_over_state(self._tensors)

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

    def close(self) -> None:
        """Stops the ranks and frees their memory."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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

"""Calls a model while it is traced, and picks its loss and its outputs.

Only tensors enter and leave a graph. The batch's other values and the outputs pass through two
dicts that `host` watches, as it watches the model. So a flag is checked before each step, a number
that changes becomes a setting, and the outputs are rebuilt with their types after each step.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from distopt.runtime.errors import Error
from distopt.torch.capture.tracing import Request, Tensors
from distopt.torch.frontend.batch import Batch, parts_of
from distopt.torch.ir.values import LOSS

_KEPT = "kept"


def call_model(model: torch.nn.Module, /, **batch: Any) -> Any:
    return model(**batch)


@dataclass(frozen=True)
class Objective:
    """A function of the model and a batch's keywords, and what is wanted of its result."""

    function: Callable[..., Any] = call_model
    # Without a loss, the whole result is kept.
    has_loss: bool = True
    # The outputs that are kept beside the loss.
    outputs: tuple[Hashable, ...] = ()
    keeps_scalars: bool = False


def training_objective(outputs: Iterable[Hashable]) -> Objective:
    """Returns the model's own loss, with its scalars and the named `outputs`."""
    return Objective(
        outputs=(outputs,) if isinstance(outputs, str) else tuple(outputs), keeps_scalars=True
    )


class Caller:
    def __init__(self, model: torch.nn.Module) -> None:
        # Whether a trace has kept a scalar that `outputs` does not name.
        self.has_kept_scalars = False
        self._model = model
        self._values: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}

    def present(self, batch: Batch) -> None:
        """Puts the batch's values where the traces and their checks look for them."""
        self._values.clear()
        self._values.update(batch.values)

    def request(self, objective: Objective, batch: Batch) -> Request:
        def call(model: torch.nn.Module, tensors: Tensors) -> Tensors:
            result = objective.function(model, **batch.nest.filled(self._values | tensors))
            if not objective.has_loss:
                self._outputs[_KEPT] = _with_sizes_as_tensors(result)
                return {}
            loss = _loss_of(result)
            if kept := self._chosen(objective, by_name(result)):
                self._outputs[_KEPT] = _with_sizes_as_tensors(kept)
            return {LOSS: loss}

        self.present(batch)
        roots: dict[str, object] = {"batch": self._values, "outputs": self._outputs}
        roots |= {"self": getattr(objective.function, "__self__", None), "call": objective.function}
        return Request(self._model, batch.tensors, call, roots=roots)

    def take_outputs(self) -> Any:
        """Returns what the last call has kept."""
        return self._outputs.pop(_KEPT, {})

    def _chosen(self, objective: Objective, outputs: Mapping[Any, Any]) -> dict[Hashable, Any]:
        for name in objective.outputs:
            if name not in outputs and name != LOSS:
                raise Error(
                    f"outputs names {name!r}, but the model returns only {list(outputs) or [LOSS]}"
                )
        scalars = [name for name, x in outputs.items() if objective.keeps_scalars and _is_scalar(x)]
        scalars = [name for name in scalars if name not in (LOSS, 0, *objective.outputs)]
        self.has_kept_scalars |= bool(scalars)
        return {name: outputs[name] for name in (*objective.outputs, *scalars) if name != LOSS}


def by_name(result: Any) -> Mapping[Any, Any]:
    """Returns the entries, the fields or the positions of a model's result. A tensor has none."""
    if isinstance(result, torch.Tensor):
        return {}
    parts = parts_of(result)
    return getattr(result, "__dict__", {}) if parts is None else parts


def _loss_of(result: Any) -> torch.Tensor:
    """As in Hugging Face's `Trainer`, a plain tuple's loss is its first element."""
    if isinstance(result, Mapping) and LOSS in result:
        loss = result[LOSS]
    else:
        loss = (
            result[0] if type(result) in (tuple, list) and result else getattr(result, LOSS, result)
        )
    if not isinstance(loss, torch.Tensor):
        raise Error(
            f"the model returned a {type(result).__name__} with no loss; it must return the loss, "
            'or a dict or an object with a "loss". Does the batch have the labels?'
        )
    if loss.numel() != 1 or not loss.is_floating_point():
        raise Error(
            f"the loss must be one float, not a {loss.dtype} tensor of shape {list(loss.shape)}"
        )
    return loss.reshape(())


def _is_scalar(output: Any) -> bool:
    """A dict of scalars, such as a model's metrics, counts too."""
    leaves = tree_leaves(output)
    return bool(leaves) and all(
        x.ndim == 0 if isinstance(x, torch.Tensor) else isinstance(x, int | float | torch.SymInt)
        for x in leaves
    )


def _with_sizes_as_tensors(outputs: Any) -> Any:
    """A named size has a value only in the program."""
    if not any(type(x) is torch.SymInt for x in tree_leaves(outputs)):
        return outputs
    return tree_map_only(torch.SymInt, lambda x: torch.full((), x, dtype=torch.int64), outputs)

"""Inspects the backward pass that PyTorch's autograd has recorded for a traced loss."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from distopt.torch.source import origins
from distopt.torch.source.problems import Problems

_OF_CUSTOM_OP = "GeneratedBackwardFor_"
_OF_MODULE_HOOK = "BackwardHookFunction"


class Backward:
    def __init__(self, results: list[torch.Tensor], problems: Problems) -> None:
        self._nodes = list(_nodes_behind(results))
        self._problems = problems

    def leaves(self) -> list[torch.Tensor]:
        """Returns the tensors that get a gradient, even a gradient of zeros."""
        return [node.variable for node in self._nodes if hasattr(node, "variable")]

    def check_functions(self) -> None:
        """Refuses hooks, and custom functions, whose `backward` the export drops."""
        for node in self._nodes:
            name = type(node).__name__
            if has_hooks(node):
                self._problems.add(f"a hook on the node {name} of the backward pass")
            # A custom op stays in the graph, where it is converted or reported.
            if isinstance(node, BackwardCFunction) and not name.startswith(
                (_OF_CUSTOM_OP, _OF_MODULE_HOOK)
            ):
                function = vars(type(node))["_forward_cls"]
                what = f"{function.__name__}, a torch.autograd.Function with its own backward"
                self._problems.add(what, origins.of_function(function.backward))

    def check_saved_tensors(self, superseded: list[torch.Tensor], suspects: set[str]) -> None:
        """Refuses a write through `.data` to a saved tensor, which changes PyTorch's gradient."""
        replaced = set(map(id, superseded))
        what = " or ".join(f'"{name}"' for name in sorted(suspects)[:3]) or "a tensor"
        for node in self._nodes:
            if not _has_saved_intact(node, replaced):
                self._problems.add(
                    f"a write through .data to {what}, which {type(node).__name__} still needs; "
                    "write before the tensor is used, or use a clone() of it"
                )


def has_hooks(node: Any) -> bool:
    """A node shows its hooks only through a handle, so this briefly registers another hook."""
    handles = (node.register_hook(_nothing), node.register_prehook(_nothing))
    found = any(len(handle.hooks_dict_ref()) > 1 for handle in handles)
    for handle in handles:
        handle.remove()
    return found


def _nothing(*gradients: object) -> None:
    pass


def _has_saved_intact(node: Any, replaced: set[int]) -> bool:
    for name in dir(node):
        if name.startswith("_saved_"):
            try:
                saved = getattr(node, name)
            except RuntimeError:
                return False
            if replaced & set(map(id, saved if isinstance(saved, tuple) else [saved])):
                return False
    return True


def _nodes_behind(results: list[torch.Tensor]) -> Iterator[Any]:
    pending, seen = [result.grad_fn for result in results], set()
    while pending:
        node: Any = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            yield node

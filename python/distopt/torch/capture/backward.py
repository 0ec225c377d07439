"""Inspects the backward pass that PyTorch's autograd has recorded for a traced loss."""

import heapq
from collections import defaultdict
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from distopt.torch.capture.functions import PYTORCHS_OWN, Functions
from distopt.torch.source import origins
from distopt.torch.source.problems import Problems


class Backward:
    """Visits the nodes as autograd would run them, and traces the model's own backward passes."""

    def __init__(
        self, results: list[torch.Tensor], functions: Functions, problems: Problems
    ) -> None:
        self._problems = problems
        # For each node, the numbers of its outputs that get a gradient, rather than `None`.
        self._nodes: dict[Any, set[int]] = defaultdict(set)
        self._pending: list[tuple[int, int, Any]] = []
        for result in results:
            self._reach(result.grad_fn, result.output_nr, is_defined=True)
        while self._pending:
            *_, node = heapq.heappop(self._pending)
            defined, edges = self._nodes[node], node.next_functions
            sent = set(range(len(edges))) if defined else set()
            if node in functions.calls:
                sent = functions.trace_backward(node, defined)
            for number, edge in enumerate(edges):
                self._reach(*edge, is_defined=number in sent)

    def _reach(self, node: Any, output: int, *, is_defined: bool) -> None:
        """A node is younger than those that it leads to, so the youngest has all its gradients."""
        if node is None:
            return
        if node not in self._nodes:
            heapq.heappush(self._pending, (-node._sequence_nr(), len(self._nodes), node))
        self._nodes[node] |= {output} if is_defined else set()

    def leaves(self) -> list[torch.Tensor]:
        """Returns the tensors that get a gradient, even a gradient of zeros."""
        reached = (node for node, defined in self._nodes.items() if defined)
        return [node.variable for node in reached if hasattr(node, "variable")]

    def check_functions(self) -> None:
        """Refuses hooks, and the custom functions whose `backward` has not been traced."""
        for node in self._nodes:
            name = type(node).__name__
            if has_hooks(node):
                self._problems.add(f"a hook on the node {name} of the backward pass")
            # A custom op stays in the graph, where it is converted or reported.
            if isinstance(node, BackwardCFunction) and not name.startswith(PYTORCHS_OWN):
                function = vars(type(node))["_forward_cls"]
                what = f"{function.__name__}, a torch.autograd.Function in another thread"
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

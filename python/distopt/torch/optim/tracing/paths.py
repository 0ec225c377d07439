"""Explores the branches that a step takes on data, and joins their results by selects.

Each parameter has a tree of conditions of its own, and each run of the step takes every parameter
down one path of its tree. The number of runs therefore does not grow with the parameters.
"""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from distopt.torch.ir.values import Value
from distopt.torch.optim.tracing.graph import Untraceable
from distopt.torch.optim.tracing.tensors import COUPLES

T = TypeVar("T")
# The conditions that were met, in order, each with the answer that it got.
Path = tuple[tuple[Value, bool], ...]

_MOST_PATHS = 32


class Paths(Generic[T]):
    """The paths of one parameter's update, each with its outcome."""

    def __init__(self) -> None:
        self.outcomes: dict[Path, T] = {}
        self._unexplored: list[Path] = [()]
        self._planned: Path = ()
        self._taken: dict[Value, bool] = {}

    @property
    def is_complete(self) -> bool:
        return not self._unexplored

    @property
    def has_branched(self) -> bool:
        return bool(self._taken)

    def begin(self, *, prefers_last: bool) -> None:
        """Plans a path that is unexplored, or else repeats the first or the last path."""
        self._taken = {}
        known = list(self.outcomes)
        self._planned = self._unexplored.pop() if self._unexplored else known[-prefers_last]

    def decide(self, condition: Value) -> bool:
        if condition in self._taken:
            return self._taken[condition]
        if (depth := len(self._taken)) < len(self._planned):
            expected, answer = self._planned[depth]
            if condition is not expected:
                raise Untraceable(COUPLES)
        elif self._planned in self.outcomes:
            raise Untraceable(COUPLES)
        else:
            self._unexplored.append((*self._taken.items(), (condition, True)))
            answer = False
        if len(self.outcomes) + len(self._unexplored) >= _MOST_PATHS:
            raise Untraceable(
                f"has a loop that depends on data, or more than {_MOST_PATHS} ways through its "
                "branches; use a fixed number of rounds, or torch.where"
            )
        self._taken[condition] = answer
        return answer

    def end(self, outcome: T) -> None:
        """A path that ends early, or ends otherwise than before, has heeded another parameter."""
        path = tuple(self._taken.items())
        if len(path) < len(self._planned) or self.outcomes.setdefault(path, outcome) != outcome:
            raise Untraceable(COUPLES)

    def joined(self, value_of: Callable[[T], Value], join: Callable[..., Value]) -> Value:
        def below(paths: list[Path], depth: int) -> Value:
            if len(paths) == 1:
                return value_of(self.outcomes[paths[0]])
            sides = ([x for x in paths if x[depth][1] is answer] for answer in (True, False))
            return join(paths[0][depth][0], *(below(side, depth + 1) for side in sides))

        return below(list(self.outcomes), 0)


def runs(trees: list[Paths[T]]) -> Iterator[None]:
    """Yields once for each run that the step needs, with each tree's path planned."""
    while not all(tree.is_complete for tree in trees):
        for tree in trees:
            tree.begin(prefers_last=False)
        yield
    # So far, parameters have branched alike, which hides that one's branch may decide for another.
    for parity in (0, 1) if any(len(tree.outcomes) > 1 for tree in trees) else ():
        for number, tree in enumerate(trees):
            tree.begin(prefers_last=number % 2 == parity)
        yield

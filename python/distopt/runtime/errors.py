"""The package's one exception."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Error(Exception):
    """A model, plan, optimizer or batch that cannot be used, or a step that failed."""


def with_short_errors(function: Callable[P, R]) -> Callable[P, R]:
    """Makes the traceback of an `Error` end at the user's call, since its message names the cause.

    With `DISTOPT_TRACEBACK=1` in the environment, it keeps all frames and all earlier exceptions.
    """

    @functools.wraps(function)
    def entry(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Error as error:
            if os.environ.get("DISTOPT_TRACEBACK") != "1":
                error.__traceback__ = error.__cause__ = None
            # A bare `raise` adds no frame of this function.
            raise

    return entry

"""Lets a model start from tensors on the meta device, which have a shape and no values.

Such a tensor keeps no record of its initialisation. So the model's constructors run again on a
twin (`constructors`, `replay`) while a `recorder` watches. The result is trusted only where the
tensor's version counter agrees with the twin's, and the source of the `script` shows no `changes`
that leave no count. A `reader` goes through that source, with `values` in place of its results.
"""

from distopt.frontend.meta.context import meta
from distopt.frontend.meta.starts import Starts, UnknownStarts, find_starts

__all__ = ["Starts", "UnknownStarts", "find_starts", "meta"]

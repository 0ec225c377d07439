"""Lets a model start from tensors on the meta device, which have a shape and no values.

Such a tensor keeps no record of its initialisation. So the model's constructors run again on a
twin (`constructors`, `replay`) while a `recorder` watches. The result is trusted only where the
tensor's version counter agrees with the twin's, and the script has no other write to it (`writes`).
"""

from distopt.frontend.meta.context import meta
from distopt.frontend.meta.starts import Starts, UnknownStarts, find_starts

__all__ = ["Starts", "UnknownStarts", "find_starts", "meta"]

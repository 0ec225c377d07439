"""Lets a model start from tensors on the meta device, which have a shape and no values."""

from distopt.frontend.meta.copies import traceable
from distopt.frontend.meta.replay import Starts, find_starts

__all__ = ["Starts", "find_starts", "traceable"]

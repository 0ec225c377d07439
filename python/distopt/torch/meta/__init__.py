"""Lets a model start from tensors on the meta device, which have a shape and no values.

`tape` has the ops that made and wrote each tensor. A `replay` runs them under a
`recorder`, which tracks the `contents` that they would leave. Only where the tape has nothing do a
model's `resets` run; if the model is older than the tape, the `script` must have left it alone.
"""

from distopt.torch.meta.context import meta
from distopt.torch.meta.starts import Starts, UnknownStarts, find_starts

__all__ = ["Starts", "UnknownStarts", "find_starts", "meta"]

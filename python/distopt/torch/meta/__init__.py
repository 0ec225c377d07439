"""Finds the initial values of tensors on the meta device, which have a shape but no values.

The `tape` holds the ops that made and wrote each tensor. `replay` runs those ops again under a
`recorder`, which tracks the `contents` that they would leave. After `nn.Linear(6, 8)`, for example,
the weight is "uniform with a deviation of 0.24", and each rank draws only its own shard.

A model's `resets` run only where the tape has nothing. If the model is older than the tape,
`script` must first show that the user's code has left the model alone.
"""

from distopt.torch.meta.context import meta
from distopt.torch.meta.initial_values import (
    InitialValues,
    UnknownInitialValues,
    find_initial_values,
)

__all__ = ["InitialValues", "UnknownInitialValues", "find_initial_values", "meta"]

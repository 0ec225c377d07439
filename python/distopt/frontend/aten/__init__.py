"""Converters from ATen ops to `nn` ops, one module for each family."""

from distopt.frontend.aten import (
    activations,
    arithmetic,
    attention,
    creation,
    indexing,
    layers,
    logic,
    losses,
    products,
    reductions,
    shapes,
    sorting,
)
from distopt.frontend.aten.registry import CONVERTERS

__all__ = [
    "CONVERTERS",
    "activations",
    "arithmetic",
    "attention",
    "creation",
    "indexing",
    "layers",
    "logic",
    "losses",
    "products",
    "reductions",
    "shapes",
    "sorting",
]

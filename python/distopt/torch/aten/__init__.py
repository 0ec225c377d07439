"""Converters from ATen ops to `nn` ops, one module for each family."""

from distopt.torch.aten import (
    activations,
    arithmetic,
    attention,
    convolutions,
    creation,
    experts,
    functions,
    indexing,
    layers,
    logic,
    losses,
    pooling,
    products,
    random,
    reductions,
    segments,
    shapes,
    sorting,
    trigonometry,
)
from distopt.torch.aten.decomposing import decompositions
from distopt.torch.aten.registry import converter_of

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "converter_of",
    "convolutions",
    "creation",
    "decompositions",
    "experts",
    "functions",
    "indexing",
    "layers",
    "logic",
    "losses",
    "pooling",
    "products",
    "random",
    "reductions",
    "segments",
    "shapes",
    "sorting",
    "trigonometry",
]

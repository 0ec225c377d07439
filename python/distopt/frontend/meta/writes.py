"""A write to a model's tensors or layers that source code may make.

The code is read and never run, so the write may not have happened, or may concern another model. It
can therefore only lead to a refusal.
"""

import types
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch.nn import Module

from distopt.frontend.host.code import names_in
from distopt.frontend.meta import hugging_face
from distopt.frontend.meta.members import own_tensors
from distopt.frontend.meta.values import ANY, is_named
from distopt.frontend.names import WRAPPED

RESETS = ("reset_parameters", "_reset_parameters")
# These functions of PyTorch skip a meta tensor, or write through `.data`.
UNCOUNTED = {"trunc_normal_", "orthogonal_", "dirac_", "sparse_", "vector_to_parameters"}

_WRITES_NO_VALUES = {"requires_grad_", "share_memory_", "detach_"}


@dataclass(frozen=True)
class Write:
    """A write to `parent.name`, as in `model.layers[0].fc.weight`. Either may be a wildcard."""

    parent: str = ANY
    name: str = ANY
    # Whether the tensor's version counter shows the write, unless a copy has erased the count.
    is_counted: bool = False
    # Whether it is inside `distopt.meta()`.
    is_recorded: bool = False
    # The name of the class of the layer that it assigns, if it replaces a layer.
    layer: str = ""
    # The class of the layer whose tensor it writes.
    owner: type[Module] = Module
    # Whether it assigns a tensor that exists, which is harmless if the model shows the tie.
    may_tie: bool = False
    # The name of the class whose constructor makes it. Inside such a module, a replay has run it.
    constructor: str = ""
    # It completes "its initialisation ...", with the file and the line in its braces.
    cause: str = "may go on after its constructor, at {}"
    place: str = ""

    def reaches(self, path: str, name: str) -> bool:
        """The script may have written to a layer before it was wrapped."""
        wrappers = (*WRAPPED, *hugging_face.WRAPPED)
        steps = path.split(".")
        parents = {ANY, steps[-1], *(steps[-2:] if steps[-1] in wrappers else ())}
        return self.parent in parents and self.name in (ANY, name)

    def targets(self, root: Module, prefix: str = "") -> Iterator[torch.Tensor]:
        """A write to a tensor of no known name is taken to be in a loop over the parameters."""
        if self.layer:
            return
        makers = (m for m in root.modules() if is_named(type(m), self.constructor))
        covered = {m for maker in makers for m in maker.modules()} if self.constructor else ()
        for path, owner in root.named_modules(prefix=prefix):
            if owner not in covered and isinstance(owner, self.owner):
                for name, tensor in own_tensors(owner).items():
                    if (self.name != ANY or name in owner._parameters) and self.reaches(path, name):
                        yield tensor


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and name not in _WRITES_NO_VALUES


def writes_without_source(code: types.CodeType) -> list[Write]:
    """The bytecode's names tell that there may be a write, but not to what."""
    names = names_in(code).all | {text for text in code.co_consts if isinstance(text, str)}
    is_hidden = (
        ("data" in names and any(map(is_in_place, names)))
        or names >= {"getattr", "init"}
        or not UNCOUNTED.isdisjoint(names)
    )
    return [Write(place=f"{code.co_qualname}, which has no source file")] if is_hidden else []

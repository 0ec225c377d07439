"""Records the ops that make and write meta tensors, from `import distopt` on.

A meta tensor has no values, and keeps no trace of its initialisation. So each meta storage gets a
tape of `events`, which `distopt.torch.meta` replays. The `kernels` see every op on the meta
device, whatever code runs it. What libraries skip there, or do on the CPU first, takes `patches`.

The tape only watches: an op gives the same result with it as without it.
"""

import importlib

from distopt.torch.tape.imports import when_imported

# For each module of a library, the function of `patches` that is to be given it.
_PATCHES = {
    "torch": "patch_torch",
    "transformers.modeling_utils": "patch_transformers",
    "accelerate.big_modeling": "patch_accelerate",
    "peft.tuners.tuners_utils": "patch_peft",
}


def start() -> None:
    """Imports none of the libraries, but waits for the script to do so."""

    def patch(name: str) -> None:
        patches = importlib.import_module("distopt.torch.tape.patches")
        getattr(patches, _PATCHES[name])(importlib.import_module(name))

    when_imported(_PATCHES, patch)

"""Records the ops that make and write meta tensors, from `import distopt` on.

A meta tensor has no values, and keeps no trace of its initialisation. So each meta storage gets a
tape of `events`, which `distopt.torch.meta` replays. The `kernels` see every op on the meta device,
whatever code runs it. The `patches` add the ops that libraries skip on that device, or run on the
CPU first.

The tape only watches: every op gives the same result with the tape as without it.
"""

import importlib

from distopt.torch.tape.imports import when_imported

# Maps a library's module to the function in `patches` that patches it.
_PATCHES = {
    "torch": "patch_torch",
    "transformers.modeling_utils": "patch_transformers",
    "accelerate.big_modeling": "patch_accelerate",
    "peft.tuners.tuners_utils": "patch_peft",
}


def start() -> None:
    """Patches each library as soon as the script has imported it. It imports no library itself."""

    def patch(name: str) -> None:
        patches = importlib.import_module("distopt.torch.tape.patches")
        getattr(patches, _PATCHES[name])(importlib.import_module(name))

    when_imported(_PATCHES, patch)

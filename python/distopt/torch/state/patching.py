"""Gives a drawn tensor the parts that its constructor has set, such as a padding row."""

import torch
from torch.utils.dlpack import from_dlpack

from distopt.runtime.dlpack import CPU
from distopt.torch.ir.values import Distribution, Patch
from distopt.torch.ranks.boxes import Ranges, chunks, whole
from distopt.torch.ranks.processes import Processes


def write_patched(processes: Processes, name: str, sample: str, distribution: Distribution) -> None:
    """Fills `name` from the draw of `sample`.

    An embedding may be larger than a rank's whole share, so where it can, each process patches
    only its own shard.
    """
    home = processes.home
    assert home
    if processes.job.size > 1 and sample == name and home.slots[name].shape:
        wanted = home.session.shard_to_write(name)
        with home.session.buffer(name) as buffer:
            own = [shard for shard in buffer.shards() if shard.ranges == wanted]
            is_idle = not all(wanted)
            copies = [from_dlpack(shard.__dlpack__(dl_device=CPU, copy=True)) for shard in own]
        if all(processes.agree("setting initial values", lambda: is_idle or bool(copies))):
            values = copies[0] if copies else torch.empty(0, device="cpu")
            for patch in distribution.patches if values.numel() else ():
                _apply(patch, values, wanted, home.slots[name].shape)
            home.session.write_shard(name, values.data_ptr(), values.nbytes)
            return
    home[name] = distribution.patched(home[sample])


def _apply(patch: Patch, values: torch.Tensor, shard: Ranges, shape: list[int]) -> None:
    with torch.device("cpu"):
        # For each dim, the place of each global index in the shard, or -1.
        places = [torch.full([size], -1) for size in shape]
        for place, runs in zip(places, shard, strict=True):
            own = torch.cat([torch.arange(run.start, run.stop) for run in runs])
            place[own] = torch.arange(len(own))
        for box in chunks(whole(patch.shape)):
            offsets = torch.tensor([patch.offset])
            for run, stride in zip(box, patch.strides, strict=True):
                offsets = (offsets[:, None] + torch.arange(run.start, run.stop) * stride).flatten()
            indices = zip(places, torch.unravel_index(offsets, shape), strict=True)
            local = torch.stack([place[index] for place, index in indices])
            values[tuple(local[:, (local >= 0).all(0)])] = patch.value

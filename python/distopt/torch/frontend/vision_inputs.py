"""The inputs of Hugging Face's vision-language models whose values their Python code reads.

The images' sizes decide shapes, so a model is captured for their values, as it is for a flag's.
Positions in three dims come from a loop over each row's tokens, which the host runs before a step.
"""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import torch

_SIZES = ("image_grid_thw", "video_grid_thw", "image_sizes", "spatial_shapes")
_FIND_POSITIONS = "compute_3d_position_ids"


class ImageSizes(str):
    """The elements of such a tensor. They are a text, since a number that changes is a setting."""


def restored(value: Any) -> Any:
    """Returns what the model is to get for a value of the batch."""
    if type(value) is not ImageSizes:
        return value
    elements, dtype = json.loads(value)
    return torch.tensor(elements, dtype=getattr(torch, dtype))


def for_capture(model: torch.nn.Module, batch: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the batch with `ImageSizes`, and with the positions that the model would compute."""
    sizes = {name: x for name in _SIZES if isinstance(x := batch.get(name), torch.Tensor)}
    if not sizes or any(x.is_meta or x.is_floating_point() for x in sizes.values()):
        return batch
    texts = {
        name: ImageSizes(json.dumps([x.tolist(), str(x.dtype).removeprefix("torch.")]))
        for name, x in sizes.items()
    }
    return {**batch, **texts, **_positions(model, batch)}


def _positions(model: torch.nn.Module, batch: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    owner = next((x for x in model.modules() if hasattr(type(x), _FIND_POSITIONS)), None)
    if (
        owner is None
        or batch.get("mm_token_type_ids") is None
        or batch.get("position_ids") is not None
    ):
        return {}
    find = getattr(owner, _FIND_POSITIONS)
    taken = inspect.signature(find).parameters
    positions = find(
        **{name: batch.get(name) for name, x in taken.items() if x.kind is not x.VAR_KEYWORD}
    )
    return {} if positions is None else {"position_ids": positions}

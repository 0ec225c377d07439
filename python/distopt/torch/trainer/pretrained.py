"""Loads Hugging Face's folders into the ranks and saves them, a part of a tensor at a time."""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from distopt.runtime.errors import Error
from distopt.runtime.native import encode_path
from distopt.torch.pretrained import peft_models, reading, writing
from distopt.torch.pretrained.lazy import LazyTensor
from distopt.torch.ranks.boxes import Box, Index, Ranges, chunks, overlaps, whole
from distopt.torch.ranks.gathering import Reader, on_first_process
from distopt.torch.source.names import without_wrappers
from distopt.torch.trainer.follower import Follower
from distopt.torch.trainer.tasks import Example

Folder = str | os.PathLike[str]

_SAVING, _LOADING = "saving pretrained weights", "loading pretrained weights"


def load(follower: Follower, example: Example, folder: Folder, weights_only: bool) -> None:
    """All checks come before anything changes."""
    if not weights_only:
        raise Error(
            f"{folder}: error: it has weights but no checkpoint, so a run cannot resume from it"
            "\nnote: to start from those weights, pass weights_only=True"
        )
    follower.synchronize(_LOADING, example)
    model, agree, home = _model_of(follower), follower.processes.agree, follower.programs.home
    found: list[reading.Contents] = []
    with contextlib.ExitStack() as closing:

        def check() -> None:
            found.append(reading.read(model, Path(folder), follower.variants.meta.drawn, closing))
            for name, tensor in follower.state.items():
                if tensor in found[0].sources:
                    shard = home.session.shard_to_write(name)
                    _check_values(folder, found[0].sources[tensor], tensor.dtype, shard)

        agree(_LOADING, check)
        (contents,) = found
        for warning in contents.warnings:
            warnings.warn(f"{os.fspath(folder)}: {warning}", stacklevel=5)
        names = [name for name, tensor in follower.state.items() if tensor in contents.sources]
        loaded = {}
        try:
            # A shard is held twice while it is written. A rank's memory is untouched until then,
            # so the peak is lowest if the largest come first.
            for name in sorted(names, key=lambda each: -follower.state[each].nbytes):
                values, *_ = contents.sources[follower.state[name]].values()
                _write(follower, name, values)
                loaded[name] = follower.state[name]
        finally:
            follower.weights.note_load(loaded, has_moments=False)
            follower.variants.meta.note_load(loaded, follower.state)
    for module, state in contents.extra_states.items():
        module.set_extra_state(state)
    if contents.conversions is not None:
        peft_models.base_of(model)._weight_conversions = contents.conversions
    agree(_LOADING)


def save(follower: Follower, example: Example, folder: Folder, options: Mapping[str, Any]) -> None:
    follower.synchronize(_SAVING, example)
    follower.require_values()
    model, saved = _model_of(follower), set[str]()

    def write(read: Reader) -> None:
        def read_and_note(name: str, box: Box) -> torch.Tensor:
            saved.add(name)
            return read(name, box)

        if not encode_path(folder):
            raise Error("save_pretrained needs the name of a folder")
        # Loaders tell tied tensors on the meta device by their names, and not by their memory.
        lazy = {
            id(x): LazyTensor(x.shape, x.dtype, functools.partial(read_and_note, name), "meta")
            for name, x in follower.state.items()
        }
        own = model.state_dict(keep_vars=True)
        state = {without_wrappers(key): lazy.get(id(x), x) for key, x in own.items()}
        writing.write(model, state, Path(folder), {**_default_options(follower), **options})

    on_first_process(follower.processes, _SAVING, write)
    if peft_models.adapters_of(model) and follower.processes.job.process == 0:
        base = {x for tensors in peft_models.base_targets(model).values() for x in tensors}
        lost = follower.weights.written - saved
        if names := [name for name, x in follower.state.items() if name in lost and x in base]:
            warnings.warn(
                f"the run has changed {reading.listed(names)}, which an adapter's file does not "
                "hold; save a checkpoint, or the model that merge_and_unload() gives",
                stacklevel=4,
            )


def _model_of(follower: Follower) -> Any:
    return getattr(follower.model, "_orig_mod", follower.model)


def _default_options(follower: Follower) -> dict[str, Any]:
    """PEFT would leave out a base model's embeddings even if they are trained."""
    model = _model_of(follower)
    if not (peft_models.is_peft_model(model) and hasattr(model, "get_output_embeddings")):
        return {}
    changed = {follower.state.get(name) for name in follower.weights.written}
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    originals = (getattr(layer, "original_module", layer) for layer in layers)
    weights = [x.weight for x in originals if hasattr(x, "weight")]
    return {"save_embedding_layers": True} if changed.intersection(weights) else {}


def _chunks_of(shard: Ranges, shape: torch.Size) -> Iterator[tuple[Index, Box]]:
    """Yields a shard's chunks, each after its place in the shard's memory."""
    for _, box in overlaps(shard, whole(shape)):
        for chunk in chunks(box):
            yield from overlaps(shard, chunk)


def _check_values(
    folder: Folder, sources: Mapping[str, LazyTensor], dtype: torch.dtype, shard: Ranges
) -> None:
    """Reads the shard only if it may overflow, or if the files have a tied weight twice."""
    (key, first), *others = sources.items()
    # The ranges of bfloat16 and float32 differ only by rounding.
    may_overflow = (
        dtype.is_floating_point and torch.finfo(first.dtype).max / 2 > torch.finfo(dtype).max
    )
    for _, box in _chunks_of(shard, first.shape) if may_overflow or others else ():
        values = first.read(box)
        converted = values.to(dtype)
        if may_overflow and (converted.isinf() & values.isfinite()).any():
            raise Error(f'{folder}: error: "{key}" has values that {dtype} cannot hold')
        for other, tied in others:
            if not converted.allclose(tied.read(box).to(dtype), rtol=0, atol=0, equal_nan=True):
                raise Error(
                    f'{folder}: error: "{key}" and "{other}" differ, but the model ties them; '
                    "build it with tie_word_embeddings=False"
                )


def _write(follower: Follower, name: str, source: LazyTensor) -> None:
    home = follower.programs.home
    shard = home.session.shard_to_write(name)
    shape = [sum(map(len, runs)) for runs in shard]
    values = torch.empty(shape, dtype=home.slots[name].dtype, device="cpu")

    def read() -> None:
        for place, box in _chunks_of(shard, source.shape):
            values[place] = source.read(box)

    follower.processes.agree(_LOADING, read)
    home.session.write_shard(name, values.data_ptr(), values.nbytes)

"""The files of a folder of weights: one file, or shards with an index."""

import json
import math
import mmap
import os
import pickle
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import torch

from distopt.runtime.errors import Error
from distopt.torch.pretrained.lazy import LazyTensor, as_lazy
from distopt.torch.ranks.boxes import Box, chunks, index_of, shape_of, whole
from distopt.torch.ranks.tensors import DTYPES, bytes_of

# These are in the order in which transformers and PEFT prefer them.
MODEL_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")

_LENGTH_BYTES = 8
# A mapped page counts as the process's memory, so only this much of a file is mapped at a time.
_WINDOW_BYTES = 2**23


def find(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if os.path.lexists(folder / name)), None)


def read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
    except (OSError, ValueError) as cause:
        raise _unreadable(path, cause) from cause
    if not isinstance(contents, dict):
        raise Error(f"{path}: error: it is not a JSON object")
    return contents


def open_tensors(path: Path, closing: ExitStack) -> dict[str, LazyTensor]:
    """Opens a file or an index. A file that is replaced meanwhile keeps its earlier values."""
    if path.suffix != ".json":
        return _open_file(path, closing)
    listed = read_json(path).get("weight_map")
    if not isinstance(listed, dict) or not all(isinstance(x, str) for x in listed.values()):
        raise Error(f"{path}: error: it has no weight_map, so it is not an index")
    files = {name: _open_file(path.parent / name, closing) for name in sorted({*listed.values()})}
    for key, name in listed.items():
        if key not in files[name]:
            raise Error(f'{path}: error: it puts "{key}" in "{name}", which lacks it')
    unlisted = {key: tensor for tensors in files.values() for key, tensor in tensors.items()}
    return unlisted | {key: files[name][key] for key, name in listed.items()}


def write_safetensors(
    tensors: Mapping[str, torch.Tensor], path: str | Path, metadata: Mapping[str, str]
) -> None:
    """Does what safetensors' `save_file` does, but reads only a chunk of a tensor at a time."""
    # With the wider types first, every tensor is aligned.
    order = sorted(tensors, key=lambda key: -tensors[key].itemsize)
    type_names = {dtype: name for name, dtype in DTYPES.items()}
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for key in order:
        tensor, start = tensors[key], end
        end += tensor.numel() * tensor.itemsize
        header[key] = {
            "dtype": type_names[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    with Path(path).open("wb") as file:
        file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        for tensor in (as_lazy(tensors[key]) for key in order):
            file.writelines(bytes_of(tensor.read(box)) for box in chunks(whole(tensor.shape)))
        file.flush()
        os.fsync(file.fileno())


def _open_file(path: Path, closing: ExitStack) -> dict[str, LazyTensor]:
    from safetensors import SafetensorError, safe_open

    try:
        file = closing.enter_context(path.open("rb"))
        start = file.read(_LENGTH_BYTES)
        if start == b"version ":
            raise Error(
                f"{path}: error: it is only Git LFS's pointer to a file; run `git lfs pull`"
            )
        if path.suffix == ".bin":
            return _open_pickle(path)
        # The library checks the header, but cannot read a slice without keeping its pages.
        safe_open(path, "numpy")
        header = json.loads(file.read(int.from_bytes(start, "little")))
    except (OSError, SafetensorError) as cause:
        raise _unreadable(path, cause) from cause
    header.pop("__metadata__", None)
    for key, entry in header.items():
        if entry["dtype"] not in DTYPES:
            raise Error(
                f'{path}: error: "{key}" has the type {entry["dtype"]}, which distopt does not '
                "train; load the model with from_pretrained, which dequantizes it"
            )
    return {key: _mapped(file, file.tell(), entry) for key, entry in header.items()}


def _open_pickle(path: Path) -> dict[str, LazyTensor]:
    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, RuntimeError, EOFError) as cause:
        raise Error(f"{path}: error: it is damaged, or holds more than tensors") from cause
    if not isinstance(state, dict):
        raise Error(f"{path}: error: it is not a state_dict")
    return {key: as_lazy(x) for key, x in state.items() if isinstance(x, torch.Tensor)}


def _mapped(file: BinaryIO, data_start: int, entry: Mapping[str, Any]) -> LazyTensor:
    dtype, shape = DTYPES[entry["dtype"]], entry["shape"]
    row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def rows_at(first: int, count: int) -> torch.Tensor:
        start = data_start + entry["data_offsets"][0] + first * row_bytes
        skipped = start % mmap.ALLOCATIONGRANULARITY
        try:
            window = mmap.mmap(
                file.fileno(),
                skipped + count * row_bytes,
                access=mmap.ACCESS_COPY,
                offset=start - skipped,
            )
        except (OSError, ValueError) as cause:
            raise _unreadable(file.name, cause) from cause
        # Older files do not align their tensors, so the elements are copied as bytes.
        data = torch.frombuffer(window, dtype=torch.uint8, offset=skipped)
        return data.view(count, *shape[1:], dtype.itemsize)

    def read(box: Box) -> torch.Tensor:
        rows, *rest = box or [range(1)]
        sizes = shape_of((rows, *rest))
        values = torch.empty(*sizes, dtype.itemsize, dtype=torch.uint8, device="cpu")
        step = max(_WINDOW_BYTES // row_bytes, 1)
        for done in range(0, len(rows), step):
            part = values[done : done + step]
            part.copy_(rows_at(rows[done], len(part))[:, *index_of(tuple(rest))])
        return values.view(-1).view(dtype).view(shape_of(box))

    return LazyTensor(shape, dtype, read)


def _unreadable(path: object, cause: Exception) -> Error:
    return Error(f"{path}: error: cannot read: {getattr(cause, 'strerror', None) or cause}")

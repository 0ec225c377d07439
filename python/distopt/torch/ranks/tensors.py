"""A session's tensors, as PyTorch tensors."""

from dataclasses import dataclass

import torch

from distopt.runtime.errors import Error
from distopt.runtime.native import load_library
from distopt.runtime.session import Session

DTYPES = {
    "BOOL": torch.bool,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "U8": torch.uint8,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}


@dataclass(frozen=True)
class Slot:
    shape: list[int]
    dtype: torch.dtype
    role: str
    # Whether a step writes it.
    is_written: bool
    # The tensor whose values it has in another type, if any.
    copy_of: str | None
    # Whether it is an input whose dim 0 counts the batch's rows.
    has_rows: bool


class Tensors:
    """Reads and writes global tensors by name; the runtime shards and gathers them."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.slots = {
            entry["name"]: Slot(
                entry["shape"],
                DTYPES[entry["dtype"]],
                *(entry[key] for key in ("role", "written", "copy_of", "has_rows")),
            )
            for entry in session.tensors()
        }

    def __contains__(self, name: str) -> bool:
        return name in self.slots

    def __getitem__(self, name: str) -> torch.Tensor:
        tensor = self._empty(name)
        self.session.read(name, tensor.data_ptr(), tensor.nbytes)
        return tensor

    def inputs_with_rows(self) -> set[str]:
        return {name for name, slot in self.slots.items() if slot.has_rows}

    def written(self) -> set[str]:
        return {name for name, slot in self.slots.items() if slot.is_written}

    def read_alone(self, name: str) -> torch.Tensor | None:
        """Returns the tensor, if this process can read it with no help from the others."""
        tensor = self._empty(name)
        return tensor if self.session.read_alone(name, tensor.data_ptr(), tensor.nbytes) else None

    def __setitem__(self, name: str, value: torch.Tensor | float) -> None:
        tensor = self._exportable(name, value)
        if list(tensor.shape) != (shape := self.slots[name].shape):
            raise Error(f'"{name}" has the shape {list(tensor.shape)}, not {shape}')
        self.session.write(name, tensor)

    def write_rows(self, name: str, rows: range, value: torch.Tensor) -> None:
        self.session.write(name, self._exportable(name, value), rows.start)

    def _empty(self, name: str) -> torch.Tensor:
        # A read fills PyTorch's own memory, since storage from DLPack cannot be resized.
        return torch.empty(self.slots[name].shape, dtype=self.slots[name].dtype, device="cpu")

    def _exportable(self, name: str, value: torch.Tensor | float) -> torch.Tensor:
        tensor = torch.as_tensor(value, dtype=self.slots[name].dtype, device="cpu")
        return tensor.detach().resolve_neg()


def checksum_of(tensor: torch.Tensor) -> int:
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return int(load_library().distoptChecksum(dense.data_ptr(), dense.nbytes))


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """Returns a CPU tensor's elements in row-major order."""
    # A stride of a dim of size 1 may be anything, and would keep a view from changing the type.
    flat = tensor.contiguous().as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).numpy().data

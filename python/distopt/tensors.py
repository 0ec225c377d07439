"""A session's tensors, as PyTorch tensors."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from distopt.errors import Error
from distopt.session import Session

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
class _Slot:
    shape: list[int]
    dtype: torch.dtype


class Tensors:
    """Reads and writes whole tensors by name; the runtime cuts and joins them."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._slots = {
            entry["name"]: _Slot(entry["shape"], DTYPES[entry["dtype"]])
            for entry in session.tensors()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._slots

    def __getitem__(self, name: str) -> torch.Tensor:
        slot = self._slots[name]
        tensor = torch.empty(slot.shape, dtype=slot.dtype, device="cpu")
        self.session.read(name, tensor.data_ptr(), tensor.nbytes)
        return tensor

    def __setitem__(self, name: str, value: torch.Tensor | float) -> None:
        tensor = self._dense(name, value)
        if list(tensor.shape) != (shape := self._slots[name].shape):
            raise Error(f'"{name}" has the shape {list(tensor.shape)}, not {shape}')
        self.session.write(name, tensor.data_ptr(), tensor.nbytes)

    def write_rows(self, name: str, rows: range, value: torch.Tensor) -> None:
        tensor = self._dense(name, value)
        self.session.write_rows(name, rows, tensor.data_ptr(), tensor.nbytes)

    def are_equal_on_all(self, values: Mapping[str, torch.Tensor]) -> bool:
        """Whether all processes have these values. All must ask, with the names in one order."""
        tensors = (self._dense(name, value) for name, value in values.items())
        return all(self.session.is_equal_on_all(x.data_ptr(), x.nbytes) for x in tensors)

    def _dense(self, name: str, value: torch.Tensor | float) -> torch.Tensor:
        tensor = torch.as_tensor(value, dtype=self._slots[name].dtype, device="cpu")
        return tensor.detach().resolve_neg().contiguous()

"""Finds out who shares the host memory of a user's tensor, and frees that memory for a while."""

import functools
import gc
from collections import defaultdict
from collections.abc import Collection

import torch

from distopt.torch.storage import arrays

Tensor = torch.Tensor

# This attribute marks a private tensor that only keeps another tensor's memory alive.
_HIDDEN = "_distopt_hidden"
# This attribute marks a storage that no NumPy array or buffer can reach.
_UNSEEN = "_distopt_unseen"
_AWAY = (
    "this tensor's values are on distopt's ranks, and it was used in a way that does not fetch "
    "them; use tensor.detach() in its place"
)


def storage_of(tensor: Tensor) -> int:
    """Identifies the tensor's storage. It does not count as a use of the tensor."""
    return int(torch._C._storage_address(tensor))  # type: ignore[attr-defined]


def has_other_users(tensor: Tensor) -> bool:
    """Whether a view, an array, autograd, another thread or another process has its memory."""
    storage = tensor.untyped_storage()
    # The tensor is one user of the storage, and the object just made is another.
    is_viewed = torch._C._storage_Use_Count(storage._cdata) > 2
    return is_viewed or Tensor._use_count(tensor) > 1 or _is_foreign(tensor)


def look_for_arrays(tensors: Collection[Tensor]) -> None:
    """Tells parameters that share memory with an array from parameters that are mapped from a file.

    Both kinds have borrowed their memory, but a file of weights is far too large to copy in each
    step.
    """
    storages = (x.untyped_storage() for x in tensors if isinstance(x, torch.nn.Parameter))
    borrowed = [each for each in storages if not each.resizable() and _UNSEEN not in vars(each)]
    spans = arrays.live_spans() if borrowed else []
    for storage in borrowed:
        begin, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        vars(storage)[_UNSEEN] = not any(low < end and begin < high for low, high in spans)


def note_own(tensor: Tensor) -> None:
    """Marks memory that distopt has just allocated, so that `look_for_arrays` can skip it."""
    vars(tensor.untyped_storage())[_UNSEEN] = True


def find_aliases(tensors: Collection[Tensor]) -> dict[int, list[Tensor]]:
    """Maps each tensor's `id` to the other Python tensors over its memory. This walks the heap.

    A tensor is left out if its memory can be reached without PyTorch.
    """
    found: dict[int, list[Tensor]] = defaultdict(list)
    for each in gc.get_objects():
        if issubclass(type(each), Tensor) and torch._C._has_storage(each):
            found[storage_of(each)].append(each)
    aliases = {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        others = [
            each
            for each in found[storage._cdata]
            if each is not tensor and _HIDDEN not in vars(each)
        ]
        # NumPy's view of a tensor forbids it to be resized, and DLPack's holds the tensor.
        is_exported = others and (
            not storage.resizable() or any(Tensor._use_count(x) > 1 for x in others)
        )
        if not (is_exported or _is_foreign(tensor) or gc.get_freeze_count()):
            aliases[id(tensor)] = others
    return aliases


def placeholder(shape: Collection[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Returns a tensor with no memory. Every use of it raises, so nothing reads old values."""
    return _unreadable(dtype, device).expand(tuple(shape))


def placeholder_like(tensor: Tensor) -> Tensor:
    return placeholder(tensor.shape, tensor.dtype, tensor.device).detach()


def hide(tensor: Tensor) -> Tensor:
    """Swaps the tensor's data for a placeholder, and returns a tensor that holds the old memory."""
    with torch._C.DisableTorchFunction():
        hidden, tensor.data = tensor.data, placeholder(tensor.shape, tensor.dtype, tensor.device)
    vars(hidden)[_HIDDEN] = True
    return hidden


def is_placeholder(tensor: Tensor) -> bool:
    if tensor.is_meta:
        return False
    return storage_of(tensor) == storage_of(_unreadable(tensor.dtype, tensor.device))


def replace_memory(tensor: Tensor, other: Tensor) -> None:
    """Gives `tensor` the memory of `other`. The model and the optimizer keep the same object."""
    if tensor.is_meta:
        # PyTorch's `.data` cannot move a tensor off the meta device.
        torch._C._swap_tensor_impl(tensor, other.detach().requires_grad_(tensor.requires_grad))
    else:
        tensor.data = other


@functools.cache
def _unreadable(dtype: torch.dtype, device: torch.device) -> Tensor:
    tensor = torch.empty((), dtype=dtype, device=device)
    torch._C._set_storage_data_ptr_access_error_msg(tensor.untyped_storage()._cdata, _AWAY)
    return tensor


def _is_foreign(tensor: Tensor) -> bool:
    """Whether another process or an array may own its memory."""
    storage = tensor.untyped_storage()
    is_borrowed = not storage.resizable() and not vars(storage).get(_UNSEEN)
    return is_borrowed or (storage.device.type == "cpu" and storage.is_shared())

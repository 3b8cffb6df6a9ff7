"""Where a tensor's memory is, and a fingerprint of what it holds."""

from __future__ import annotations

import contextlib
import ctypes
import zlib
from typing import Any, Iterable, Iterator

import torch

# Inside this, a tensor subclass or a function mode does not hear of the tracer's own calls.
unobserved = torch._C.DisableTorchFunction

_CRC_BYTES = 32 * 1024  # above this, torch's vectorised sum is quicker than a CRC
_COLUMNS = 1021  # a prime, so that moving rows of any usual length moves values between columns
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_PLAIN_DISPATCH = getattr(torch.Tensor, "__torch_dispatch__", None)
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 0)


def tensors_in(values: Iterable[Any]) -> Iterator[Any]:
    """The tensors among the values, and in those of them that are lists or tuples of tensors."""
    for value in values:
        # Not isinstance, which would run the code of proxies and lazy objects.
        if issubclass(type(value), torch.Tensor):
            yield value
        elif type(value) in (list, tuple) and value and issubclass(type(value[0]), torch.Tensor):
            yield from (item for item in value if issubclass(type(item), torch.Tensor))


def is_inference(tensor: Any) -> bool:
    return hasattr(tensor, "is_inference") and bool(tensor.is_inference())


def version_of(tensor: Any) -> int | None:
    return None if is_inference(tensor) else int(tensor._version)


def address_of(tensor: Any) -> int:
    """The start of the storage, which all aliases share, or 0 if the tensor has none to read."""
    kind = type(tensor)
    if kind is not torch.Tensor and getattr(kind, "__torch_dispatch__", None) is not _PLAIN_DISPATCH:
        return 0
    try:
        return max(0, int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()))
    except RuntimeError:  # sparse, or wrapped by torch.func
        return 0


def size_of(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def is_borrowed(tensor: Any) -> bool:
    """Whether NumPy or another owner shares the memory. Only torch 2 can tell."""
    if not hasattr(tensor, "untyped_storage"):
        return False
    storage = tensor.untyped_storage()
    return hasattr(storage, "resizable") and not storage.resizable()


def fingerprint(tensor: Any) -> int | None:
    """A checksum of the tensor's own elements, or None if they cannot be read."""
    if not address_of(tensor) or tensor.is_quantized or getattr(tensor, "is_nested", False):
        return None
    if size_of(tensor) <= _CRC_BYTES and tensor.is_contiguous() and tensor.device.type == "cpu":
        return _crc(tensor)
    # A dispatch mode, such as a FLOP counter, must not count the tracer's sums.
    with torch._C._DisableTorchDispatch() if _dispatch_modes() else contextlib.nullcontext():
        words = _as_integers(tensor.detach())
        whole_rows = words.numel() // _COLUMNS * _COLUMNS
        sums = words[:whole_rows].view(-1, _COLUMNS).sum(0, dtype=words.dtype)
        return _crc(torch.cat([sums, words[whole_rows:]]).cpu())


def _crc(tensor: Any) -> int:
    return zlib.crc32(ctypes.string_at(tensor.data_ptr(), size_of(tensor)))


def _as_integers(tensor: Any) -> Any:
    """The elements' bits in the order of memory, without a copy unless there are gaps."""
    if not tensor.is_contiguous():
        axes = sorted((axis for axis in zip(tensor.stride(), tensor.shape) if axis[0]), reverse=True)
        tensor = tensor.as_strided([size for _, size in axes], [stride for stride, _ in axes]).contiguous()
    tensor = tensor.as_strided([tensor.numel()], [1]).resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor).view(-1)
    return tensor.view(_INTEGERS[tensor.element_size()])

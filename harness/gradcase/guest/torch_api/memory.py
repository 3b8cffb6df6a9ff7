"""Where a tensor's memory is, and a fingerprint of what it holds."""

from __future__ import annotations

import contextlib
import ctypes
import operator
import zlib
from typing import Any, Iterable, Iterator, Union

import torch

# Inside this, a tensor subclass or a function mode does not hear of the tracer's own calls.
unobserved = torch._C.DisableTorchFunction

# The bytes of a small tensor, which are quickest to take and to compare, or else a checksum.
Fingerprint = Union[bytes, int]

TELLS_BORROWED = hasattr(getattr(torch, "UntypedStorage", None), "resizable")  # from torch 2.3

_FEW_BYTES = 128 << 10
_COLUMNS = 1021  # a prime, so that moving rows of any usual length moves values between columns
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Subclasses and modes that take over dispatch came in torch 1.10 and 1.13.
_PLAIN_DISPATCH = getattr(torch.Tensor, "__torch_dispatch__", None)
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
# ctypes.string_at, without its wrapper in Python.
_bytes_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
_view_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_READ_ONLY = 0x100  # PyBUF_READ
_detach = torch.Tensor.detach
_data = torch.Tensor.data
is_jit_tracing = torch._C._get_tracing_state
_is_capturing = getattr(torch.cuda, "is_current_stream_capturing", lambda: False)  # from torch 1.12
_is_on_cpu: Any = (
    operator.attrgetter("is_cpu") if hasattr(torch.Tensor, "is_cpu") else lambda t: t.device.type == "cpu"
)
_is_nested: Any = operator.attrgetter("is_nested") if hasattr(torch.Tensor, "is_nested") else lambda _: False
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 0)


def tensors_in(values: Iterable[Any]) -> Iterator[Any]:
    """The tensors among the values, and in those of them that are lists or tuples of tensors."""
    for value in values:
        # Not isinstance, which would run the code of proxies and lazy objects.
        if issubclass(type(value), torch.Tensor):
            yield value
        elif type(value) in (list, tuple) and value and issubclass(type(value[0]), torch.Tensor):
            yield from (item for item in value if issubclass(type(item), torch.Tensor))


def address_of(tensor: Any) -> int:
    """The start of the storage, which all aliases share, or 0 if the tensor has none to read."""
    kind = type(tensor)
    if kind not in _PLAIN_TYPES and getattr(kind, "__torch_dispatch__", None) is not _PLAIN_DISPATCH:
        return 0
    try:
        return max(0, int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()))
    except RuntimeError:  # sparse, or wrapped by torch.func
        return 0


def detached(tensor: Any) -> Any:
    """A dispatch mode that counts or records operators does not hear of it."""
    if not (_dispatch_modes() or is_jit_tracing()) or not address_of(tensor):
        return _detach(tensor)
    with out_of_sight():
        return _detach(tensor)


def unversioned(tensor: Any) -> Any:
    """An alias with a version counter of its own, which no write to the tensor raises."""
    with out_of_sight():
        if not getattr(tensor, "is_inference", bool)():
            return _data.__get__(tensor)
        with torch.inference_mode(False):  # an inference tensor has no counter at all
            storage = getattr(tensor, "untyped_storage", tensor.storage)()
            alias = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            return torch.Tensor.set_(alias, storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def is_borrowed(tensor: Any) -> bool:
    """Whether NumPy or another owner shares the memory."""
    return TELLS_BORROWED and not tensor.untyped_storage().resizable()


def is_in_graph_capture(tensor: Any) -> bool:
    """While a CUDA graph is captured, no value may be copied to the CPU."""
    return bool(tensor.is_cuda and _is_capturing())


def is_readable(tensor: Any) -> bool:
    """Whether its values can be read now, without a trace in the run. torch.jit.trace would record it."""
    is_exotic = tensor.is_quantized or _is_nested(tensor)
    return bool(address_of(tensor) and not (is_exotic or is_jit_tracing() or is_in_graph_capture(tensor)))


def copy_of_bytes(tensor: Any) -> bytes | None:
    """For a small, dense tensor on the CPU that has an address. This is the quickest fingerprint by far."""
    if is_jit_tracing() or not _is_on_cpu(tensor) or _is_nested(tensor) or tensor.is_quantized:
        return None
    size = tensor.numel() * tensor.element_size()
    if size > _FEW_BYTES or not (tensor.is_contiguous() or _is_dense(tensor)):
        return None
    return _bytes_at(tensor.data_ptr(), size)  # type: ignore[no-any-return]


def holds_bytes(start: int, contents: bytes) -> bool:
    """Compares in place, without a copy."""
    return contents.startswith(_view_at(start, len(contents), _READ_ONLY))


def fingerprint(tensor: Any) -> int | None:
    """A checksum of the tensor's own elements, or None if they cannot be read."""
    if not is_readable(tensor):
        return None
    if (contents := copy_of_bytes(tensor)) is not None:
        return zlib.crc32(contents)
    if not hasattr(tensor, "resolve_neg"):  # below torch 1.10
        return _crc(tensor.detach().cpu().contiguous())
    with out_of_sight():
        return _crc_of_column_sums(tensor, _is_dense(tensor))


def matches(tensor: Any, earlier: Fingerprint) -> bool | None:
    """None if the tensor cannot be read now."""
    if type(earlier) is bytes and address_of(tensor) and (contents := copy_of_bytes(tensor)) is not None:
        return contents == earlier
    current = fingerprint(tensor)
    return None if current is None else current == earlier


def _is_dense(tensor: Any) -> bool:
    return bool(tensor.is_contiguous() or (tensor.dim() == 2 and tensor.stride() == (1, tensor.size(0))))


@contextlib.contextmanager
def out_of_sight() -> Iterator[None]:
    """A FLOP counter, say, must not count the tracer's arithmetic, nor a torch.func transform wrap it."""
    dispatch = "_DisableTorchDispatch" if _dispatch_modes() else ""
    with untraced_by_jit(), _guard(dispatch), _guard("_DisableFuncTorch"):
        yield


@contextlib.contextmanager
def untraced_by_jit() -> Iterator[None]:
    if recording := is_jit_tracing():
        torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        if recording:
            torch._C._set_tracing_state(recording)


@contextlib.contextmanager
def _guard(name: str) -> Iterator[None]:
    """One of torch's guards, if this release has it. Up to 2.0, they hold for as long as they live."""
    guard = getattr(torch._C, name, contextlib.nullcontext)()
    with guard if hasattr(guard, "__enter__") else contextlib.nullcontext():
        try:
            yield
        finally:
            del guard


def _crc(tensor: Any, start: int = 0) -> int:
    return zlib.crc32(_bytes_at(tensor.data_ptr(), tensor.numel() * tensor.element_size()), start)


def _crc_of_column_sums(tensor: Any, is_dense: bool) -> int:
    """Lays the elements' bits out in rows, in the order of memory, and reads them once on their device."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.detach().resolve_conj())
    integers = _INTEGERS[tensor.element_size()]
    words = tensor.resolve_neg().view(integers)
    if not is_dense:
        # Permuted and expanded tensors need no copy; only those with gaps do.
        axes = sorted([axis for axis in zip(words.stride(), words.shape) if axis[0]], reverse=True)
        words = words.as_strided([size for _, size in axes], [stride for stride, _ in axes]).contiguous()
    rows, rest = divmod(words.numel(), _COLUMNS)
    sums = words.as_strided((rows, _COLUMNS), (_COLUMNS, 1)).sum(0, dtype=integers)
    tail = words.as_strided((rest,), (1,), words.storage_offset() + rows * _COLUMNS)
    return _crc(tail.cpu(), _crc(sums.cpu()))

"""Finds the write behind a failed backward below torch 1.10, where saved tensors cannot be seen.

Type, shape and version are too little to go by: harmless writes match them all the time. But these
releases save a tensor as a second one on the same storage. So a write is suspect only if its storage
had another holder then, and at the error still has one that is no Python tensor.
"""

from __future__ import annotations

import collections
import ctypes
import dataclasses
import functools
import gc
import re
import sys
from types import FrameType
from typing import Any, Callable, Iterable, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from gradcase.tracer import advice, memory, methods
from gradcase.tracer.diagnosis import DDP_FILE, places_of_write
from gradcase.tracer.findings import Finding
from gradcase.tracer.frames import Owner, Stack, capture, owner_of
from gradcase.tracer.lines import LineTracer, TraceFunction
from gradcase.tracer.naming import Names
from gradcase.tracer.patches import Patches
from gradcase.tracer.version_error import type_name

_WRITES_KEPT = 4096
_MESSAGE = re.compile(
    r"\[(\S+) \[([\d, ]*)\]\](?:, which is output \d+ of (\S+),)? is at version (\d+); expected version (\d+)"
)
_VIEW_NODE = re.compile(
    r"(Alias|AsStrided|Diagonal|Expand|Permute|Select|Slice|Split|SplitWithSizes|Squeeze|T|Transpose"
    r"|Unbind|Unfold|Unsqueeze|View)Backward\d*"
)


class _Saved(NamedTuple):
    """What torch's error says of the tensor."""

    type: str
    shape: tuple[int, ...]
    node: str | None  # its grad_fn when it was saved
    version: int
    expected: int


class _Target(NamedTuple):
    """A tensor just before a write. This keeps neither its memory nor its graph alive."""

    storage: Any
    type: str
    shapes: tuple[tuple[int, ...], ...]  # its own and its base's
    node: str | None  # the base's grad_fn
    version: int
    is_shared: bool


class _Write(NamedTuple):
    target: _Target
    version: int  # afterwards
    stack: Stack | None  # None if nothing can have saved the target
    method: str | None


class RecentWrites:
    def __init__(self) -> None:
        self._writes: collections.deque[_Write] = collections.deque(maxlen=_WRITES_KEPT)

    def install(self, patches: Patches) -> None:
        for name in methods.writing_methods():
            patches.replace(torch.Tensor, name, self._recording(getattr(torch.Tensor, name), name))

    def _recording(self, original: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(original)
        def write(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            targets = _targets([tensor])
            result = original(tensor, *args, **kwargs)
            self.note(targets, sys._getframe(), method=name)
            return result

        return write

    def note(
        self,
        targets: list[tuple[Any, _Target]],
        frame: FrameType,
        line: int | None = None,
        method: str | None = None,
    ) -> None:
        """Record those of the targets that have been written since they were taken."""
        with memory.unobserved():
            for tensor, target in targets:
                if tensor._version != target.version:
                    stack = capture(frame, line, whole=True) if target.is_shared else None
                    self._writes.append(_Write(target, tensor._version, stack, method))

    def complete(self, finding: Finding) -> Finding:
        """Add the write to the finding of a version error, if the evidence leaves just one line."""
        said = _MESSAGE.search(finding.error or "")
        if said is None:
            return finding
        shape = tuple(map(int, re.findall(r"\d+", said[2])))
        suspects = self._suspects(_Saved(said[1], shape, said[3], int(said[4]), int(said[5])))
        stacks = {write.stack.outside_torch: write.stack for write in suspects if write.stack}
        if len(stacks) != 1:
            return finding
        (stack,) = stacks.values()
        mechanism = "step-before-backward" if stack.in_optimizer else finding.mechanism
        if stack.in_torch and stack.in_torch.file.endswith(DDP_FILE):
            mechanism = "ddp-buffer"
        module = Names().module_running(stack)
        return dataclasses.replace(
            finding,
            mechanism=mechanism,
            summary="a tensor that backward needed was changed in place",
            advice=advice.for_write(mechanism, stack, module, {write.method for write in suspects}),
            module=module,
            **places_of_write(stack),
        )

    def _suspects(self, saved: _Saved) -> list[_Write]:
        """The writes that may be to blame, or none if there is reason to think that it was missed."""
        writes = [write for write in list(self._writes) if write.target.type == saved.type]
        last_version = {write.target.storage.cdata: write.version for write in writes}
        first = [write for write in writes if write.target.version <= saved.expected < write.version]
        accounted_for = {write.target.storage.cdata for write in first}
        live = _live_tensors()
        for storage, tensors in live.items():
            if storage not in accounted_for and _holders(storage) > len(tensors):
                for tensor in tensors:
                    looks = (type_name(tensor), tuple(tensor.shape), memory.version_of(tensor))
                    if looks == (saved.type, saved.shape, saved.version):
                        return []
        suspects = []
        is_matched = False
        for write in first:
            storage = write.target.storage.cdata
            tensors = live.get(storage, [])
            versions = {memory.version_of(tensor) for tensor in tensors}
            # Without a Python tensor to ask, later writes may have raised the version unseen.
            may_be_at_version = saved.version in versions if tensors else write.version <= saved.version
            is_held = write.target.is_shared and _holders(storage) > len(tensors)
            if is_held and may_be_at_version and _may_be(write.target, saved):
                suspects.append(write)
                is_at_version = bool(tensors) or last_version[storage] == saved.version
                is_matched |= is_at_version and _fits(write.target, saved)
        return suspects if is_matched else []


class RecordingLineTracer(LineTracer):
    """Also records what in-place functions and `out=` do to a frame's variables.

    A subclass, so that later releases pay nothing for it.
    """

    def __init__(self, writes: RecentWrites, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._writes = writes
        self._under_way: dict[FrameType, tuple[int, list[tuple[Any, _Target]]]] = {}

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> TraceFunction | None:
        trace = super()._on_call(frame, event, argument)
        owner = owner_of(frame.f_code.co_filename)
        if trace is None and self._running and owner >= Owner.TORCH:
            return self._record if self._function(frame.f_code).writing_lines else None
        return trace

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> None:
        self._record(frame, event, argument)
        super()._on_line(frame, event, argument)
        if self._function(frame.f_code).writing_lines:
            frame.f_trace_lines = True  # even in a hot loop

    def _on_torch_line(self, frame: FrameType, event: str, argument: Any) -> None:
        self._record(frame, event, argument)
        super()._on_torch_line(frame, event, argument)

    def _record(self, frame: FrameType, event: str, argument: Any) -> None:
        if frame in self._under_way:
            line, targets = self._under_way.pop(frame)
            self._writes.note(targets, frame, line)
        if event == "line" and frame.f_lineno in self._function(frame.f_code).writing_lines:
            variables = list(frame.f_locals.values())
            self._under_way[frame] = (frame.f_lineno, _targets(memory.tensors_in(variables)))


def _targets(tensors: Iterable[Any]) -> list[tuple[Any, _Target]]:
    targets = []
    with memory.unobserved():
        for tensor in tensors:
            storage, version = _storage_of(tensor), memory.version_of(tensor)
            if storage is None or version is None:
                continue
            # Reading a view's own grad_fn would rebuild it, or raise.
            base = tensor._base if tensor._is_view() else tensor
            node = base.grad_fn.name() if base.grad_fn is not None else None
            shapes = (tuple(tensor.shape), tuple(base.shape))
            is_shared = _holders(storage.cdata) > (1 if base is tensor else 2)
            targets.append((tensor, _Target(storage, type_name(tensor), shapes, node, version, is_shared)))
    return targets


def _may_be(target: _Target, saved: _Saved) -> bool:
    """A view or a detached alias may have any shape, so only two different makers rule a target out."""
    if saved.node is None or target.node is None or _VIEW_NODE.fullmatch(saved.node):
        return True
    return target.node == saved.node and saved.shape in target.shapes


def _fits(target: _Target, saved: _Saved) -> bool:
    """Whether the saved tensor has the target's shape, or that of its transpose or of one of its slices."""
    base = target.shapes[1]
    if saved.node is not None and not _VIEW_NODE.fullmatch(saved.node):
        return saved.shape in target.shapes
    slices = [base[:axis] + base[axis + 1 :] for axis in range(len(base))]
    return saved.shape in (*target.shapes, base[::-1], *slices)


def _live_tensors() -> dict[int, list[Any]]:
    """The tensors that Python can reach, by storage."""
    tensors = [thing for thing in gc.get_objects() if issubclass(type(thing), torch.Tensor)]
    tensors += [tensor._base for tensor in tensors if tensor._is_view()]
    by_storage: dict[int, list[Any]] = {}
    for tensor in {tensor._cdata: tensor for tensor in tensors}.values():
        storage = _storage_of(tensor)
        if storage is not None:
            by_storage.setdefault(storage.cdata, []).append(tensor)
    return by_storage


def _storage_of(tensor: Any) -> Any:
    """A weak reference, which also keeps the storage's address from being used again."""
    try:
        return StorageWeakRef(tensor.storage()) if memory.address_of(tensor) else None
    except (RuntimeError, TypeError, ValueError):  # a type without a Python storage, or a lazy parameter
        return None


def _holders(storage: int) -> int:
    """The storage's reference count. These releases have no call for it; it follows the vtable pointer."""
    return ctypes.c_size_t.from_address(storage + ctypes.sizeof(ctypes.c_void_p)).value

"""Remembers the latest writes below torch 1.10, where saved tensors cannot be seen."""

from __future__ import annotations

import collections
from types import FrameType
from typing import Any, Callable, Iterable, NamedTuple

from gradcase.guest.observe.attention import FRESH
from gradcase.guest.observe.frames import Owner, Stack, capture, owner_of
from gradcase.guest.observe.lines import LineTracer, TraceFunction
from gradcase.guest.torch_api import memory, python
from gradcase.guest.torch_api.tensors import (
    base_of,
    holders,
    storage_of,
    version,
    version_of,
)
from gradcase.guest.torch_api.version_error import type_name

_WRITES_KEPT = 4096


class Target(NamedTuple):
    """A tensor just before a write. This keeps neither its memory nor its graph alive."""

    storage: Any
    type: str
    shapes: tuple[tuple[int, ...], ...]  # its own and its base's
    node: str | None  # the base's grad_fn
    version: int
    is_shared: bool


class RecentWrite(NamedTuple):
    target: Target
    version: int  # afterwards
    stack: Stack | None  # None if nothing can have saved the target
    method: str | None


class RecentWrites:
    def __init__(self) -> None:
        self.writes: collections.deque[RecentWrite] = collections.deque(maxlen=_WRITES_KEPT)
        self._has_missed_some = False

    def give_up(self) -> None:
        """Once a write may have gone unseen, one that merely looks like it could get the blame."""
        self._has_missed_some = True
        self.writes.clear()

    def recording(self, original: Callable[..., Any], name: str) -> Callable[..., Any]:
        def write(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            targets = _targets([tensor])
            result = original(tensor, *args, **kwargs)
            self.note(targets, python.frame(), method=name)
            return result

        return write

    def note(
        self,
        targets: list[tuple[Any, Target]],
        frame: FrameType,
        line: int | None = None,
        method: str | None = None,
    ) -> None:
        """Record those of the targets that have been written since they were taken."""
        with memory.unobserved():
            for tensor, target in targets:
                if version(tensor) != target.version and not self._has_missed_some:
                    stack = capture(frame, line, whole=True) if target.is_shared else None
                    self.writes.append(RecentWrite(target, version(tensor), stack, method))


class RecordingLineTracer(LineTracer):
    """Also records what in-place functions and `out=` do to a frame's variables.

    A subclass, so that later releases pay nothing for it.
    """

    def __init__(self, writes: RecentWrites, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._writes = writes
        self._under_way: dict[FrameType, tuple[int, list[tuple[Any, Target]]]] = {}

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> TraceFunction | None:
        trace = super()._on_call(frame, event, argument)
        owner = owner_of(frame.f_code.co_filename)
        if trace is None and self._running and owner >= Owner.TORCH:
            return self._record if self._function(frame.f_code).writing_lines else None
        return trace

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> None:
        self._record(frame, event, argument)
        super()._on_line(frame, event, argument)
        if not self._function(frame.f_code).writing_lines and self._runs_of(frame) > FRESH:
            frame.f_trace_lines = False

    def _try_to_rest(self) -> None:
        """No save would wake it."""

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


def _targets(tensors: Iterable[Any]) -> list[tuple[Any, Target]]:
    targets = []
    with memory.unobserved():
        for tensor in tensors:
            storage, before = storage_of(tensor), version_of(tensor)
            if storage is None or before is None:
                continue
            # Reading a view's own grad_fn would rebuild it, or raise.
            base = base_of(tensor)
            node = base.grad_fn.name() if base.grad_fn is not None else None
            shapes = (tuple(tensor.shape), tuple(base.shape))
            is_shared = holders(storage.cdata) > (1 if base is tensor else 2)
            targets.append((tensor, Target(storage, type_name(tensor), shapes, node, before, is_shared)))
    return targets

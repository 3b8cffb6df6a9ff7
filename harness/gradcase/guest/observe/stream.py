"""Hands each event to the checks, keeps their failures from the program, and knows when they need lines."""

from __future__ import annotations

from types import FrameType
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Sequence, TypeVar

from gradcase.guest.observe import syntax
from gradcase.guest.observe.attention import Attention
from gradcase.guest.observe.kept import KeptValues
from gradcase.guest.observe.origins import Origins
from gradcase.guest.observe.passes import Pass
from gradcase.guest.observe.recent_writes import RecentWrite
from gradcase.guest.observe.saving import Saving
from gradcase.guest.observe.statements import Statement
from gradcase.guest.observe.watchlist import Watchlist
from gradcase.guest.torch_api import compiling, memory
from gradcase.wire.session import Sessions

Result = TypeVar("Result")


class Check(NamedTuple):
    subject: str
    """What goes unchecked if it fails."""
    function: Callable[[Any, Stream], None]


class _Waiting(NamedTuple):
    statement: Statement
    actions: dict[object, Callable[[], None]]


class Stream:
    saving: Saving
    """Set by the engine. It sees nothing below torch 1.10, where `recent_writes` stands in."""
    recent_writes: Iterable[RecentWrite] = ()

    def __init__(
        self,
        checks: Mapping[type, Sequence[Check]],
        sessions: Sessions,
        watchlist: Watchlist,
        origins: Origins,
        attention: Attention,
        follow: Callable[[FrameType], bool],
        running_pass: Callable[[], Pass | None],
    ) -> None:
        self._checks, self.sessions, self.report = checks, sessions, sessions.report
        self.watchlist, self.origins, self.attention = watchlist, origins, attention
        self.follow, self.running_pass = follow, running_pass
        self.kept = KeptValues(watchlist, self.send, attention)
        self.needs_lines: list[Callable[[], object]] = []
        """While one of these is true, the trace function stays awake and sends every line."""
        self.waiting: dict[FrameType, _Waiting] = {}
        self.returned: Any = None
        """For an action that runs as its function returns."""
        self._notes: dict[object, Any] = {}

    def send(self, event: object) -> None:
        for subject, function in self._checks.get(type(event), ()):
            self.guarded(subject, function, event, self)

    def send_always(self, event: object) -> None:
        """For saved tensors and errors, which matter under torch.jit.trace too."""
        with memory.untraced_by_jit():
            self.send(event)

    def guarded(self, subject: str, function: Callable[..., Result], *arguments: Any) -> Result | None:
        try:
            with memory.unobserved():
                if not memory.is_jit_tracing():  # which would record even the reading of a shape
                    return compiling.uncompiled(function, *arguments)
        except Exception as failure:
            self.sessions.admit_failure(subject, failure)
        return None

    def notes(self, make: Callable[[], Result]) -> Result:
        """A check's own state, made on first use."""
        if make not in self._notes:
            self._notes[make] = make()
        return self._notes[make]  # type: ignore[no-any-return]

    def after(
        self, purpose: object, frame: FrameType, statement: Statement, action: Callable[[], None]
    ) -> None:
        """Once the frame has finished the statement without an error. It replaces one of the same purpose."""
        if self.follow(frame):
            self.waiting.setdefault(frame, _Waiting(statement, {})).actions[purpose] = action

    def end_waiting(self, frame: FrameType, kind: str, argument: Any) -> None:
        statement, actions = self.waiting[frame]
        if kind == "line" and syntax.is_entered_repeatedly(statement) and frame.f_lineno in statement.lines:
            return
        del self.waiting[frame]
        self.returned = argument if kind == "return" else None
        for action in actions.values() if kind != "exception" else ():
            self.guarded("lost writes and kept values", action)
        self.returned = None

    def forget(self) -> None:
        self.waiting.clear()
        self._notes.clear()
        self.needs_lines.clear()

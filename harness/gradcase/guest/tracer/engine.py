"""Joins the observers to the checks, and attaches them to torch."""

from __future__ import annotations

import functools
from types import FrameType
from typing import Any

from gradcase.guest.checks.rules import checks_by_event
from gradcase.guest.observe import checkpointing, earlier_graphs, events, statements
from gradcase.guest.observe.attention import NEW, Attention
from gradcase.guest.observe.frames import forget_places, hide_own_frames, outside_torch
from gradcase.guest.observe.lines import LineTracer
from gradcase.guest.observe.methods import Afterwards, Methods, WriteCall
from gradcase.guest.observe.origins import Origins
from gradcase.guest.observe.passes import Pass, Passes
from gradcase.guest.observe.program import Program
from gradcase.guest.observe.recent_writes import RecentWrites, RecordingLineTracer
from gradcase.guest.observe.saving import Saving
from gradcase.guest.observe.stream import Stream
from gradcase.guest.observe.watchlist import Watched, Watchlist
from gradcase.guest.torch_api import compiled_graphs, compiling, hook_stack, memory, modules, python, scripted
from gradcase.guest.torch_api.engine import around_custom_backward
from gradcase.guest.torch_api.patches import Patches
from gradcase.wire.session import Session, Sessions

_NO_HOOKS = (
    "saved tensors, which torch shows from 1.10 on: silent changes to them are missed, and a failed backward "
    "gets its write only if one recent line fits"
)
_NO_CONTENTS = "silent changes, since content checks are off"
_NO_LINES = (
    "lost writes, kept values, datasets and the line of some writes, "
    "since a debugger or a coverage tool is tracing"
)
_COMPILED = "inside regions compiled by torch.compile"
_TRANSFORMED = "tensors saved inside torch.func transforms"
_CAPTURED = "silent changes to tensors saved while a CUDA graph was captured"
_EARLIER = (
    "a forward pass that ran before tracing began, as in an earlier cell, so a silent change there is missed"
)


class Engine:
    name = "full"

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._limits: list[str] = []  # those that hold for every session
        self._starts_late = False
        self._passes_to_search = 0  # for a graph from before the start
        self._patches = Patches()
        self._origins = Origins()
        self._watchlist = watchlist = Watchlist(on_first=lambda: self._lines.on_first_save())
        self._attention = attention = Attention(watchlist, wake=lambda: self._lines.wake())
        self._passes = Passes(self)
        self._stream = stream = Stream(
            checks_by_event(),
            sessions,
            watchlist,
            self._origins,
            attention,
            self._follow,
            self._passes.current,
        )
        self._program = Program(stream)
        self._recent = None if hook_stack.AVAILABLE else RecentWrites()
        line_tracer = functools.partial(RecordingLineTracer, self._recent) if self._recent else LineTracer
        self._lines: LineTracer = line_tracer(watchlist, self._origins, attention, self._program, self)
        self._methods = Methods(watchlist, self._origins, attention, self)
        self._saving = stream.saving = Saving(
            watchlist, self._passes, stream.send_always, self, self._lines.untraced
        )
        self._hooks = None
        if self._recent:
            stream.recent_writes = self._recent.writes
        else:
            self._hooks = hook_stack.HookStack(
                self._saving.hooks, self._saving.wrap, on_set_aside=lambda: sessions.admit(_TRANSFORMED)
            )

    def start(self, *, content_checks: bool, starts_late: bool) -> None:
        self._limits = [_NO_HOOKS] * (self._hooks is None) + [_NO_CONTENTS] * (not content_checks)
        self._starts_late = starts_late and self._hooks is not None
        self._passes_to_search = NEW * self._starts_late
        if self._starts_late:
            earlier_graphs.mark_live_graphs(were_traced=False)
        compiling.exempt_tracer()
        compiled_graphs.note_failures(self._patches)
        forget_places()
        statements.forget()
        self._methods.install(self._patches, self._recent.recording if self._recent else None)
        if self._recent:
            scripted.follow_writers(self._patches, self._recent.give_up)
        self._origins.follow_hooks(self._patches)
        self._origins.follow_modules(self._patches)
        self._passes.install(self._patches)
        self._program.install(self._patches, is_enabled=content_checks)
        if content_checks:
            checkpointing.follow_reentrant(self._patches, self._stream)
        if self._hooks:
            self._saving.content_checks = content_checks
            self._saving.install(self._patches)
            self._hooks.install(self._patches)
        # Both saved-tensor hooks and trace functions belong to one thread.
        python.follow_new_threads(self._patches, self._enter_thread, self._leave_thread)
        around_custom_backward(self._patches, self._lines.visiting)
        if not self._enter_thread():
            self._limits.append(_NO_LINES)

    def stop(self) -> None:
        with self._patches:
            self._lines.stop()
            self._leave_thread()
        self._program.finish()
        if self._starts_late:
            earlier_graphs.mark_live_graphs(were_traced=True)

    def join(self, session: Session) -> None:
        self._attention.reset()
        self._attention.renew()
        self._stream.kept.refresh()
        for limit in self._limits:
            session.admit(limit)

    def examine(self, error: BaseException) -> None:
        """Called as an exception passes through the program's code."""
        hide_own_frames(error.__traceback__)
        if isinstance(error, RuntimeError):
            self.on_refusal(error)

    # What the observers tell of.

    def on_failure(self, what: str, error: Exception) -> None:
        self._sessions.admit_failure(what, error)

    def on_compile(self) -> None:
        self._sessions.admit(_COMPILED)
        compiled_graphs.note_failures(self._patches)

    def on_refusal(self, error: RuntimeError, tensor: Any = None, method: str | None = None) -> None:
        self._lines.wake()
        self._stream.send_always(events.Error(error, tensor, method))

    def before_write(self, call: WriteCall) -> Afterwards:
        return self._program.before_write(call)

    def on_alias(self, is_new: bool) -> None:
        was_resting = not self._lines.is_tracing()
        (self._attention.renew if is_new else self._lines.wake)()
        if is_new and was_resting and (frame := outside_torch(python.frame())):
            self._program.resume(frame)

    def on_save(self, watched: Watched, frame: FrameType) -> None:
        saved, watchlist = watched.saved, self._watchlist
        if watched.fingerprint is None and memory.is_in_graph_capture(watched.tensor):
            self._sessions.admit(_CAPTURED)
        was_resting = bool(self._lines.resting)
        targets = []
        if was_resting and "inplace" in frame.f_code.co_varnames:
            targets = self._targets_of_layer(frame, watched)
        for target in targets:
            watchlist.blame_running_line(target, frame)
        self._attention.meet((id(saved.outside_torch), id(saved.module and saved.module())))
        if was_resting and (targets or watched in watchlist.shared or watched in watchlist.doubted):
            self._lines.wake()

    def before_pass(self, backward: Pass) -> None:
        error = None
        if self._program.is_enabled and self._attention.is_interested():
            self._stream.send(events.Backward(backward))
        try:
            if self._passes_to_search:
                self._passes_to_search -= 1
                if earlier_graphs.reaches_untraced_saves(backward.roots, backward.inputs):
                    self._sessions.admit(_EARLIER)
            if compiling.compiles_backward():
                error = self._saving.check_all(backward)
        except Exception as failure:
            self.on_failure("some saved tensors", failure)
        if error is not None:
            raise error

    def on_failed_pass(self, backward: Pass, error: RuntimeError) -> None:
        self._lines.wake()  # to take the tracer's frames out of the traceback
        self._stream.send_always(events.BackwardFailed(backward, error))

    def after_pass(self) -> None:
        try:
            self._stream.kept.after_pass()
            self._stream.send(events.BackwardEnded())
            with memory.unobserved():
                self._lines.after_backward()
        except Exception as failure:
            self.on_failure("the line of some writes", failure)
        self._sessions.count_backward()

    def _targets_of_layer(self, frame: FrameType, just_saved: Watched) -> list[Watched]:
        """If the function is an in-place layer's, the earlier saves of the tensor that it writes."""
        if (target := modules.written_input(frame)) is None:
            return []
        return [each for each in self._watchlist.at(memory.address_of(target)) if each is not just_saved]

    def _follow(self, frame: FrameType) -> bool:
        """Whether the frame's next lines will be seen."""
        self._lines.wake()
        if is_tracing := self._lines.is_tracing():
            self._lines.follow(frame)
        return is_tracing

    def _enter_thread(self) -> bool:
        if self._hooks:
            self._hooks.enter_thread()
        return self._lines.enter_thread()

    def _leave_thread(self) -> None:
        self._lines.leave_thread()
        if self._hooks:
            self._hooks.leave_thread()

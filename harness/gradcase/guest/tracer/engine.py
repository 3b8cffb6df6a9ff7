"""Joins the observers to the checks, and attaches them to torch."""

from __future__ import annotations

import functools
from types import FrameType
from typing import Any

from gradcase.guest.checks import changed_saves, refusals, without_hooks
from gradcase.guest.checks.rules import checks_by_event
from gradcase.guest.observe import checkpointing, earlier_graphs, events, statements
from gradcase.guest.observe.attention import Attention
from gradcase.guest.observe.frames import capture, forget_places, hide_own_frames, outside_torch
from gradcase.guest.observe.lines import FRESH_RUNS, LineTracer
from gradcase.guest.observe.methods import Afterwards, Methods, WriteCall
from gradcase.guest.observe.origins import Origins
from gradcase.guest.observe.passes import Pass, Passes
from gradcase.guest.observe.program import Program
from gradcase.guest.observe.recent_writes import RecentWrites, RecordingLineTracer
from gradcase.guest.observe.saving import Region, Saver, Saving
from gradcase.guest.observe.stream import Stream
from gradcase.guest.observe.watchlist import Watched, Watchlist
from gradcase.guest.torch_api import compiling, hook_stack, memory, modules, python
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
_MOST_SITES = 100_000


class Engine:
    name = "full"

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._limits: list[str] = []  # those that hold for every session
        self._sightings: set[object] = set()  # that every session knows
        self._saves: dict[tuple[int, int], int] = {}  # by line and module
        self._starts_late = False
        self._passes_to_search = 0  # for a graph from before the start
        self._patches = Patches()
        self._origins = Origins()
        self._watchlist = watchlist = Watchlist(on_first=lambda: self._lines.on_first_save())
        self._attention = Attention(watchlist)
        self._passes = Passes(self)
        self._stream = Stream(
            checks_by_event(),
            sessions,
            watchlist,
            self._pay_attention,
            self._follow,
            self._saver_of,
            self._passes.current,
        )
        self._program = Program(self._stream)
        self._recent = None if hook_stack.AVAILABLE else RecentWrites()
        line_tracer = functools.partial(RecordingLineTracer, self._recent) if self._recent else LineTracer
        self._lines: LineTracer = line_tracer(watchlist, self._origins, self._attention, self._program, self)
        self._methods = Methods(watchlist, self._origins, self)
        self._saving = self._hooks = None
        if hook_stack.AVAILABLE:
            self._saving = Saving(watchlist, self._passes, self, self._lines.untraced)
            self._hooks = hook_stack.HookStack(
                self._saving.hooks, self._saving.wrap, on_set_aside=lambda: sessions.admit(_TRANSFORMED)
            )

    def start(self, *, content_checks: bool, starts_late: bool) -> None:
        self._limits = [_NO_HOOKS] * (self._saving is None) + [_NO_CONTENTS] * (not content_checks)
        self._starts_late = starts_late and self._saving is not None
        self._passes_to_search = FRESH_RUNS * self._starts_late
        if self._starts_late:
            earlier_graphs.mark_live_graphs(were_traced=False)
        compiling.exempt_tracer()
        forget_places()
        statements.forget()
        self._methods.install(self._patches, self._recent.recording if self._recent else None)
        self._origins.follow_hooks(self._patches)
        self._origins.follow_modules(self._patches)
        self._passes.install(self._patches)
        self._program.install(self._patches, is_enabled=content_checks)
        if content_checks:
            checkpointing.follow_reentrant(self._patches, self._stream)
        if self._saving and self._hooks:
            self._saving.content_checks = content_checks
            self._saving.install(self._patches)
            self._hooks.install(self._patches)
        # Both saved-tensor hooks and trace functions belong to one thread.
        python.follow_new_threads(self._patches, self._enter_thread, self._leave_thread)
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
        self._sightings.clear()
        self._saves.clear()
        self._attention.reset()
        for part in (self._methods, self._stream, self._lines):
            part.refresh()
        for limit in self._limits:
            session.admit(limit)

    def examine(self, error: BaseException) -> None:
        """Called as an exception passes through the program's code."""
        hide_own_frames(error.__traceback__)
        if isinstance(error, RuntimeError):
            self.on_refusal(error)

    # What the parts in watch/ tell of.

    def on_failure(self, what: str, error: Exception) -> None:
        self._sessions.admit_failure(what, error)

    def on_compile(self) -> None:
        self._sessions.admit(_COMPILED)

    def on_refusal(self, error: RuntimeError, tensor: Any = None, method: str | None = None) -> None:
        try:
            self._lines.wake()
            finding = refusals.diagnose_once(error, self._sessions, self._origins, tensor, method)
            if finding is not None and self._recent:
                with memory.unobserved():
                    finding = without_hooks.complete(finding, self._recent.writes)
            if finding is not None:
                self._sessions.report(finding)
        except Exception as failure:
            self.on_failure("the cause of an error", failure)

    def before_write(self, call: WriteCall, runs: int) -> Afterwards:
        if runs == 1:
            self._pay_attention()
        return self._program.before_write(call)

    def on_alias(self, runs: int, is_watched: bool) -> None:
        if runs <= 2:
            was_resting = not self._lines.is_tracing()
            self._pay_attention()
            if was_resting and (frame := outside_torch(python.frame())):
                self._program.resume(frame)
        elif is_watched:
            self._lines.wake()

    def on_save(self, watched: Watched, frame: FrameType) -> None:
        saved, watchlist = watched.saved, self._watchlist
        if watched.fingerprint is None and memory.is_in_graph_capture(watched.tensor):
            self._sessions.admit(_CAPTURED)
        site = id(saved.outside_torch), id(saved.module and saved.module())
        saves = self._saves[site] = self._saves.get(site, 0) + 1
        if saves <= FRESH_RUNS and len(self._saves) < _MOST_SITES:
            self._attention.renew()
        if not self._lines.resting:
            return
        targets = self._targets_of_layer(frame, watched) if "inplace" in frame.f_code.co_varnames else ()
        for target in targets:
            watchlist.blame_running_line(target, frame)
        if saves <= FRESH_RUNS or targets or watched in watchlist.shared or watched in watchlist.doubted:
            self._lines.wake()

    def on_change(self, watched: Watched, saver: Saver | None, error: RuntimeError | None) -> None:
        if error is not None:
            refusals.mark_explained(error)
        write = changed_saves.culprit(watched)
        if write.stack is None:
            self._watchlist.doubt(watched)
        sighting = changed_saves.sighting(write)
        if sighting in self._sightings:
            return
        self._sightings.add(sighting)
        backward = self._passes.current()
        needed = backward.stack if backward else capture(python.frame())
        aliases = self._watchlist.at(watched.address)
        self._sessions.report(
            changed_saves.diagnose(
                watched, saver.name if saver else None, needed, error, aliases, self._saver_of
            )
        )

    def on_checkpoint(self) -> Region | None:
        return checkpointing.NonReentrant(self._stream)

    def before_pass(self, backward: Pass) -> None:
        error = None
        if self._program.is_enabled and self._attention.is_interested():
            self._stream.send(events.Backward(backward))
        try:
            if self._passes_to_search:
                self._passes_to_search -= 1
                if earlier_graphs.reaches_untraced_saves(backward.roots, backward.inputs):
                    self._sessions.admit(_EARLIER)
            if self._saving and compiling.compiles_backward():
                error = self._saving.check_all(backward)
        except Exception as failure:
            self.on_failure("some saved tensors", failure)
        if error is not None:
            raise error

    def on_failed_pass(self, backward: Pass, error: RuntimeError) -> None:
        """The first error ends a pass, and there may be more changed tensors that it did not get to."""
        try:
            self._lines.wake()  # to take the tracer's frames out of the traceback
            self._stream.send(events.BackwardFailed(backward, error))
            if self._saving and refusals.was_explained(error):
                self._saving.check_all(backward)
        except Exception as failure:
            self.on_failure("some saved tensors", failure)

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

    def _pay_attention(self) -> None:
        self._attention.renew()
        self._lines.wake()

    def _follow(self, frame: FrameType) -> bool:
        """Whether the frame's next lines will be seen."""
        self._lines.wake()
        if is_tracing := self._lines.is_tracing():
            self._lines.follow(frame)
        return is_tracing

    def _saver_of(self, watched: Watched) -> Saver | None:
        return self._saving.saver_of(watched) if self._saving else None

    def _enter_thread(self) -> bool:
        if self._hooks:
            self._hooks.enter_thread()
        return self._lines.enter_thread()

    def _leave_thread(self) -> None:
        self._lines.leave_thread()
        if self._hooks:
            self._hooks.leave_thread()

"""Puts the tracer's parts together, attaches them to torch, and hands their findings to the sessions."""

from __future__ import annotations

import functools
from typing import Any

from gradcase.guest.tracer.compat import compiling, hook_stack, memory, python, version_error
from gradcase.guest.tracer.compat.patches import Patches
from gradcase.guest.tracer.diagnose import changes, refusals, without_hooks
from gradcase.guest.tracer.findings import Finding
from gradcase.guest.tracer.session import Session
from gradcase.guest.tracer.watch import methods
from gradcase.guest.tracer.watch.frames import capture, forget_places, hide_own_frames
from gradcase.guest.tracer.watch.lines import LineTracer
from gradcase.guest.tracer.watch.origins import Origins
from gradcase.guest.tracer.watch.passes import Pass, Passes
from gradcase.guest.tracer.watch.recent_writes import RecentWrites, RecordingLineTracer
from gradcase.guest.tracer.watch.saving import Saver, Saving
from gradcase.guest.tracer.watch.watchlist import Watched, Watchlist

_NO_HOOKS = (
    "saved tensors, which torch shows from 1.10 on: silent changes are missed, and a failed backward "
    "gets its write only if one recent line fits"
)
_NO_CONTENTS = "silent changes, since content checks are off"
_NO_LINES = "the line of some writes, since a debugger or a coverage tool is tracing"
_COMPILED = "inside regions compiled by torch.compile"
_TRANSFORMED = "tensors saved inside torch.func transforms"
_EXPLAINED = "_gradcase_explained"  # marks an error, which is seen again in each frame that it leaves


class Tracer:
    """There is one at a time. Sessions may nest, and share it."""

    def __init__(self, content_checks: bool) -> None:
        self.sessions: list[Session] = []
        self._limits = [] if content_checks else [_NO_CONTENTS]  # those that hold for every session
        self._sightings: set[object] = set()  # that every session knows
        self._patches = Patches()
        self._origins = Origins()
        self._watchlist = Watchlist(on_first=lambda: self._lines.wake())
        self._recent = None if hook_stack.AVAILABLE else RecentWrites()
        line_tracer = functools.partial(RecordingLineTracer, self._recent) if self._recent else LineTracer
        self._lines: LineTracer = line_tracer(
            self._watchlist, self._origins, self.examine, on_compile=lambda: self._admit(_COMPILED)
        )
        self._passes = Passes(self._count_backward, self._check_failed_pass)
        self._saving = self._hooks = None
        if hook_stack.AVAILABLE:
            self._saving = Saving(
                self._watchlist, self._passes, self._report_change, self._lines.untraced, content_checks
            )
            self._hooks = hook_stack.HookStack(
                self._saving.hooks, self._saving.wrap, on_set_aside=lambda: self._admit(_TRANSFORMED)
            )
        else:
            self._limits = [_NO_HOOKS]

    def start(self) -> None:
        compiling.exempt_tracer()
        forget_places()
        if self._recent:
            self._recent.install(self._patches)
        methods.install(self._patches, self._watchlist, self._origins, self._explain)
        self._origins.follow_hooks(self._patches)
        self._origins.follow_modules(self._patches)
        self._passes.install(self._patches)
        if self._saving and self._hooks:
            self._saving.install(self._patches)
            self._hooks.install(self._patches)
        # Both saved-tensor hooks and trace functions belong to one thread.
        python.follow_new_threads(self._patches, self._enter_thread, self._leave_thread)
        if not self._enter_thread():
            self._limits.append(_NO_LINES)

    def stop(self) -> None:
        self._lines.stop()
        self._leave_thread()
        self._patches.close()

    def join(self, session: Session) -> None:
        self.sessions.append(session)
        self._sightings.clear()
        self._lines.refresh()
        for limit in self._limits:
            session.admit(limit)

    def examine(self, error: BaseException) -> None:
        """Called as an exception passes through the program's code."""
        hide_own_frames(error.__traceback__)
        if isinstance(error, RuntimeError):
            self._explain(error)

    def _enter_thread(self) -> bool:
        if self._hooks:
            self._hooks.enter_thread()
        return self._lines.enter_thread()

    def _leave_thread(self) -> None:
        self._lines.leave_thread()
        if self._hooks:
            self._hooks.leave_thread()

    def _explain(self, error: RuntimeError, target: Any = None, method: str | None = None) -> None:
        if _was_explained(error) or self._quotes_a_finding(str(error)):
            return
        with memory.unobserved():
            finding = refusals.diagnose(error, self._origins, target, method)
            if finding is not None and self._recent:
                finding = without_hooks.complete(finding, self._recent.writes)
        if finding is not None:
            setattr(error, _EXPLAINED, True)
            self._report(finding)

    def _quotes_a_finding(self, message: str) -> bool:
        """DataParallel and others raise a worker's error anew, with its text inside their own."""
        errors = [finding.error for session in self.sessions for finding in session.findings]
        return any(error and error != message and error in message for error in errors)

    def _report_change(self, watched: Watched, saver: Saver | None, error: RuntimeError | None) -> None:
        if error is not None:
            setattr(error, _EXPLAINED, True)
        write = changes.culprit(watched)
        if write.stack is None:
            self._watchlist.doubt(watched)
        sighting = changes.sighting(write)
        if sighting in self._sightings:
            return
        self._sightings.add(sighting)
        backward = self._passes.current()
        needed = backward.stack if backward else capture(python.frame())
        aliases = self._watchlist.at(watched.address)
        self._report(changes.diagnose(watched, saver.name if saver else None, needed, error, aliases))

    def _report(self, finding: Finding) -> None:
        for session in self.sessions:
            session.add(finding)

    def _admit(self, blind_spot: str) -> None:
        for session in self.sessions:
            session.admit(blind_spot)

    def _count_backward(self) -> None:
        for session in self.sessions[::-1]:
            session.count_backward()

    def _check_failed_pass(self, failed: Pass, error: RuntimeError) -> None:
        if self._saving and _was_explained(error):
            self._saving.check_the_rest(failed)


def _was_explained(error: BaseException | None) -> bool:
    """It or the error that it was raised from."""
    if isinstance(error, RuntimeError) and version_error.unwrap(error):
        setattr(error, _EXPLAINED, True)
    while error is not None and not hasattr(error, _EXPLAINED):
        error = error.__cause__
    return error is not None


_tracer: Tracer | None = None


def attach(session: Session, *, content_checks: bool) -> None:
    global _tracer
    if _tracer is None:
        tracer = Tracer(content_checks)
        try:
            tracer.start()
        except BaseException:
            tracer.stop()
            raise
        _tracer = tracer
    _tracer.join(session)


def examine(error: BaseException) -> None:
    """For an exception that may have passed through no traced frame."""
    if _tracer is not None:
        _tracer.examine(error)


def detach(session: Session) -> None:
    global _tracer
    assert _tracer is not None
    _tracer.sessions.remove(session)
    if not _tracer.sessions:
        _tracer.stop()
        _tracer = None

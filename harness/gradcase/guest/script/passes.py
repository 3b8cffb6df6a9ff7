"""Counts a script's backward passes, and ends it after so many."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from typing import Any, Callable, Sequence

import torch

from gradcase.base.places import Place
from gradcase.guest.observe.frames import capture
from gradcase.guest.torch_api import python
from gradcase.guest.torch_api.engine import Engine
from gradcase.guest.warden.attending import REPORT_NOW, pulse_file
from gradcase.wire.journal import Journal
from gradcase.wire.plan import Extent

_LONGEST_ITERATION = 12  # in backward passes


class Part:
    """What a run does besides running."""

    def before_pass(self, done: int, roots: Sequence[Any], line: Place) -> None:
        pass

    def report(self) -> dict[str, Any]:
        return {}


class Passes(Engine):
    def __init__(
        self,
        extent: Extent,
        parts: Sequence[Part],
        has_a_finding: Callable[[], bool],
        on_end: Callable[[dict[str, Any]], None],
    ) -> None:
        self._extent, self._parts, self._has_a_finding, self._on_end = extent, parts, has_a_finding, on_end
        self._done = 0
        self._first_line: Place | None = None
        self._since_first_line = 0
        self._began = time.monotonic()
        self._is_inside = self._is_distributed = False
        self._rank = 0
        self._owner = os.getpid()
        self._pulses: int | None = None

    def answer_to_the_warden(self, journal: Journal) -> None:
        """It stops a script whose backward passes have ceased, and asks for the report first."""
        self._pulses = os.open(pulse_file(journal), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        if REPORT_NOW and threading.current_thread() is threading.main_thread():
            signal.signal(REPORT_NOW, self._report_now)

    def _report_now(self, *signal_and_frame: object) -> None:
        if self._done and os.getpid() == self._owner:
            self._leave(False)

    def run_pass(
        self, roots: Sequence[Any], inputs: Sequence[Any], accumulates: bool, run: Callable[[], Any]
    ) -> Any:
        if self._is_inside:
            return run()
        stack = capture(python.frame())
        line = stack.in_user_code or stack.outside_torch
        self._end_if_due(line)
        for part in self._parts:
            part.before_pass(self._done, roots, line)
        self._is_inside = True
        try:
            gradients = run()
        finally:
            self._is_inside = False
        self._done += 1
        if self._pulses is not None:
            with contextlib.suppress(OSError):
                os.write(self._pulses, b".")
        return gradients

    def finish(self, *, stopped: bool = False) -> None:
        if os.getpid() == self._owner:
            runs_alone = self._is_distributed or torch.cuda.is_initialized()
            fields = {"passes": self._done, "stopped": stopped, "rank": self._rank, "runs_alone": runs_alone}
            for part in self._parts:
                fields.update(part.report())
            self._on_end(fields)

    def _leave(self, stopped: bool) -> None:
        self.finish(stopped=stopped)
        with contextlib.suppress(RuntimeError):  # a signal came in the middle of a print
            sys.stdout.flush()
        os._exit(0)

    def _end_if_due(self, line: Place) -> None:
        """Only where an iteration starts, since a patch may move an optimizer's step within one."""
        extent = self._extent
        if self._first_line is None:
            self._first_line, self._began, self._owner = line, time.monotonic(), os.getpid()
            self._is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
            self._rank = torch.distributed.get_rank() if self._is_distributed else 0
        self._since_first_line = 0 if line == self._first_line else self._since_first_line + 1
        if self._since_first_line > _LONGEST_ITERATION:  # that line was no part of the loop
            self._first_line, self._since_first_line = line, 0
        if self._done == extent.stop_at:
            self._leave(True)
        if extent.least is None or self._done < extent.least or self._since_first_line:
            return
        # The ranks' clocks would not agree.
        is_late = self._is_distributed or time.monotonic() - self._began >= extent.seconds
        if is_late and (not extent.needs_a_finding or self._has_a_finding()):
            self._leave(True)

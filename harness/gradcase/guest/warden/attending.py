"""Waits for a script, and stops one that would never end, or that is filling the temporary folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Callable

from gradcase.base.orphans import descendants
from gradcase.wire.journal import Journal
from gradcase.wire.orders import End, Limits

REPORT_NOW = getattr(signal, "SIGURG", None)  # a process without a handler ignores it
_LEAST_SPACE = 1_000_000
_SECONDS_TO_REPORT = 30
# Loading data and compiling come before the first backward pass.
_IDLE_AT_START, _BUSY_AT_START = 60, 3600
# In a second. A server that waits for visitors stays below both.
_BUSY_TICKS, _BUSY_BYTES = 5, 20_000


def is_full(folder: str) -> bool:
    """A script whose write fails may delete what it wrote, so this is asked while it runs."""
    return shutil.disk_usage(folder).free < _LEAST_SPACE


def pulse_file(journal: Journal) -> str:
    """It grows with each backward pass."""
    return f"{journal.path}.passes"


def attend(
    script: int,
    poll: Callable[[], int | None],
    journal: Journal,
    limits: Limits,
    host_is_gone: Callable[[], bool] = lambda: False,
) -> End:
    """`poll` gives the script's exit status, once it has one."""
    pace, began = _Pace(pulse_file(journal), limits), time.monotonic()
    while (status := poll()) is None:
        time.sleep(0.01)
        _reap_orphans(script)
        if host_is_gone():
            return End(None, "host")
        if is_full(os.path.dirname(journal.path)):
            return End(None, "space")
        if limits.total and time.monotonic() - began > limits.total:
            return End(None, "time")
        if stall := pace.stall():
            return End(_ask_to_report(script, poll) if pace.passes else None, stall, pace.longest_pause)
    return End(status, "space" if is_full(os.path.dirname(journal.path)) else None)


class _Pace:
    def __init__(self, pulses: str, limits: Limits) -> None:
        self._pulses, self._limits = pulses, limits
        self._looked = self._last_pass = self._last_work = time.monotonic()
        self._work = (0, 0)
        self.passes = 0
        self.longest_pause = 0.0
        self._longest_gap = 0.0

    def stall(self) -> str | None:
        now, (_, idle, busy) = time.monotonic(), self._limits
        if not idle or not busy or now - self._looked < 1:
            return None
        self._looked = now
        passes = os.path.getsize(self._pulses) if os.path.exists(self._pulses) else 0
        if self._has_worked() or passes > self.passes:
            self.longest_pause, self._last_work = max(self.longest_pause, now - self._last_work), now
        if passes > self.passes:
            self._longest_gap = max(self._longest_gap, now - self._last_pass)
            self.passes, self._last_pass = passes, now
        if now - self._last_work > (idle if passes else _IDLE_AT_START):
            return "idle"
        patience = busy + 3 * self._longest_gap if passes else _BUSY_AT_START
        return "busy" if now - self._last_pass > patience else None

    def _has_worked(self) -> bool:
        if sys.platform != "linux":
            return True
        ticks = transferred = 0
        awaits_a_disk = False
        for process in descendants():
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
                ticks += sum(map(int, status[11:15]))
                awaits_a_disk = awaits_a_disk or status[0] == b"D"
                transferred += sum(map(int, Path(f"/proc/{process}/io").read_bytes().split()[1:4:2]))
        before, self._work = self._work, (ticks, transferred)
        return awaits_a_disk or ticks - before[0] > _BUSY_TICKS or transferred - before[1] > _BUSY_BYTES


def _ask_to_report(script: int, poll: Callable[[], int | None]) -> int | None:
    """Each process that ran backward passes then reports its numbers, and exits."""
    if not REPORT_NOW:
        return None
    for process in descendants() or [script]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, REPORT_NOW)
    deadline = time.monotonic() + _SECONDS_TO_REPORT
    while (status := poll()) is None and time.monotonic() < deadline:
        time.sleep(0.01)
    return status


def _reap_orphans(script: int) -> None:
    """Or a script that waits for its daemon to vanish would wait for ever."""
    with contextlib.suppress(ChildProcessError):
        ended = sys.platform == "linux" and os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended and ended.si_pid != script:
            os.waitpid(ended.si_pid, 0)

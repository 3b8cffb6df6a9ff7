"""No process outlives its run. Host and worker both use this; it needs Linux to be thorough."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda option, value: None


def die_with_parent(number: int | None = None) -> None:
    _prctl(_PR_SET_PDEATHSIG, int(number or signal.SIGKILL))


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_descendants(session: int) -> None:
    """After `adopt_orphans`, this process inherits each orphan, even one that has left the session."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(session, signal.SIGKILL)
    while children := _children():
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)


def _children() -> list[int]:
    listings = Path("/proc/self/task").glob("*/children")
    return [int(child) for listing in listings for child in listing.read_text().split()]

"""No process outlives its run. Host, warden and worker use this; it needs Linux to be thorough."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
from pathlib import Path
from typing import Sequence

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda option, value: None


def die_with_parent(number: int | None = None) -> None:
    _prctl(_PR_SET_PDEATHSIG, int(number or signal.SIGKILL))


def dying_with_parent(command: Sequence[str]) -> list[str]:
    """For the host, where `preexec_fn` can hang: a download's own threads may hold Python's locks."""
    return [sys.executable, "-I", "-S", __file__, *command] if sys.platform == "linux" else list(command)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_descendants(session: int) -> None:
    """After `adopt_orphans`, this process inherits each orphan, even one that has left the session."""
    if sys.platform == "win32":
        import subprocess

        subprocess.run(["taskkill", "/F", "/T", "/PID", str(session)], capture_output=True)
        return
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(session, signal.SIGKILL)
    while children := _children("self"):
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)


def descendants() -> list[int]:
    found = _children("self")
    for process in found:
        found += _children(process)
    return found


def _children(process: int | str) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):  # the process, or below one of its threads, has ended
        for thread in os.listdir(f"/proc/{process}/task"):
            with contextlib.suppress(OSError):
                found += map(int, Path(f"/proc/{process}/task/{thread}/children").read_text().split())
    return found


if __name__ == "__main__":
    die_with_parent()
    os.execv(sys.argv[1], sys.argv[1:])

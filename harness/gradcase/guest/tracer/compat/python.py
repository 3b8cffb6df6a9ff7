"""CPython's frames, trace functions and threads. This module is loaded before torch."""

from __future__ import annotations

import os
import sys
import threading
from types import CodeType
from typing import Callable

from gradcase.guest.tracer.compat.patches import Patches

frame = sys._getframe
frames_by_thread = sys._current_frames

# Python 3.8 names the main script by a relative path, and the script may change directory.
_START_DIRECTORY = os.getcwd()
# On 3.11 and 3.12, reading a frame's variables leaves a copy of them that Python does not renew by itself.
LOCALS_GO_STALE = sys.version_info[:2] in ((3, 11), (3, 12))
# From 3.12, setting a trace function instruments all code anew.
PAUSING_IS_CHEAP = sys.version_info < (3, 12)
# A thread whose innermost frame is in one of these files of the standard library is waiting.
WAITING_ROOMS = ("threading.py", "thread.py", "queue.py", "selectors.py", "connection.py")


def absolute(filename: str) -> str:
    return (
        filename if filename.startswith("<") else os.path.normpath(os.path.join(_START_DIRECTORY, filename))
    )


def is_generated_method(code: CodeType) -> bool:
    """Named tuples and dataclasses, the tracer's own among them, get their methods from `exec`."""
    return code.co_filename == "<string>" and code.co_name.startswith(("__", "<lambda>"))


def follow_new_threads(patches: Patches, enter: Callable[[], object], leave: Callable[[], None]) -> None:
    """No public hook runs at both ends of a thread."""
    run_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def run_followed(thread: threading.Thread) -> None:
        enter()
        try:
            run_thread(thread)
        finally:
            leave()

    patches.replace(threading.Thread, "_bootstrap_inner", run_followed)

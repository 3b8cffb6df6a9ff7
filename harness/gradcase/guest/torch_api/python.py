"""CPython's frames, trace functions and threads. This module is loaded before torch."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import sys
import threading
import warnings
from types import CodeType, FrameType, FunctionType
from typing import Any, Callable, Iterator

from gradcase.guest.torch_api.patches import Patches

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


def cell_name(filename: str) -> str | None:
    """Such as `Cell In[3]`, if IPython compiled this file from a cell. `linecache` knows that name too."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    number = getattr(shell.compile, "_filename_map", {}).get(filename) if shell else None
    if number is None:
        return None
    name = f"Cell In[{number}]"
    linecache.cache[name] = (0, None, linecache.getlines(filename), name)
    return name


def first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None


def drop_copied_locals(frame: FrameType | None) -> None:
    """Below 3.13, tracing leaves a copy of each function's variables, which would keep old tensors alive.

    Not for the frame of a trace event that is under way: Python writes that copy back.
    """
    while frame is not None and sys.version_info < (3, 13):
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            copy = frame.f_locals
            if sys.getrefcount(copy) <= 3:  # or the program holds it, from locals()
                for name in frame.f_code.co_varnames:
                    copy.pop(name, None)
        frame = frame.f_back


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


def before_each_warning(note: Callable[[Any, FrameType], None]) -> None:
    """For each that the filters let through. pytest and `catch_warnings` replace the public hook."""
    show = warnings._showwarnmsg  # type: ignore[attr-defined]

    def note_and_show(warning: Any) -> None:
        note(warning, frame(1))
        show(warning)

    warnings._showwarnmsg = note_and_show  # type: ignore[attr-defined]


def named_by(function: FunctionType) -> Iterator[object]:
    """The values of its closure, and of the global names in its code."""
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not bound yet
            yield cell.cell_contents
    yield from (function.__globals__.get(name) for name in function.__code__.co_names)

"""Whose code a frame runs, and where a program stood when something happened."""

from __future__ import annotations

import enum
import functools
import linecache
import os
import sys
import weakref
from traceback import walk_tb
from types import FrameType, TracebackType
from typing import Any, Callable, NamedTuple

from gradcase.base.package import GUEST, PACKAGE
from gradcase.base.places import Place
from gradcase.guest.torch_api import compiling, modules, python

_OWN = os.path.join(PACKAGE, "")
_RUN_PROGRAMS = (os.path.join(PACKAGE, "bundled"), os.path.join(GUEST, "worker"))
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# A line in one of these never helps the reader: the line that called it does.
_PLUMBING = {"numpy", "sympy", "mpmath", "_pytest", "pluggy", "IPython", "ipykernel", "functorch"}
_GENERATED = ("<frozen ", "<__array_function__", "<eval_with_key")


class Owner(enum.IntEnum):
    TRACER = 0
    PLUMBING = 1
    TORCH = 2
    LIBRARY = 3
    USER = 4


_TORCH, _USER, _CALL = Owner.TORCH, Owner.USER, modules.CALL  # quicker to look up
_make = tuple.__new__  # a named tuple's constructor is Python code, which the trace function would see


_places: dict[tuple[str, int], Place] = {}  # a place is taken for every saved tensor
_AS_RUNNING: dict[FrameType | None, int | None] = {}
_MOST_CALLERS = 10
_NOWHERE = Place("<no Python frame>", 0)


class Stack(NamedTuple):
    """The lines of a call stack that a reader needs, and the innermost module that was running."""

    outside_torch: Place
    in_torch: Place | None  # the innermost line, if that is torch's
    in_user_code: Place | None
    module: Callable[[], Any] | None
    in_optimizer: bool
    callers: tuple[Place, ...]  # the user's lines behind `outside_torch`, in a whole stack


def place_of(frame: FrameType, line: int | None = None) -> Place:
    code = frame.f_code
    key = code.co_filename, line or frame.f_lineno or code.co_firstlineno
    return _places.get(key) or _places.setdefault(key, compiling.uncompiled(place_at, *key))


def place_at(filename: str, line: int) -> Place:
    path = python.cell_name(filename) or python.absolute(filename)
    return Place(path, line, linecache.getline(path, line).strip())


def forget_places() -> None:
    """A file may have been edited and reloaded since."""
    _places.clear()


def capture(frame: FrameType | None, line: int | None = None, *, whole: bool = False) -> Stack:
    """The stack from `frame` out to the user's first line, or `whole`. `line` stands for the frame's own."""
    return _stack_of(frame, {frame: line} if line else _AS_RUNNING, None, whole)


def unwound(traceback: TracebackType) -> Stack:
    """The whole stack, as it was when an exception was raised."""
    lines: dict[FrameType | None, int | None] = dict(walk_tb(traceback))
    *outer, innermost = lines
    return _stack_of(innermost, lines, outer, whole=True)


def hide_own_frames(traceback: TracebackType | None) -> None:
    """Make a traceback read as it would without the tracer."""
    while traceback is not None:
        inner = traceback.tb_next
        if inner is not None and owner_of(inner.tb_frame.f_code.co_filename) is Owner.TRACER:
            traceback.tb_next = inner.tb_next
        else:
            traceback = inner


def _stack_of(
    frame: FrameType | None,
    lines: dict[FrameType | None, int | None],
    left: list[FrameType | None] | None,
    whole: bool,
) -> Stack:
    """`left` are callers that an exception has passed, to which a finished frame may have no link.

    This runs for every saved tensor, so it is one flat loop.
    """
    outside = in_torch = in_user_code = module = None
    in_optimizer = False
    callers: tuple[Place, ...] = ()
    while frame is not None:
        code = frame.f_code
        owner = owner_of(code.co_filename)
        if owner is _TORCH:
            if in_torch is None and outside is None:
                in_torch = place_of(frame, lines.get(frame))
            if module is None and code.co_name == _CALL:
                module = weakref.ref(frame.f_locals["self"])
            if whole and modules.OPTIMIZERS in code.co_filename:
                in_optimizer = True
        elif owner > _TORCH and not (whole and compiling.runs_a_graph(frame, lines.get(frame))):
            place = place_of(frame, lines.get(frame))
            outside = outside or place
            if owner is _USER:
                in_user_code = in_user_code or place
                if place is not outside and place not in callers and len(callers) < _MOST_CALLERS:
                    callers += (place,)
                if not whole:
                    break
        frame = left.pop() if left else frame.f_back
    return _make(
        Stack, (outside or in_torch or _NOWHERE, in_torch, in_user_code, module, in_optimizer, callers)
    )


def outside_torch(frame: FrameType | None) -> FrameType | None:
    while frame is not None and owner_of(frame.f_code.co_filename) <= _TORCH:
        frame = frame.f_back
    return frame


@functools.lru_cache(maxsize=None)
def owner_of(filename: str) -> Owner:
    if filename.startswith("<"):
        return Owner.PLUMBING if filename.startswith(_GENERATED) else Owner.USER
    path = python.absolute(filename)
    if path.startswith(_OWN) and not path.startswith(_RUN_PROGRAMS):
        return Owner.TRACER
    if path.startswith(os.path.join(os.path.normpath(sys.modules["torch"].__path__[0]), "")):
        return Owner.TORCH
    for entry in sys.path:
        folder = os.path.join(os.path.abspath(entry), "")
        if path.startswith(folder) and _holds_installed_packages(folder):
            package = path[len(folder) :].split(os.sep)[0]
            return Owner.PLUMBING if package in _PLUMBING else Owner.LIBRARY
    if path.startswith(_STANDARD_LIBRARY) or f"{os.sep}torchinductor_" in path:
        return Owner.PLUMBING
    return Owner.USER


@functools.lru_cache(maxsize=None)
def _holds_installed_packages(folder: str) -> bool:
    return os.access(folder, os.R_OK) and ".dist-info/" in "/".join([*os.listdir(folder), ""])

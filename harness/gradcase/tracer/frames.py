"""Whose code a frame runs, and where a program stood when something happened."""

from __future__ import annotations

import enum
import functools
import glob
import itertools
import linecache
import os
import sys
import weakref
from traceback import walk_tb
from types import FrameType, TracebackType
from typing import Any, Callable, Iterable, Iterator, NamedTuple

from gradcase.tracer.findings import Place

# Python 3.8 names the main script by a relative path, and the script may change directory.
_START_DIRECTORY = os.getcwd()
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_OWN = tuple(os.path.join(_PACKAGE, name) for name in ("tracer", "__init__.py", "pytest_explain.py"))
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


class Site(NamedTuple):
    """A line of code. Cheap to take: its source is read only for a finding."""

    file: str
    line: int
    function: str

    @property
    def owner(self) -> Owner:
        return owner_of(self.file)

    def place(self) -> Place:
        path = self.file
        if not path.startswith("<"):
            path = os.path.normpath(os.path.join(_START_DIRECTORY, path))
        return Place(path, self.line, linecache.getline(path, self.line).strip())


class Stack(NamedTuple):
    """Sites from the innermost outwards, and the innermost module that was running."""

    sites: tuple[Site, ...]
    module: Callable[[], Any] | None

    @property
    def outside_torch(self) -> Site:
        return next((site for site in self.sites if site.owner >= Owner.LIBRARY), self.sites[0])

    @property
    def in_torch(self) -> Site | None:
        return self.sites[0] if self.sites[0].owner is Owner.TORCH else None

    @property
    def in_user_code(self) -> Site | None:
        return next((site for site in self.sites if site.owner is Owner.USER), None)


def site_of(frame: FrameType, line: int | None = None) -> Site:
    code = frame.f_code
    return Site(code.co_filename, line or frame.f_lineno or code.co_firstlineno, code.co_name)


def capture(frame: FrameType | None, line: int | None = None, *, whole: bool = False) -> Stack:
    """The stack from `frame` out to the user's first line, or `whole`. `line` stands for the frame's own."""
    return _stack_of(_outwards(frame, line), whole)


def unwound(traceback: TracebackType) -> Stack:
    """The whole stack, as it was when an exception was raised."""
    left = list(walk_tb(traceback))[::-1]
    return _stack_of(itertools.chain(left, _outwards(traceback.tb_frame.f_back, None)), whole=True)


def hide_own_frames(traceback: TracebackType | None) -> None:
    """Make a traceback read as it would without the tracer."""
    while traceback is not None:
        inner = traceback.tb_next
        if inner is not None and owner_of(inner.tb_frame.f_code.co_filename) is Owner.TRACER:
            traceback.tb_next = inner.tb_next
        else:
            traceback = inner


def _outwards(frame: FrameType | None, line: int | None) -> Iterator[tuple[FrameType, int | None]]:
    while frame is not None:
        yield frame, line
        frame, line = frame.f_back, None


def _stack_of(frames: Iterable[tuple[FrameType, int | None]], whole: bool) -> Stack:
    sites = []
    module = None
    for frame, line in frames:
        owner = owner_of(frame.f_code.co_filename)
        if owner >= Owner.TORCH:
            sites.append(site_of(frame, line))
            if module is None and owner is Owner.TORCH and frame.f_code.co_name == "_call_impl":
                module = weakref.ref(frame.f_locals["self"])
            if owner is Owner.USER and not whole:
                break
    return Stack(tuple(sites) or (Site("<no Python frame>", 0, ""),), module)


def outside_torch(frame: FrameType | None) -> FrameType | None:
    while frame is not None and owner_of(frame.f_code.co_filename) < Owner.LIBRARY:
        frame = frame.f_back
    return frame


@functools.lru_cache(maxsize=None)
def owner_of(filename: str) -> Owner:
    if filename.startswith("<"):
        return Owner.PLUMBING if filename.startswith(_GENERATED) else Owner.USER
    path = os.path.normpath(os.path.join(_START_DIRECTORY, filename))
    if path.startswith(_OWN):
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
    return any(glob.iglob(os.path.join(glob.escape(folder), "*.dist-info")))

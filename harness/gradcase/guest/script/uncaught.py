"""The exception that ended a program or one of its tests, as data."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import linecache
import os
import re
import sys
import traceback
from types import FrameType
from typing import Any, NamedTuple

from gradcase.base.places import Place
from gradcase.guest.failures import Describer
from gradcase.guest.torch_api import python
from gradcase.guest.warden.inside import origin_of
from gradcase.wire.journal import Journal

_INSTALLED = re.compile(r"/site-packages/|/envs/(torch|libraries)-|/gradcase/guest/|^<")


class Errors(NamedTuple):
    script: str | None
    """None for a module."""
    directories: tuple[str, ...]
    """The working directory and, if that is a copy, its original."""

    def report_last(self, journal: Journal, owner: int) -> None:
        if os.getpid() == owner:
            error = getattr(sys, "last_value", None)
            journal.write("ended", None if error is None else self.describe(error))

    def describe(self, error: BaseException) -> dict[str, Any]:
        stack = list(traceback.walk_tb(error.__traceback__))
        main = getattr(sys.modules["__main__"], "__dict__", {})
        in_main = [frame for frame, _ in stack if frame.f_globals is main]
        own = [(frame, line) for frame, line in stack if frame.f_globals is main and self.script]
        own = own or [(frame, line) for frame, line in stack if _is_own(frame.f_code.co_filename)]
        script = self.script or os.path.join(self.directories[0], "")
        describer = Describer(script, os.path.basename(script))
        return {
            **describer.failure(error, "forward"),
            "frames": list(map(dataclasses.asdict, describer.places(error))),
            "place": dataclasses.asdict(self._place(*own[-1])) if own else None,
            "file": _file_of(error),
            "origin": origin_of(error),
            "calls_own_code": bool(stack) and _calls_own_code(error, *stack[-1]),
            "trainable": {
                name: kind for frame in in_main[:2] for name, kind in _trainable(frame.f_locals).items()
            },
        }

    def own_place(self, frame: FrameType | None) -> Place | None:
        """The innermost of the user's lines, unless it only imports a library."""
        while frame and not _is_own(frame.f_code.co_filename):
            if frame.f_code.co_name == "<module>":
                return None
            frame = frame.f_back
        return frame and self._place(frame, frame.f_lineno)

    def shown(self, place: Place) -> Place:
        """With the name by which the user knows the file."""
        if place.file == self.script:
            return dataclasses.replace(place, file=os.path.basename(place.file))
        near = (os.path.join(folder, "") for folder in self.directories)
        folder = next(filter(place.file.startswith, near), os.path.join(self.directories[0], ""))
        return dataclasses.replace(place, file=Describer(folder, "").portable(place.file))

    def _place(self, frame: FrameType, line: int) -> Place:
        file = python.absolute(frame.f_code.co_filename)
        return self.shown(Place(file, line, linecache.getline(file, line).strip()))


def _is_own(file: str) -> bool:
    return not _INSTALLED.search(file) and not file.startswith(os.path.dirname(os.__file__))


def _file_of(error: BaseException) -> str | None:
    if isinstance(error, SyntaxError):
        return error.filename
    return error.path if isinstance(error, ImportError) else None


def _calls_own_code(error: BaseException, frame: FrameType, line: int) -> bool:
    """Whether the function that refused a keyword is the user's. It has no frame in the traceback."""
    refused = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    if not refused:
        return False
    try:
        if frame.f_globals["__name__"] == "torch.nn.modules.module":
            callees = [frame.f_locals["self"].forward]
        else:
            callees = _called_with(refused[1], frame, line)
        functions = (callee.__init__ if isinstance(callee, type) else callee for callee in callees)  # type: ignore[misc]
        return any(_is_own(inspect.unwrap(function).__code__.co_filename) for function in functions)
    except Exception:  # a built-in, or a name that cannot be looked up
        return False


def _called_with(keyword: str, frame: FrameType, line: int) -> list[Any]:
    """What the line calls by a dotted name with this keyword, or else with `**`."""
    tree = ast.parse("".join(linecache.getlines(python.absolute(frame.f_code.co_filename))))
    calls = [n for n in ast.walk(tree) if isinstance(n, ast.Call) and n.lineno <= line <= (n.end_lineno or 0)]
    given = [c for c in calls if any(each.arg == keyword for each in c.keywords)]
    given = given or [c for c in calls if any(each.arg is None for each in c.keywords)]

    def look_up(node: Any) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(look_up(node.value), node.attr)
        return {**frame.f_globals, **frame.f_locals}[node.id]

    return [look_up(call.func) for call in given]


def _trainable(variables: Any) -> dict[str, str]:
    """The leaves and models among the script's variables, for drafting a case."""
    torch = sys.modules.get("torch")
    found = {}
    for name, value in variables.items() if torch else ():
        assert torch
        if isinstance(value, torch.Tensor) and value.is_leaf and value.requires_grad:
            found[name] = "leaf"
        elif isinstance(value, torch.nn.Module) and any(p.requires_grad for p in value.parameters()):
            found[name] = "module"
    return found

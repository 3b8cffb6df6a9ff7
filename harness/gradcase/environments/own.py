"""A user's own interpreter, in which nothing is installed or written."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import Mapping, Sequence

from gradcase.base.errors import InputError, SetupError
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Launch, merge_variables

# On Windows, a virtual environment has the second and a conda environment the third.
_IN_AN_ENVIRONMENT = (("bin", "python"), ("Scripts", "python.exe"), ("python.exe",))
_PROBE = "import sys, importlib.util as u; print(sys.version_info >= (3, 8), bool(u.find_spec('torch')))"


def find_python(typed: str) -> str | None:
    """A program's name or path, or an environment's folder."""
    path = os.path.expanduser(typed)
    candidates = [os.path.join(path, *each) for each in _IN_AN_ENVIRONMENT] if os.path.isdir(path) else [path]
    found = next(filter(None, map(shutil.which, candidates)), None)
    # Not resolved: a virtual environment is known by the path of its link.
    return found and os.path.abspath(found)


def chosen_python(typed: str | None, other_ways: str) -> str:
    """The one that `--python` names, or else the one on PATH."""
    python = find_python(typed) if typed else find_python("python") or find_python("python3")
    if python is None:
        raise InputError(f"No interpreter {typed or 'python'} was found.", other_ways)
    return python


class OwnEnvironment:
    def __init__(self, python: str, variables: Mapping[str, str] | None = None) -> None:
        self._python = python
        self._variables = {**os.environ, **(variables or {})}
        self.provenance = {"backend": "own"}

    def libraries(self, overlay: Overlay) -> str | None:
        return None

    def launch(
        self, overlay: Overlay | None, variables: Mapping[str, str], writable: Sequence[Path] = ()
    ) -> Launch:
        return Launch([self._python], merge_variables(self._variables, variables))

    def visible(self, path: Path) -> str:
        return str(path)

    def on_host(self, seen: str) -> str:
        return seen

    def check(self, overlay: Overlay | None) -> None:
        """There is no record of what it should hold."""


def for_cases(typed: str) -> OwnEnvironment:
    if os.name != "posix":
        raise SetupError("Cases run on Linux and macOS only.", "Use --backend docker, or WSL.")
    python = find_python(typed)
    if not python:
        raise InputError(
            f"{typed} is not a program.", "Give --python the path of an interpreter that has torch."
        )
    variables = {"PYTHONDONTWRITEBYTECODE": "1"}
    if search_path := os.environ.get("PYTHONPATH"):  # cases run in scratch folders
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path.split(os.pathsep)))
    return OwnEnvironment(python, variables)


def for_scripts(typed: str | None) -> OwnEnvironment:
    other_ways = "Pass --python EXE for an environment that has torch, or --torch VERSION for a pinned one."
    python = chosen_python(typed, other_ways)
    probe = subprocess.run([python, "-c", _PROBE], stdin=subprocess.DEVNULL, capture_output=True)
    answers = probe.stdout.split()[-2:]
    if answers[:1] != [b"True"]:
        raise InputError(f"{python} is not Python 3.8 or newer.", other_ways)
    if answers[1:] != [b"True"]:
        raise InputError(f"{python} has no torch.", other_ways)
    return OwnEnvironment(python)

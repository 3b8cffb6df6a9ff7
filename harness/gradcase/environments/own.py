"""A user's own interpreter, in which nothing is installed or written."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Mapping

from gradcase.environments.protocol import Launch
from gradcase.errors import InputError, SetupError
from gradcase.locks.schema import Overlay


def find_python(typed: str) -> str | None:
    """A program's name or path, or an environment's folder."""
    path = os.path.expanduser(typed)
    return shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)


class OwnEnvironment:
    def __init__(self, python: str) -> None:
        if os.name != "posix":
            raise SetupError("Cases run on Linux and macOS only.", "Use --backend docker, or WSL.")
        found = find_python(python)
        if not found:
            raise InputError(
                f"{python} is not a program.", "Give --python the path of an interpreter that has torch."
            )
        # Not resolved: a virtual environment is known by the path of its link.
        self._python = os.path.abspath(found)
        self.provenance = {"backend": "own"}

    def libraries(self, overlay: Overlay) -> str | None:
        return None

    def launch(self, overlay: Overlay | None, variables: Mapping[str, str]) -> Launch:
        own = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        if own.get("PYTHONPATH"):  # cases run in scratch folders
            own["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, own["PYTHONPATH"].split(os.pathsep)))
        return Launch([self._python], {**own, **variables})

    def visible(self, path: Path) -> str:
        return str(path)

    def check(self, overlay: Overlay | None) -> None:
        """There is no record of what it should hold."""

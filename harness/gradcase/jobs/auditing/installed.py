"""The packages of an interpreter, from their metadata. None is imported."""

from __future__ import annotations

import importlib.metadata
import subprocess
from pathlib import Path
from typing import Iterable

import msgspec

from gradcase.base.errors import InputError
from gradcase.environments.own import chosen_python
from gradcase.jobs.auditing.inventory import Inventory, Package, with_version

_MARK = b"gradcase-search-path "
# The working directory comes first, and may hold a module called json.
_ASK = (
    "import sys; path = sys.path[:] = [each for each in sys.path if each]; import json, os; "
    f"print('\\n{_MARK.decode()}' + json.dumps([os.path.abspath(each) for each in path]))"
)
_OTHER_WAYS = "Pass --python EXE for the interpreter that you train with, or -r FILE."


def read_environment(typed: str | None, libraries: Iterable[str]) -> Inventory:
    python = chosen_python(typed, _OTHER_WAYS)
    answer = subprocess.run([python, "-B", "-c", _ASK], stdin=subprocess.DEVNULL, capture_output=True)
    lines = [line[len(_MARK) :] for line in answer.stdout.splitlines() if line.startswith(_MARK)]
    if not lines:
        raise InputError(f"{python} did not answer as Python 3 does.", _OTHER_WAYS)
    path = msgspec.json.decode(lines[-1], type=list[str])
    # The copy that comes first is the one that an import takes.
    found = {
        name: next(iter(importlib.metadata.distributions(name=name, path=path)), None) for name in libraries
    }
    return Inventory(python, [_package(name, each) for name, each in found.items() if each])


def _package(name: str, distribution: importlib.metadata.Distribution) -> Package:
    folder = Path(str(distribution.locate_file("")))
    # conda's packages remember the folder in which they were built.
    is_from_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    fork = None
    if distribution.read_text("direct_url.json") and not is_from_conda:
        fork = "it was installed from a folder, a file or a repository"
    elif distribution.read_text("SOURCES.txt") and folder.name not in ("site-packages", "dist-packages"):
        fork = "it is a checkout"
    return with_version(name, distribution.version or "", fork)

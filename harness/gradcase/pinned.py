"""A pinned release's interpreter, for running a user's script."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence

from gradcase.cli.output import Meter
from gradcase.environments.local import LocalBackend
from gradcase.environments.store import Store
from gradcase.errors import InputError
from gradcase.locks.folder import LockFolder
from gradcase.workspace import cache_directory, find_workspace


class Interpreter(NamedTuple):
    executable: Path
    variables: dict[str, str]


def pinned_python(torch: str, requirements: Sequence[str] = ()) -> Interpreter:
    """Installs the column, and `requirements` on top of it, unless they are there."""
    locks = LockFolder(find_workspace().locks)
    release, *others = locks.releases(torch)
    if others:
        raise InputError(f"--torch {torch} names several releases.", "Name one, such as 1.10.")
    column = locks.column(release, "cpu")
    backend = LocalBackend(Store(cache_directory()), Meter().installing)
    overlay = None
    if requirements:
        from gradcase.locking import adhoc  # loads the solvers

        overlay = adhoc.resolve(requirements, column, backend.store)
    launch = backend.prepare(column).launch(overlay, {})
    return Interpreter(Path(launch.command[0]), launch.variables)

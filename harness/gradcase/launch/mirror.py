"""A copy of a user's folder for a script to run in. What is too large to copy is linked to."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Sequence

_MOST_BYTES, _LARGEST_FILE, _MOST_ENTRIES = 200_000_000, 50_000_000, 5000
_NOT_THE_PROJECT = ("pyvenv.cfg", "conda-meta", "HEAD")  # what an environment or a git folder holds


def mirror(folder: Path, copy: Path, never: Path, needed: Sequence[Path]) -> None:
    """Nearer files come first. `never` is left out: it holds the copy.

    The folders on the way to each `needed` one are always copied.
    """
    room, entries = _MOST_BYTES, _MOST_ENTRIES
    waiting = [(folder, copy)]
    for source, target in waiting:
        try:
            inside = sorted(os.scandir(source), key=lambda entry: not entry.name.endswith(".py"))
        except OSError:
            continue
        is_foreign = len(inside) > entries or any(entry.name in _NOT_THE_PROJECT for entry in inside)
        if is_foreign and not any(path.is_relative_to(source) for path in (folder, never, *needed)):
            target.symlink_to(source, target_is_directory=True)
            continue
        target.mkdir(parents=True, exist_ok=True)
        entries -= len(inside)
        for entry in inside:
            path = Path(entry.path)
            if entry.name == "__pycache__" or path == never:
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append((path, target / entry.name))
                continue
            try:
                size = entry.stat().st_size
                if entry.is_symlink() or not entry.is_file() or size > min(room, _LARGEST_FILE):
                    (target / entry.name).symlink_to(path, target_is_directory=entry.is_dir())
                else:
                    shutil.copy2(path, target)
                    room -= size
            except OSError:  # unreadable, or gone since it was listed: the script could not use it either
                continue

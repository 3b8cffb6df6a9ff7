"""The files that a patch may touch: read once, and written only if they have not changed since."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Mapping

from gradcase.base import storage
from gradcase.base.errors import InputError
from gradcase.base.workspace import library_root
from gradcase.jobs.fixing.answer import Edit
from gradcase.launch.confinement.room import Patched


class Originals:
    def __init__(self) -> None:
        self._contents: dict[Path, bytes | None] = {}

    def any_file(self, path: Path) -> bytes | None:
        if path not in self._contents:
            self._contents[path] = path.read_bytes() if path.is_file() and os.access(path, os.R_OK) else None
        return self._contents[path]

    def users_file(self, path: Path) -> bytes | None:
        return None if library_root(path) else self.any_file(path)

    def edits(self, patched: Patched) -> dict[Path, Edit]:
        return {path: Edit(self.any_file(path) or b"", content) for path, content in patched.items()}


def apply(edits: Mapping[Path, Edit]) -> None:
    for path, edit in edits.items():
        if not path.is_file() or path.read_bytes() != edit.before:
            raise InputError(
                f"{path} changed while the patch was being verified.", "Nothing was written. Run fix again."
            )
        if not os.access(path, os.W_OK) or not os.access(path.parent, os.W_OK):
            raise InputError(
                f"{path} cannot be written.", "Nothing was written. Apply the printed diff to a copy."
            )
    for path, edit in edits.items():
        storage.write_whole(path, edit.after)

"""The files that a patch may touch: read once, and written only if they have not changed since."""

from __future__ import annotations

import os
from importlib.util import decode_source
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from gradcase.base import storage
from gradcase.base.errors import InputError
from gradcase.base.places import Place
from gradcase.base.workspace import library_root
from gradcase.jobs.fixing.answer import Edit
from gradcase.jobs.fixing.lines import origin
from gradcase.launch.confinement.room import Patched

_LARGEST_SETTINGS, _MOST_SETTINGS = 1_000_000, 300


class Originals:
    def __init__(self, script: Sequence[Path]) -> None:
        self._contents: dict[Path, bytes | None] = {}
        self.settings = [path for path in script if self.any_file(path)]
        """The user's files in which a layer or a mode may be set up."""

    def note_settings(self, read: Iterable[Path]) -> None:
        """Configurations come before code."""
        paths = dict.fromkeys([*self.settings, *(path.resolve() for path in read)])
        small = [path for path in paths if path.is_file() and path.stat().st_size < _LARGEST_SETTINGS]
        mine = [path for path in small if not library_root(path)][:_MOST_SETTINGS]
        self.settings = sorted(filter(self.any_file, mine), key=lambda path: path.suffix == ".py")

    def any_file(self, path: Path) -> bytes | None:
        if path not in self._contents:
            self._contents[path] = path.read_bytes() if path.is_file() and os.access(path, os.R_OK) else None
        return self._contents[path]

    def users_file(self, path: Path) -> bytes | None:
        return None if library_root(path) else self.any_file(path)

    def own(self, place: Place, patched: Patched) -> Place:
        """A place in a patched file, as the user finds it in the file on the disk."""
        path = Path(place.file).resolve()
        before = self.any_file(path) if path in patched else None
        if not before or not 0 < place.line <= len(patched[path].splitlines()):
            return place
        line = origin(before, patched[path], place.line)
        return Place(place.file, line, decode_source(before).split("\n")[line - 1].strip())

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

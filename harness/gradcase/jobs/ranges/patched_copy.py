"""A library with a case's edits applied. All but the edited files are links to the installed ones."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from gradcase.base.diffs import unified_diff
from gradcase.cases.schema import Edit


class DoesNotApply(Exception):
    pass


def write_patched_copy(installed: Path, edits: Sequence[Edit], copy: Path) -> str:
    """Gives the diff. `installed` is the folder that holds the package, and is left as it is."""
    diff: list[str] = []
    for file in dict.fromkeys(edit.file for edit in edits):
        if not (installed / file).is_file():
            raise DoesNotApply(f"there is no {file}")
        before = after = (installed / file).read_bytes().decode()
        for edit in (each for each in edits if each.file == file):
            if (count := after.count(edit.old)) != 1:
                raise DoesNotApply(f"{file} has {edit.old!r} {count} times, and not once")
            after = after.replace(edit.old, edit.new)
        _link_all_but(installed, copy, Path(file))
        (copy / file).write_bytes(after.encode())
        # One line of context is the least that `git apply` takes.
        diff.append(unified_diff(file, before.encode(), after.encode(), context=1).decode())
    return "".join(diff)


def _link_all_but(installed: Path, copy: Path, file: Path) -> None:
    for folder in reversed(file.parents):
        here = copy / folder
        if here.is_symlink():
            here.unlink()
        if not here.exists():
            here.mkdir()
            for entry in (installed / folder).iterdir():
                if entry.name != "__pycache__":
                    (here / entry.name).symlink_to(entry)
    (copy / file).unlink()

"""The cases' `Upstream:` advice as diffs, each with what the proof said of it."""

from __future__ import annotations

from pathlib import Path
from typing import Dict, Optional

from msgspec import Struct

from gradcase.base import storage
from gradcase.cases.schema import Case
from gradcase.results import files
from gradcase.results.library_runs import behaviour_digest

FILE = "patches.json"


class Patch(Struct, frozen=True):
    digest: str
    library: str
    version: str
    """The release whose copy was patched."""
    torch: str
    diff: str
    refusal: Optional[str]
    """None if the repro showed the bug on the release, and passed the proof on the patched copy."""


class _File(Struct):
    format: int
    patches: Dict[str, Patch]


def patch_digest(case: Case) -> str:
    return storage.digest(behaviour_digest(case), case.meta.patch)


def current_patch(folder: Path, case: Case) -> Patch | None:
    """None unless the case's patch, as it is now, was given to the proof."""
    patch = _read(folder).get(case.name) if case.meta.patch else None
    return patch if patch and patch.digest == patch_digest(case) else None


def record_patch(folder: Path, case: Case, patch: Patch) -> None:
    with files.exclusive(folder):
        merged = dict(sorted({**_read(folder), case.name: patch}.items()))
        storage.write_document(folder / FILE, _File(storage.FORMAT, merged))


def _read(folder: Path) -> dict[str, Patch]:
    return storage.read_document(folder / FILE, _File).patches if (folder / FILE).exists() else {}

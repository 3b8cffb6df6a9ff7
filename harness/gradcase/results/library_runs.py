"""What was run on each release of a library: one file for each, under `results/libraries/`."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Dict, List, Literal, Optional

from msgspec import Struct, structs

from gradcase.base import storage
from gradcase.cases import scripts
from gradcase.cases.schema import Case

FOLDER = "libraries"
State = Literal["bug", "ok", "absent", "unknown"]
MEANINGS: Dict[State, str] = {
    "bug": "has the bug",
    "ok": "is right",
    "absent": "does not have the code yet",
    "unknown": "the case cannot run",
}


class Probe(Struct, frozen=True, omit_defaults=True):
    """One case on one release."""

    state: State
    why: Optional[str] = None
    environment: Optional[str] = None
    """A key of the file's `environments`. None if nothing was run."""


class Installed(Struct, frozen=True):
    torch: str
    python: str
    packages: str
    """All that was added to the pinned release of torch, as `name==version` with spaces between."""


class CaseRuns(Struct):
    digest: str
    releases: Dict[str, Probe]


class LibraryRuns(Struct, omit_defaults=True):
    format: int
    library: str
    releases: List[str]
    """All that the registry had, oldest first, whether or not they were run."""
    cases: Dict[str, CaseRuns]
    environments: Dict[str, Installed]
    yanked: List[str] = []


def runs_path(results: Path, library: str) -> Path:
    return results / FOLDER / f"{library}.json"


def read_runs(results: Path, library: str) -> LibraryRuns | None:
    path = runs_path(results, library)
    return storage.read_document(path, LibraryRuns) if path.exists() else None


def behaviour_digest(case: Case) -> str:
    """Of all that decides a probe. The docstring is no part of it, since it tells what was measured."""
    lines = case.source.split("\n")
    if case.docstring:
        lines = lines[ast.parse(case.source).body[0].end_lineno :]
    code = scripts.BLOCK.sub("", "\n".join(lines)).strip()
    return storage.digest(code, structs.replace(case.meta.full, write=None), source_words(case))


def source_words(case: Case) -> tuple[str, ...]:
    return case.meta.source_has or ((case.meta.affects.rpartition(".")[2],) if case.meta.affects else ())

"""What `gradcase fix` came to."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, Mapping, NamedTuple, Sequence

from gradcase.wire.findings import Finding


class Edit(NamedTuple):
    before: bytes
    after: bytes


class Cost(NamedTuple):
    """Of the faulty script, run with torch's checks off, and of the patched one."""

    peak_bytes: tuple[int, int]
    seconds: tuple[float, float]


class Option(NamedTuple):
    """One of the choices, where a script has several meanings."""

    name: str
    meaning: str
    edits: Mapping[Path, Edit]
    is_a_workaround: bool


class Answer(NamedTuple):
    outcome: Literal["clean", "verified", "unverified", "none"]
    reason: str
    findings: Sequence[Finding] = ()
    edits: Mapping[Path, Edit] = {}
    library_edits: Mapping[Path, Edit] = {}
    """For an installed library, which is never written."""
    notes: Sequence[str] = ()
    """The meanings that the patch keeps, and releases that mend a library."""
    cost: Cost | None = None
    complaints: str | None = None
    """The script's standard error, if it could not be checked."""
    choices: Sequence[Option] = ()
    may_be_written: bool = False
    """It is verified, or is a workaround that was chosen and keeps the numbers."""

"""Cases by columns, from recorded cells alone. Every report is a view of this."""

from __future__ import annotations

import itertools
import shlex
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from gradcase import releases
from gradcase.cases.schema import Case, Device, LevelName, Verdict
from gradcase.locks.folder import LockFolder
from gradcase.locks.schema import ColumnLock
from gradcase.plan import NotLocked, plan_cell
from gradcase.results.files import ResultsFile, read_folder
from gradcase.verdicts import Cell


class Column(NamedTuple):
    torch: str
    own: bool = False
    """A user's own interpreter, which no lock describes."""

    @property
    def label(self) -> str:
        return f"{self.torch} (own)" if self.own else releases.minor(self.torch)


class Entry(NamedTuple):
    cell: Cell
    provenance: Mapping[str, str]
    stale: bool


class Matrix:
    def __init__(self, cases: Sequence[Case], files: Sequence[ResultsFile], locks: LockFolder) -> None:
        """Its columns are the pinned releases, run or not, and any others that were recorded."""
        self.cases = list(cases)
        self._locks = locks
        self._column_locks: dict[tuple[str, str], ColumnLock | None] = {}
        self.pinned = list(locks.columns().columns)
        columns = {Column(torch) for torch in self.pinned} | {Column(f.torch, f.is_own) for f in files}
        self.columns = sorted(
            columns, key=lambda column: (releases.numeric(column.torch), column.own, column.torch)
        )
        self.devices: list[Device] = sorted({file.device for file in files})
        """Those with at least one results file."""
        self.unknown_cases = sorted({c.case for f in files for c in f.cells} - {case.name for case in cases})
        by_name = {case.name: case for case in cases}
        self._entries = {
            (cell.case, cell.level, Column(file.torch, file.is_own), file.device): Entry(
                cell, file.provenance_of(cell), self._is_stale(by_name[cell.case], cell)
            )
            for file in files
            for cell in file.cells
            if cell.case in by_name and cell.level in by_name[cell.case].levels
        }
        self._recorded = {(column, device) for _, _, column, device in self._entries}

    def entry(self, case: Case, level: LevelName, column: Column, device: Device = "cpu") -> Entry | None:
        """None where nobody has run the cell."""
        return self._entries.get((case.name, level, column, device))

    def verdicts(
        self, case: Case, level: LevelName, column: Column, device: Device = "cpu"
    ) -> tuple[Verdict, Verdict]:
        entry = self.entry(case, level, column, device)
        return (entry.cell.repro, entry.cell.fix) if entry else ("not-run", "not-run")

    def columns_on(self, device: Device) -> list[Column]:
        """Every release, run or not. An own interpreter belongs only to the devices that it ran on."""
        return [c for c in self.columns if not c.own or (c, device) in self._recorded]

    def recorded_columns(self, device: Device = "cpu") -> list[Column]:
        return [column for column in self.columns if (column, device) in self._recorded]

    def bug_entries(self, case: Case, level: LevelName) -> list[Entry]:
        """Oldest release first, on any device."""
        entries = (
            self.entry(case, level, column, device) for device in self.devices for column in self.columns
        )
        return [entry for entry in entries if entry and entry.cell.repro == "bug"]

    def affected(self, case: Case, level: LevelName, device: Device = "cpu") -> str:
        """The releases on which the bug was seen. A range never spans a release that gave no answer."""
        pinned = [column for column in self.columns if not column.own]
        seen = [(column, self.verdicts(case, level, column, device)[0]) for column in pinned]
        stretches = [
            [column.label for column, _ in stretch]
            for is_bug, stretch in itertools.groupby(seen, lambda pair: pair[1] == "bug")
            if is_bug
        ]
        if not stretches:
            return "none" if any(verdict == "ok" for _, verdict in seen) else "unknown"
        return ", ".join(map(releases.span, stretches))

    def rerun_command(self, case: Case, entry: Entry) -> str:
        word = case.name if self._locks.is_in_corpus(case) else case.path.name
        return rerun_command(word, entry.cell, entry.provenance.get("backend", "local"))

    def _is_stale(self, case: Case, cell: Cell) -> bool:
        if cell.case_digest != case.digest or cell.lock_digest is None:
            return cell.case_digest != case.digest
        key = cell.torch, cell.device
        if key not in self._column_locks:
            self._column_locks[key] = (
                self._locks.column(*key) if self._locks.column_path(*key).exists() else None
            )
        column = self._column_locks[key]
        try:
            return (
                not column or plan_cell(case, cell.level, column, self._locks).lock_digest != cell.lock_digest
            )
        except NotLocked:
            return True


def load_matrix(cases: Sequence[Case], folder: Path, locks: LockFolder) -> Matrix:
    return Matrix(cases, read_folder(folder), locks)


def rerun_command(case_word: str, cell: Cell, backend: str, python: str = "PYTHON") -> str:
    words = ["gradcase", "run", case_word]
    words += ["--python", python] if backend == "own" else ["--torch", cell.torch, "--force"]
    words += ["--backend", "docker"] if backend == "docker" else []
    words += ["--device", "cuda"] if cell.device == "cuda" else []
    return shlex.join(words)

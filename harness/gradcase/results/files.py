"""Results files: one for each column and device, so that runs merge by copying files."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import ContextManager, Mapping, Sequence

import msgspec

from gradcase.base import storage
from gradcase.base.errors import InputError
from gradcase.cases.schema import Device
from gradcase.results.verdicts import MEANINGS, Cell, Detail


class ResultsFile(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    torch: str
    device: Device
    provenance: dict[str, str]
    cells: list[Cell]
    earlier_provenance: dict[str, dict[str, str]] = {}
    """For cells kept from a run on another backend or GPU, by `case/level`."""

    @property
    def is_own(self) -> bool:
        return self.provenance.get("backend") == "own"

    def provenance_of(self, cell: Cell) -> dict[str, str]:
        return self.earlier_provenance.get(_key(cell), self.provenance)


def results_path(folder: Path, torch: str, device: str, *, own: bool = False) -> Path:
    return folder / f"{re.sub(r'[^A-Za-z0-9.+]', '_', torch)}-{device}{'-own' * own}.json"


def read_file(path: Path) -> ResultsFile | None:
    return storage.read_document(path, ResultsFile) if path.exists() else None


def results_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.json") if re.search(r"-(cpu|cuda)\b", path.name))


def read_folder(folder: Path) -> list[ResultsFile]:
    return [storage.read_document(path, ResultsFile) for path in results_files(folder)]


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Results cannot be written to {folder}: {error.strerror}.",
            "Pass --results DIR with a folder that you can write.",
        ) from None


def exclusive(folder: Path) -> ContextManager[object]:
    """Held from reading to writing, or a run could put its older view over another run's."""
    import filelock  # slow to import, and only writers need it

    return filelock.FileLock(folder / ".lock")


def record(folder: Path, cells: Sequence[Cell], provenance: Mapping[str, str]) -> bool:
    """Merge one column's cells into its file, and say whether the file changed."""
    torch, device = cells[0].torch, cells[0].device
    path = results_path(folder, torch, device, own=provenance.get("backend") == "own")
    with exclusive(folder):
        old = read_file(path) or ResultsFile(storage.FORMAT, torch, device, dict(provenance), [])
        merged = {_key(cell): (cell, old.provenance_of(cell)) for cell in old.cells}
        latest = (
            dict(provenance)
            if any(cell.was_run for cell in cells) and "torch" in provenance
            else old.provenance
        )
        for cell in cells:
            if cell.was_run:
                merged[_key(cell)] = cell, latest
            elif _key(cell) not in merged:  # a failed set-up never replaces a result
                merged[_key(cell)] = _without_local_detail(cell), latest
        ordered = sorted(merged.items())
        earlier = {key: source for key, (cell, source) in ordered if source != latest and cell.was_run}
        kept = [cell for _, (cell, _) in ordered]
        return storage.write_document(path, ResultsFile(storage.FORMAT, torch, device, latest, kept, earlier))


def _key(cell: Cell) -> str:
    return f"{cell.case}/{cell.level}"


def _without_local_detail(cell: Cell) -> Cell:
    """The full message names paths and mirrors of one machine."""
    reason = MEANINGS["setup-failed" if "setup-failed" in cell.verdicts.values() else "not-run"]
    return msgspec.structs.replace(cell, reason=reason, details=dict.fromkeys(cell.details, Detail()))

"""A folder of locks."""

from __future__ import annotations

import re
from pathlib import Path

import msgspec
import tomli

from gradcase.base import releases, storage
from gradcase.base.errors import InputError
from gradcase.cases.schema import Case, Requirements
from gradcase.environments.locks.schema import ColumnLock, Columns, OverlayLock


class LockFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._corpus = (root.parent / "cases").resolve()
        self._overlay_locks: dict[tuple[Requirements, Path], OverlayLock | None] = {}

    def columns(self) -> Columns:
        path = self.root / "columns.toml"
        try:
            return msgspec.convert(tomli.loads(path.read_text(encoding="utf-8-sig")), Columns)
        except (tomli.TOMLDecodeError, msgspec.ValidationError, UnicodeDecodeError) as error:
            raise InputError(f"{path}: {error}.", "Mend it; docs/environments.md has the format.") from None

    def releases(self, typed: str | None) -> list[str]:
        """The releases that a `--torch` value names; without one, the default columns."""
        columns = self.columns()
        chosen = ",".join(columns.default) if typed is None else typed
        return releases.select(chosen, list(columns.columns))

    def column_path(self, torch: str, device: str) -> Path:
        return self.root / device / f"{torch}.json"

    def column(self, torch: str, device: str) -> ColumnLock:
        path = self.column_path(torch, device)
        if not path.exists():
            raise InputError(f"torch {torch} has no {device} lock.", f"Run: gradcase lock --torch {torch}")
        return storage.read_document(path, ColumnLock)

    def is_in_corpus(self, case: Case) -> bool:
        return case.path.parent == self._corpus

    def word_for(self, case: Case) -> str:
        """What names the case on a command line."""
        return case.name if self.is_in_corpus(case) else str(case.path)

    def overlay_path(self, requirements: Requirements, case: Case) -> Path:
        """A case outside the corpus keeps its locks beside it, unless the corpus has the same ones."""
        shared = self.root / "overlays" / overlay_file_name(requirements)
        if self.is_in_corpus(case) or shared.exists():
            return shared
        return case.path.parent / "gradcase-locks" / shared.name

    def overlay_lock(self, requirements: Requirements, case: Case) -> OverlayLock | None:
        key = requirements, case.path
        if key not in self._overlay_locks:
            path = self.overlay_path(requirements, case)
            self._overlay_locks[key] = storage.read_document(path, OverlayLock) if path.exists() else None
        return self._overlay_locks[key]


def overlay_file_name(requirements: Requirements) -> str:
    label = re.sub(r"[^a-z0-9.]+", "-", str(requirements).lower())[:60].strip("-")
    return f"{label}-{storage.digest(requirements)[:8]}.json"

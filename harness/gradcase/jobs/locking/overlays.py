"""Locking a set of requirements on top of columns."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from gradcase.base import storage
from gradcase.cases.schema import Requirements
from gradcase.environments.local.backend import LocalBackend
from gradcase.environments.locks.schema import ColumnLock, Overlay, OverlayLock, Placement
from gradcase.environments.resolving import solvers
from gradcase.environments.resolving.overlays import OverlaySolver
from gradcase.launch.smoke import smoke_test


class OverlayLocker:
    def __init__(self, backend: LocalBackend, columns: Sequence[ColumnLock]) -> None:
        self._backend = backend
        # The first column with each Python builds and installs for all that have it.
        self._lenders = {column.python: column for column in reversed(columns)}
        self._solver = OverlaySolver(backend.store)
        self.last_refusal = ""

    def update(
        self,
        requirements: Requirements,
        columns: Sequence[ColumnLock],
        lock: OverlayLock | None,
        force: bool = False,
    ) -> OverlayLock:
        """`lock`, with a placement on each of `columns` that lacks a current one."""
        placements = dict(lock.placements) if lock else {}
        overlays = dict(lock.overlays) if lock else {}
        for column in columns:
            if not force and column.id in placements and placements[column.id].column == column.digest:
                continue
            try:
                overlay = self._solver.solve(requirements, column, self._builder(requirements, column))
            except solvers.Unsolvable as refusal:
                self.last_refusal = str(refusal)
                placements[column.id] = Placement(column.digest, unavailable=_why_not(requirements, column))
                continue
            self._try_out(overlay, column)
            placements[column.id] = Placement(column.digest, overlay.digest)
            overlays[overlay.digest] = overlay
        used = {placement.overlay for placement in placements.values()}
        kept = {digest: overlay for digest, overlay in sorted(overlays.items()) if digest in used}
        return OverlayLock(storage.FORMAT, requirements, dict(sorted(placements.items())), kept)

    def _try_out(self, overlay: Overlay, column: ColumnLock) -> None:
        if overlay.libraries:
            self._backend.libraries(overlay, self._lenders[column.python])
        if overlay.conda:
            smoke_test(self._backend.prepare(column), overlay, column.id)

    def _builder(self, requirements: Requirements, column: ColumnLock) -> Path | None:
        if not requirements.source:
            return None
        return self._backend.prefix(self._lenders[column.python]) / "bin" / "python"


def _why_not(requirements: Requirements, column: ColumnLock) -> str:
    if requirements.python_part:
        return f"{requirements} cannot be installed on Python {column.python}, even without compiled files"
    if requirements.conda and column.pypi:
        return (
            f"{', '.join(requirements.conda)} comes from conda-forge, and this column is the official wheel"
        )
    if requirements.conda:
        return f"conda-forge has no {', '.join(requirements.conda)} for this torch on Python {column.python}"
    return f"{requirements} cannot be installed on Python {column.python}, which this column uses"

"""Locking a set of requirements on top of columns."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Sequence

from packaging.version import InvalidVersion, Version

from gradcase import scripts, storage
from gradcase.cases.reading import COLUMN_OWNED
from gradcase.cases.schema import Requirements
from gradcase.environments.local import LocalBackend
from gradcase.environments.store import Store
from gradcase.locking import solvers
from gradcase.locking.columns import smoke_test
from gradcase.locks.schema import ColumnLock, CondaPackage, Overlay, OverlayLock, Placement, PypiPackage

_FIXED_BY_COLUMN = ("python", "pytorch", "libtorch", "torchvision", "numpy")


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
        if overlay.pypi:
            self._backend.libraries(overlay, self._lenders[column.python])
        if overlay.conda:
            smoke_test(column, overlay, self._backend)

    def _builder(self, requirements: Requirements, column: ColumnLock) -> Path | None:
        if not requirements.source:
            return None
        return self._backend.prefix(self._lenders[column.python]) / "bin" / "python"


class OverlaySolver:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._solved: dict[str, tuple[PypiPackage, ...] | solvers.Unsolvable] = {}

    def solve(self, requirements: Requirements, column: ColumnLock, builder: Path | None = None) -> Overlay:
        conda = self._solve_conda(requirements, column) if requirements.conda else ()
        pypi = self._solve_pypi(requirements, column, builder) if requirements.pypi else ()
        builds = any(package.from_source for package in pypi)
        tools = self._resolve([solvers.SETUPTOOLS, "wheel"], column.python) if builds else ()
        return Overlay(column.python, conda, pypi, tools)

    def _solve_conda(self, requirements: Requirements, column: ColumnLock) -> tuple[CondaPackage, ...]:
        if column.pypi:
            raise solvers.Unsolvable("conda-forge packages cannot go on top of the official wheels")
        fixed = [solvers.exact(package) for package in column.conda if package.name in _FIXED_BY_COLUMN]
        solved = solvers.solve_conda(
            [*column.request, *fixed, *requirements.conda],
            self._store,
            cuda=column.device == "cuda",
            preferred=column.conda,
        )
        return tuple(package for package in solved if package not in column.conda)

    def _solve_pypi(
        self, requirements: Requirements, column: ColumnLock, builder: Path | None
    ) -> tuple[PypiPackage, ...]:
        # Leaving torch out also drops every library's bounds on it. NumPy goes the same way unless named.
        named = set(map(scripts.requirement_name, requirements.pypi))
        without = [*COLUMN_OWNED, *requirements.without, *({"numpy"} - named)]
        solved = self._resolve(
            requirements.pypi,
            column.python,
            without=without,
            source=[scripts.normalised(name) for name in requirements.source],
            preferred=_preferences(column),
            builder=builder,
        )
        return tuple(p for p in solved if column.distributions.get(p.name) != p.version)

    def _resolve(
        self, wanted: Sequence[str], python: str, builder: Path | None = None, **options: Any
    ) -> tuple[PypiPackage, ...]:
        key = storage.digest(wanted, python, options)
        if key not in self._solved:
            try:
                self._solved[key] = solvers.solve_pypi(
                    wanted, python, self._store, builder=builder, **options
                )
            except solvers.Unsolvable as refusal:
                self._solved[key] = refusal
        answer = self._solved[key]
        if isinstance(answer, solvers.Unsolvable):
            raise answer
        return answer


def _preferences(column: ColumnLock) -> dict[str, str]:
    preferred = {}
    for name, version in column.distributions.items():
        if name not in COLUMN_OWNED and not re.match("nvidia-|cuda-", name):
            try:
                preferred[name] = str(Version(version))
            except InvalidVersion:
                continue
    return preferred


def _why_not(requirements: Requirements, column: ColumnLock) -> str:
    if requirements.conda and column.pypi:
        return (
            f"{', '.join(requirements.conda)} comes from conda-forge, and this column is the official wheel"
        )
    if requirements.conda:
        return f"conda-forge has no {', '.join(requirements.conda)} for this torch on Python {column.python}"
    return f"{requirements} cannot be installed on Python {column.python}, which this column uses"

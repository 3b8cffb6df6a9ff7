"""Solving a set of requirements on top of one column."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Sequence

import msgspec
from packaging.requirements import Requirement

from gradcase.base import storage
from gradcase.cases import scripts
from gradcase.cases.reading import COLUMN_OWNED
from gradcase.cases.schema import Requirements
from gradcase.environments.local.store import Store
from gradcase.environments.locks.schema import (
    ColumnLock,
    CondaPackage,
    Overlay,
    PypiPackage,
)
from gradcase.environments.resolving import conda_solver, solvers

_FIXED_BY_COLUMN = ("python", "pytorch", "libtorch", "torchvision", "numpy")
_OLDEST_WHEELS = 6  # Python 3.6


class OverlaySolver:
    def __init__(self, store: Store, before: str | None = None) -> None:
        """Given `before`, a date, it answers as it would have then, but for what had no wheel yet."""
        self._undated: set[str] = set()
        self._store, self._before = store, before
        self._solved: dict[str, tuple[PypiPackage, ...] | solvers.Unsolvable] = {}
        self._builds: dict[str, CondaPackage] = {}

    def solve(self, requirements: Requirements, column: ColumnLock, builder: Path | None = None) -> Overlay:
        try:
            return self._solve_whole(requirements, column, builder)
        except solvers.Unsolvable:
            if not requirements.python_part:
                raise
        return self.solve_with_python_parts(requirements, column, builder)

    def solve_with_python_parts(
        self, requirements: Requirements, column: ColumnLock, builder: Path | None
    ) -> Overlay:
        names = set(map(scripts.normalised, requirements.python_part))
        pins = requirements.conda + requirements.pypi
        parts = {pin for pin in pins if scripts.requirement_name(pin) in names}
        needed = set(map(scripts.requirement_name, requirements.python_part_needs))
        rest = Requirements(
            pypi=(*(pin for pin in requirements.pypi if pin not in parts), *requirements.python_part_needs),
            conda=tuple(pin for pin in requirements.conda if pin not in parts),
            without=(
                *(n for n in requirements.without if scripts.normalised(n) not in needed),
                *sorted(names),
            ),
            source=requirements.source,
        )
        overlay = self._solve_whole(rest, column, builder)
        wheels = [w for pin in requirements.pypi if pin in parts for w in self._any_wheel(pin, column.python)]
        builds = tuple(self._any_build(pin) for pin in requirements.conda if pin in parts)
        return msgspec.structs.replace(overlay, pypi=(*overlay.pypi, *wheels), conda_python_parts=builds)

    def _any_build(self, pin: str) -> CondaPackage:
        if pin not in self._builds:
            self._builds[pin] = conda_solver.newest_build(pin, self._store)
        return self._builds[pin]

    def _any_wheel(self, pin: str, python: str) -> list[PypiPackage]:
        """For the newest Python, up to `python`, that has one: files for a later one may not parse."""
        wanted = Requirement(pin)
        if wanted.marker and not wanted.marker.evaluate({"python_version": python}):
            return []
        for minor in range(int(python.partition(".")[2]), _OLDEST_WHEELS - 1, -1):
            with contextlib.suppress(solvers.Unsolvable):
                (wheel,) = self._resolve(
                    [f"{wanted.name}{wanted.specifier}"], f"3.{minor}", dependencies=False
                )
                return [msgspec.structs.replace(wheel, python_part_from=f"3.{minor}")]
        raise solvers.Unsolvable(f"{pin} has no wheel for Python {python} or an older one")

    def _solve_whole(self, requirements: Requirements, column: ColumnLock, builder: Path | None) -> Overlay:
        conda = self._solve_conda(requirements, column) if requirements.conda else ()
        pypi = self._solve_pypi(requirements, column, builder) if requirements.pypi else ()
        builds = any(package.from_source for package in pypi)
        tools = self._resolve([solvers.SETUPTOOLS, "wheel"], column.python) if builds else ()
        return Overlay(column.python, conda, pypi, tools)

    def _solve_conda(self, requirements: Requirements, column: ColumnLock) -> tuple[CondaPackage, ...]:
        if column.pypi:
            raise solvers.Unsolvable("conda-forge packages cannot go on top of the official wheels")
        fixed = [conda_solver.exact(package) for package in column.conda if package.name in _FIXED_BY_COLUMN]
        solved = conda_solver.solve_conda(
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
            preferred=solvers.preferences(column),
            builder=builder,
        )
        return tuple(p for p in solved if column.distributions.get(p.name) != p.version)

    def _resolve(
        self, wanted: Sequence[str], python: str, builder: Path | None = None, **options: Any
    ) -> tuple[PypiPackage, ...]:
        key = storage.digest(wanted, python, options)
        while key not in self._solved:
            try:
                self._solved[key] = solvers.solve_pypi(
                    wanted,
                    python,
                    self._store,
                    builder=builder,
                    before=self._before,
                    undated=self._undated,
                    **options,
                )
            except solvers.Unsolvable as refusal:
                if not self._before or refusal.without_wheels <= self._undated:
                    self._solved[key] = refusal
                self._undated |= refusal.without_wheels
        answer = self._solved[key]
        if isinstance(answer, solvers.Unsolvable):
            raise answer
        return answer

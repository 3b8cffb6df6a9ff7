"""What is to be run: the cells of each column, with their locked libraries."""

from __future__ import annotations

import shlex
from typing import Mapping, NamedTuple, Sequence

from gradcase.base import releases, storage
from gradcase.base.errors import InputError
from gradcase.cases.schema import SIDES, Case, Device, LevelName, Side
from gradcase.environments.locks.folder import LockFolder
from gradcase.environments.locks.schema import ColumnLock, Overlay


class NotLocked(InputError):
    pass


class CellPlan(NamedTuple):
    case: Case
    level: LevelName
    overlays: Mapping[Side, Overlay]
    unavailable: Mapping[Side, str]
    lock_digest: str | None


class ColumnPlan(NamedTuple):
    torch: str
    device: Device
    lock: ColumnLock | None
    """None for a user's own interpreter."""
    cells: Sequence[CellPlan]

    @property
    def overlays(self) -> list[Overlay]:
        return list(dict.fromkeys(overlay for cell in self.cells for overlay in cell.overlays.values()))


def plan_column(cases: Sequence[Case], column: ColumnLock, device: Device, locks: LockFolder) -> ColumnPlan:
    cells = [plan_cell(case, level, column, locks) for case in cases for level in case.levels]
    return ColumnPlan(column.torch, device, column, cells)


def plan_cell(case: Case, level: LevelName, column: ColumnLock, locks: LockFolder) -> CellPlan:
    overlays: dict[Side, Overlay] = {}
    unavailable: dict[Side, str] = {}
    digests: list[str | None] = [column.digest]
    for side in SIDES:
        requirements = case.levels[level].requirements(side)
        if not requirements:
            continue
        lock = locks.overlay_lock(requirements, case)
        placement = lock.placements.get(column.id) if lock else None
        if not lock or not placement or placement.column != column.digest:
            raise NotLocked(
                f"{case.path.name} needs {requirements}, which is not locked for torch {column.torch}.",
                f"Run: gradcase lock {shlex.quote(locks.word_for(case))}",
            )
        digests.append(placement.overlay)
        if placement.overlay:
            overlays[side] = lock.overlays[placement.overlay]
        else:
            unavailable[side] = placement.unavailable or ""
    return CellPlan(case, level, *_whole_level(overlays, unavailable), storage.digest(*digests))


def plan_own_cell(case: Case, level: LevelName, python: str, installed: Mapping[str, str]) -> CellPlan:
    """In a user's own interpreter, where nothing is installed or changed."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    interpreter = {"python_version": releases.minor(python), "python_full_version": python}
    unavailable: dict[Side, str] = {}
    for side in SIDES:
        requirements = case.levels[level].requirements(side)
        for pin in map(Requirement, requirements.conda + requirements.pypi):
            if pin.marker and not pin.marker.evaluate(interpreter):
                continue
            version = installed.get(canonicalize_name(pin.name))
            if not version or not pin.specifier.contains(version, prereleases=True):
                has = f"{pin.name} {version}" if version else f"no {pin.name}"
                unavailable.setdefault(side, f"needs {pin}, and this interpreter has {has}")
    return CellPlan(case, level, *_whole_level({}, unavailable), None)


def _whole_level(
    overlays: dict[Side, Overlay], unavailable: dict[Side, str]
) -> tuple[dict[Side, Overlay], dict[Side, str]]:
    """A fix is proven against its repro, so it is of no use alone."""
    if "repro" in unavailable:
        return {}, dict.fromkeys(SIDES, unavailable["repro"])
    return overlays, unavailable

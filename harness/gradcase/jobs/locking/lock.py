"""Writing the locks that are missing or out of date."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import msgspec

from gradcase.base import storage
from gradcase.base.errors import InputError
from gradcase.base.progress import Progress
from gradcase.base.workspace import Workspace, cache_directory, find_workspace
from gradcase.cases.corpus import load_corpus, select_cases
from gradcase.cases.schema import SIDES, Case, Device, Requirements
from gradcase.environments.local.backend import LocalBackend, prefix_name
from gradcase.environments.local.store import Store
from gradcase.environments.locks.folder import LockFolder
from gradcase.environments.locks.schema import ColumnLock
from gradcase.jobs.locking import columns as column_locking
from gradcase.jobs.locking.overlays import OverlayLocker

DEVICES: tuple[Device, ...] = ("cpu", "cuda")


def lock(words: Sequence[str], releases: str, only: Device | None, force: bool, progress: Progress) -> None:
    """Locks the libraries of the cases that `words` name or, without any, every column and library."""
    workspace = find_workspace()
    locks = LockFolder(workspace.locks)
    backend = LocalBackend(Store(cache_directory()), progress)
    cases = select_cases(words, workspace.cases) if words else load_corpus()
    wanted = [
        (torch, device) for device in DEVICES if only in (None, device) for torch in locks.releases(releases)
    ]
    if not words:
        if not workspace.is_checkout:
            raise InputError("The bundled corpus is locked already.", "Give the path of a case of your own.")
        for torch, device in wanted:
            _lock_column(torch, device, locks, backend, force, progress)
    columns = [locks.column(torch, device) for torch, device in wanted]
    locker = OverlayLocker(backend, columns)
    files = _overlay_files(cases, locks)
    for path, (requirements, case) in files.items():
        if not _is_bundled(path, workspace):
            locked = locker.update(requirements, columns, locks.overlay_lock(requirements, case), force)
            if not locked.overlays and releases == "all" and only != "cuda":
                raise InputError(
                    f"{case.path}: {requirements} can be installed on no column:\n"
                    f"{locker.last_refusal.strip()}",
                    "Check the names and versions. List a package without a wheel under "
                    "`source` or `without`.",
                )
            if storage.write_document(path, locked):
                missing = [
                    c.torch for c in columns if c.device == "cpu" and locked.placements[c.id].unavailable
                ]
                gaps = f" It has no build for {', '.join(missing)}." if missing else ""
                progress.notice(f"Locked {requirements}.{gaps}")
    if not words and len(cases) == len(list(workspace.cases.glob("[!_]*.py"))):
        for unused in set((workspace.locks / "overlays").glob("*.json")) - set(files):
            unused.unlink()
            progress.notice(f"Removed {unused.name}, which no case uses.")


def _is_bundled(path: Path, workspace: Workspace) -> bool:
    return not workspace.is_checkout and workspace.locks in path.parents


def _lock_column(
    torch: str, device: Device, locks: LockFolder, backend: LocalBackend, force: bool, progress: Progress
) -> None:
    asked = column_locking.request(torch, locks.columns().columns[torch], device)
    path = locks.column_path(torch, device)
    if path.exists() and not force and locks.column(torch, device).request == asked:
        return
    others = [
        storage.read_document(file, ColumnLock) for file in locks.root.glob("c*/*.json") if file != path
    ]
    twins = [other for other in others if other.request == asked and other.gpu_architectures]
    installed = backend.store.names()
    if twins and device == "cuda":
        column = msgspec.structs.replace(twins[0], device=device)
    else:
        shared = {package for other in others for package in other.conda if package.name == "mkl"}
        newest = sorted(shared, key=lambda package: package.version)[-1:]
        column = column_locking.lock_column(torch, device, asked, backend, newest)
    storage.write_document(path, column)
    progress.notice(f"Locked torch {torch} for {device}.")
    if device == "cuda" and not twins and prefix_name(column) not in installed:
        backend.remove(column, ())  # gigabytes, installed only for the smoke test


def _overlay_files(cases: list[Case], locks: LockFolder) -> dict[Path, tuple[Requirements, Case]]:
    return {
        locks.overlay_path(requirements, case): (requirements, case)
        for case in cases
        for level in case.levels.values()
        for requirements in map(level.requirements, SIDES)
        if requirements
    }

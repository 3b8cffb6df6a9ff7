"""`gradcase lock`: write the locks that are missing or out of date."""

from __future__ import annotations

import argparse
from pathlib import Path

import msgspec

from gradcase import storage
from gradcase.cases.corpus import load_corpus, select_cases
from gradcase.cases.schema import SIDES, Case, Device, Requirements
from gradcase.cli.output import Meter, notice
from gradcase.environments.local import LocalBackend, prefix_name
from gradcase.environments.store import Store
from gradcase.errors import InputError
from gradcase.locking import columns as column_locking
from gradcase.locking.overlays import OverlayLocker
from gradcase.locks.folder import LockFolder
from gradcase.locks.schema import ColumnLock
from gradcase.workspace import Workspace, cache_directory, find_workspace

DEVICES: tuple[Device, ...] = ("cpu", "cuda")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE|PATH", help="lock only these cases' libraries")
    parser.add_argument("--torch", default="all", help="releases, as 1.10,2.13 (default: all)")
    parser.add_argument("--device", choices=DEVICES, help="default: both")
    parser.add_argument(
        "--force", action="store_true", help="solve again: the named cases, or else everything"
    )


def run(args: argparse.Namespace) -> int:
    workspace = find_workspace()
    locks = LockFolder(workspace.locks)
    backend = LocalBackend(Store(cache_directory()), Meter().installing)
    cases = select_cases(args.cases, workspace.cases) if args.cases else load_corpus()
    wanted = [
        (torch, device)
        for device in DEVICES
        if args.device in (None, device)
        for torch in locks.releases(args.torch)
    ]
    if not args.cases:
        if not workspace.is_checkout:
            raise InputError("The bundled corpus is locked already.", "Give the path of a case of your own.")
        for torch, device in wanted:
            _lock_column(torch, device, locks, backend, args.force)
    columns = [locks.column(torch, device) for torch, device in wanted]
    locker = OverlayLocker(backend, columns)
    files = _overlay_files(cases, locks)
    for path, (requirements, case) in files.items():
        if not _is_bundled(path, workspace):
            _lock_overlay(requirements, case, columns, locker, locks, args)
    if not args.cases and len(cases) == len(list(workspace.cases.glob("[!_]*.py"))):
        for unused in set((workspace.locks / "overlays").glob("*.json")) - set(files):
            unused.unlink()
            notice(f"Removed {unused.name}, which no case uses.")
    notice("The locks are up to date.")
    return 0


def _is_bundled(path: Path, workspace: Workspace) -> bool:
    return not workspace.is_checkout and workspace.locks in path.parents


def _lock_column(torch: str, device: Device, locks: LockFolder, backend: LocalBackend, force: bool) -> None:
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
    notice(f"Locked torch {torch} for {device}.")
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


def _lock_overlay(
    requirements: Requirements,
    case: Case,
    columns: list[ColumnLock],
    locker: OverlayLocker,
    locks: LockFolder,
    args: argparse.Namespace,
) -> None:
    lock = locker.update(requirements, columns, locks.overlay_lock(requirements, case), args.force)
    if not lock.overlays and args.torch == "all" and args.device != "cuda":
        raise InputError(
            f"{case.path}: {requirements} can be installed on no column:\n{locker.last_refusal.strip()}",
            "Check the names and versions. List a package that has no wheel under `source` or `without`.",
        )
    if storage.write_document(locks.overlay_path(requirements, case), lock):
        missing = [c.torch for c in columns if c.device == "cpu" and lock.placements[c.id].unavailable]
        notice(f"Locked {requirements}." + (f" It has no build for {', '.join(missing)}." if missing else ""))

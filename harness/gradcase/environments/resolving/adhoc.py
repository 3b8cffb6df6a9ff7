"""Libraries that a user names for a script, in the versions that pip would give beside a pinned torch."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Any, Sequence

import msgspec
from packaging.requirements import Requirement

from gradcase.base import releases, storage
from gradcase.base.errors import InputError
from gradcase.cases import scripts
from gradcase.cases.reading import COLUMN_OWNED
from gradcase.environments.local import registries
from gradcase.environments.local.store import Store
from gradcase.environments.locks.schema import ColumnLock, Overlay
from gradcase.environments.resolving import solvers
from gradcase.environments.resolving.requirement_files import RequirementFiles, leading_name

_CUDA_LIBRARY = re.compile(r"nvidia-(cu|nccl|nv(jit|tx|shmem))|cuda-")
_STOOD_IN_FOR = {"torch", "torchvision"}
_ADDRESS = re.compile(r"git\+\w+://")


def without_column_packages(requirements: Sequence[str]) -> tuple[str, ...]:
    try:
        wanted = (
            r
            for r in requirements
            if _ADDRESS.match(r) or scripts.normalised(Requirement(r).name) not in COLUMN_OWNED
        )
        return tuple(sorted(set(wanted)))
    except ValueError as error:
        raise InputError(
            f"A requirement cannot be read: {str(error).strip()}", "Write it as pip does: einops==0.4.1"
        ) from None


def is_the_columns(requirement: str) -> bool:
    return leading_name(requirement) in COLUMN_OWNED


def resolve(
    wanted: Sequence[str],
    files: RequirementFiles | None,
    column: ColumnLock,
    store: Store,
    builder: Path | None,
) -> Overlay | None:
    """`builder` is the release's own Python. Raises Unsolvable, or BuildFailure."""
    if not (files or wanted):
        return None
    path = store.root / "resolved" / f"{storage.digest('as pip', wanted, column.digest)}.json"
    if not files and path.exists():
        return storage.read_document(path, _Remembered).overlay
    overlay = _solve(wanted, files or RequirementFiles(), column, store, builder)
    # Only uv knows all that files include, and a branch moves on.
    if builder and not files and not any("://" in each for each in wanted):
        storage.write_document(path, {"format": storage.FORMAT, "overlay": overlay})
    return overlay


class _Remembered(msgspec.Struct):
    overlay: Overlay


def _solve(
    wanted: Sequence[str], files: RequirementFiles, column: ColumnLock, store: Store, builder: Path | None
) -> Overlay:
    named = {leading_name(each) for each in (*wanted, *files.named)}
    # A list from `pip freeze` also pins the CUDA libraries of its torch, and they go with it.
    of_cuda = sorted(filter(_CUDA_LIBRARY.match, named))

    def solve(added: Sequence[str], **options: Any) -> Overlay:
        solved = solvers.solve_pypi(
            [*wanted, *files.editables, *added],
            column.python,
            store,
            preferred=solvers.preferences(column),
            builder=builder,
            files=files.arguments,
            as_pip=True,
            **options,
        )
        kept = (
            p for p in solved if column.distributions.get(p.name) != p.version or "git+" in (p.address or "")
        )
        return Overlay(column.python, (), tuple(kept))

    with contextlib.suppress(solvers.Unsolvable, registries.BuildFailure):
        return solve(
            list(_as_installed(column, store)), without=[*set(COLUMN_OWNED) - _STOOD_IN_FOR, *of_cuda]
        )
    # The project asks for another torch than this one, which is the very thing that the user wants to try.
    return solve([], without=[*COLUMN_OWNED, *({"numpy"} - named), *of_cuda])


def _as_installed(column: ColumnLock, store: Store) -> list[str]:
    """Empty stand-ins for torch and torchvision, so that the libraries' bounds on them count."""
    versions = {p.name: p.version for p in column.conda} | {p.name: p.version for p in column.pypi}
    versions["torch"] = column.torch
    lines = []
    for name in sorted(_STOOD_IN_FOR):
        folder = store.root / "resolved" / f"{name}-{versions[name]}"
        project = f'[project]\nname = "{name}"\nversion = "{versions[name]}"\ndependencies = []\n'
        storage.write_whole(folder / "pyproject.toml", project)
        lines.append(f"{name} @ {folder.as_uri()}")
    # A torch that was built for NumPy 1 cannot use NumPy 2.
    return lines + ["numpy<2"] * (releases.numeric(column.distributions.get("numpy", "2")) < (2,))

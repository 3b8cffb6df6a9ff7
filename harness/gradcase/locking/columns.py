"""Locking one column: solve, install, and accept it only if the smoke test passes."""

from __future__ import annotations

import json
import subprocess
from typing import Any, Sequence

import msgspec

from gradcase import releases, scripts, storage
from gradcase.cases.schema import Device
from gradcase.environments.local import LocalBackend
from gradcase.errors import SetupError
from gradcase.locking import solvers
from gradcase.locks.schema import ColumnLock, ColumnSpec, CondaPackage, Overlay
from gradcase.workspace import PACKAGE


def request(torch: str, spec: ColumnSpec, device: Device) -> tuple[str, ...]:
    """Python first, then conda-forge's specs or, marked `pypi:`, the wheels' requirements."""
    build = spec.cpu if device == "cpu" else spec.cuda
    python = f"python {(build and build.python) or spec.python}.*"
    neighbours = ("numpy", solvers.SETUPTOOLS, *spec.pins)
    if build:
        return (python, f"pytorch =={torch} {build.conda}", f"torchvision {spec.torchvision}.*", *neighbours)
    wheels = (f"torch=={torch}", f"torchvision=={spec.torchvision}.*", *neighbours)
    return (python, *(f"pypi:{requirement}" for requirement in wheels))


def lock_column(
    torch: str, device: Device, asked: tuple[str, ...], backend: LocalBackend, shared: Sequence[CondaPackage]
) -> ColumnLock:
    """`shared` are builds that other columns use: reusing them saves most of the disk."""
    wheels = [line.partition(":")[2] for line in asked if line.startswith("pypi:")]
    specs = [line for line in asked if not line.startswith("pypi:")]
    python = releases.minor(asked[0])
    try:
        conda = solvers.solve_conda(specs, backend.store, cuda=device == "cuda", preferred=shared)
        pypi = solvers.solve_pypi(wheels, python, backend.store) if wheels else ()
    except solvers.Unsolvable as error:
        raise SetupError(
            f"torch {torch} for {device} cannot be solved:\n{error}", "Change its line in locks/columns.toml."
        ) from None
    column = ColumnLock(storage.FORMAT, torch, device, solvers.CONDA_PLATFORM, python, asked, conda, pypi, {})
    found = smoke_test(column, None, backend)
    if device == "cuda" and not found["gpu_architectures"]:
        raise SetupError(f"The {device} build of torch {torch} has no CUDA kernels.", "Choose another build.")
    return msgspec.structs.replace(
        column,
        distributions=dict(sorted((scripts.normalised(n), v) for n, v in found["distributions"].items())),
        gpu_architectures=tuple(found["gpu_architectures"]),
    )


def smoke_test(column: ColumnLock, overlay: Overlay | None, backend: LocalBackend) -> dict[str, Any]:
    launch = backend.prepare(column).launch(overlay, {})
    finished = subprocess.run(
        [*launch.command, str(PACKAGE / "worker" / "smoke.py")],
        env=launch.variables,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if finished.returncode:
        raise SetupError(
            f"torch {column.torch} for {column.device} installed, and failed its smoke test:\n"
            + finished.stderr.strip().rpartition("\n")[2],
            "The lock was not written. Pin the package at fault in locks/columns.toml.",
        )
    description: dict[str, Any] = json.loads(finished.stdout.splitlines()[-1])
    return description

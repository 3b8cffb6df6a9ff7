"""Locking one column: solve, install, and accept it only if the smoke test passes."""

from __future__ import annotations

from typing import Sequence

import msgspec

from gradcase.base import releases, storage
from gradcase.base.errors import SetupError
from gradcase.cases import scripts
from gradcase.cases.schema import Device
from gradcase.environments.local.backend import LocalBackend
from gradcase.environments.locks.schema import ColumnLock, ColumnSpec, CondaPackage
from gradcase.environments.resolving import conda_solver, solvers
from gradcase.launch.smoke import smoke_test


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
        conda = conda_solver.solve_conda(specs, backend.store, cuda=device == "cuda", preferred=shared)
        pypi = solvers.solve_pypi(wheels, python, backend.store) if wheels else ()
    except solvers.Unsolvable as error:
        raise SetupError(
            f"torch {torch} for {device} cannot be solved:\n{error}", "Change its line in locks/columns.toml."
        ) from None
    column = ColumnLock(
        storage.FORMAT, torch, device, conda_solver.CONDA_PLATFORM, python, asked, conda, pypi, {}
    )
    found = smoke_test(backend.prepare(column), None, column.id)
    if device == "cuda" and not found["gpu_architectures"]:
        raise SetupError(f"The {device} build of torch {torch} has no CUDA kernels.", "Choose another build.")
    return msgspec.structs.replace(
        column,
        distributions=dict(sorted((scripts.normalised(n), v) for n, v in found["distributions"].items())),
        gpu_architectures=tuple(found["gpu_architectures"]),
    )

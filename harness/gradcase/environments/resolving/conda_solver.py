"""Asking rattler for exact builds from conda-forge."""

from __future__ import annotations

import asyncio
import atexit
import time
from typing import Any, Sequence

import rattler
import rattler.exceptions

from gradcase.environments.local import conda, registries
from gradcase.environments.local.backend import OLDEST_GLIBC
from gradcase.environments.local.store import Store
from gradcase.environments.locks.schema import CondaPackage
from gradcase.environments.resolving.solvers import Unsolvable

CONDA_PLATFORM = "linux-64"


def solve_conda(
    specs: Sequence[str], store: Store, *, cuda: bool, preferred: Sequence[CondaPackage] = ()
) -> tuple[CondaPackage, ...]:
    # Fixed, so that a lock does not depend on the machine that wrote it.
    machine = {
        "__unix": "0",
        "__linux": "4.18",
        "__glibc": OLDEST_GLIBC,
        **({"__cuda": "13"} if cuda else {}),
    }
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in machine.items()
    ]
    gateway = _gateway(store)
    channels = [registries.conda_channel()]
    subdirs: Any = [CONDA_PLATFORM, "noarch"]

    async def solve() -> list[rattler.RepoDataRecord]:
        known = await gateway.query(channels, subdirs, [exact(p) for p in preferred], recursive=False)
        files = {package.file for package in preferred}
        locked = [record for records in known for record in records if record.file_name in files]
        return await rattler.solve(
            channels, specs, gateway, subdirs, locked_packages=locked, virtual_packages=virtual
        )

    # A failed solve exits at once, and Python can crash if rattler's thread has not finished by then.
    atexit.unregister(time.sleep)
    atexit.register(time.sleep, 0.2)
    try:
        records = asyncio.run(solve())
    except rattler.exceptions.SolverError as error:
        raise Unsolvable(str(error)) from None
    except Exception as error:  # rattler's errors share no base class
        raise registries.download_failure("conda-forge", str(error)) from None
    return tuple(sorted(map(_conda_package, records), key=lambda package: package.name))


def newest_build(spec: str, store: Store) -> CondaPackage:
    """For any Python and torch. The smallest wins among equals, which passes over the CUDA builds."""
    subdirs: Any = [CONDA_PLATFORM, "noarch"]
    query = _gateway(store).query([registries.conda_channel()], subdirs, [spec], recursive=False)
    try:
        records = [record for found in asyncio.run(query) for record in found]
    except Exception as error:  # rattler's errors share no base class
        raise registries.download_failure("conda-forge", str(error)) from None
    if not records:
        raise Unsolvable(f"conda-forge has no {spec}")
    return _conda_package(
        max(records, key=lambda r: (r.version, r.build_number, -(r.size or 0), r.file_name))
    )


def _gateway(store: Store) -> rattler.Gateway:
    return rattler.Gateway(store.root / "packages" / "repodata", client=conda.client())


def exact(package: CondaPackage) -> str:
    return f"{package.name} =={package.version} {package.build}"


def _conda_package(record: rattler.RepoDataRecord) -> CondaPackage:
    return CondaPackage(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        subdir=record.subdir,
        file=record.file_name,
        sha256=(record.sha256 or b"").hex(),
        size=record.size or 0,
        noarch_python=record.noarch.python,
    )

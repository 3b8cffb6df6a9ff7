"""Installing locked conda-forge packages, without solving."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Callable, Sequence

import rattler

from gradcase.environments.local import registries
from gradcase.environments.locks.schema import CondaPackage


class _Progress(rattler.InstallerReporter):
    def __init__(self, advance: Callable[[int], None]) -> None:
        self._advance = advance
        self._downloaded: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._advance(progress - self._downloaded.get(download_idx, 0))
        self._downloaded[download_idx] = progress


def install(
    packages: Sequence[CondaPackage], prefix: Path, cache: Path, advance: Callable[[int], None]
) -> None:
    channel = str(rattler.Channel(registries.conda_channel()).base_url).rstrip("/")
    installing = rattler.install(
        [_record(package, channel) for package in packages],
        prefix,
        cache_dir=cache,
        execute_link_scripts=False,
        client=rattler.Client.default_client(),
        reporter=_Progress(advance),  # type: ignore[abstract]  # the other callbacks do nothing
    )
    try:
        asyncio.run(installing)
    except Exception as error:  # rattler's errors share no base class
        raise registries.download_failure("conda-forge", str(error)) from None


def _record(package: CondaPackage, channel: str) -> rattler.RepoDataRecord:
    record = rattler.PackageRecord(
        name=package.name,
        version=package.version,
        build=rattler.BuildString(package.build),
        build_number=0,
        subdir=package.subdir,
        noarch="python" if package.noarch_python else None,
        sha256=bytes.fromhex(package.sha256),
        size=package.size,
    )
    return rattler.RepoDataRecord(record, package.file, f"{channel}/{package.subdir}/{package.file}", channel)

"""What the registry says of a package: its releases, their dates and their source."""

from __future__ import annotations

import datetime
import re
import tarfile
import zipfile
from pathlib import Path
from typing import Collection, Iterator, NamedTuple

import pypi_simple
import requests
from packaging.version import InvalidVersion, Version

from gradcase.base.scratch import scratch_folder
from gradcase.environments.local import registries

_TIMEOUT = 180


class Release(NamedTuple):
    version: Version
    date: datetime.date | None = None
    """None if the registry gives no dates."""
    file: pypi_simple.DistributionPackage | None = None
    """Its smallest wheel, or else its source archive. None for a package from conda-forge."""

    @property
    def has_wheel(self) -> bool:
        return not self.file or self.file.package_type == "wheel"


def releases_of(package: str) -> list[Release]:
    """Oldest first. A pre-release counts only if no final release has taken its place."""
    try:
        with _client() as client:
            files = client.get_project_page(package, timeout=_TIMEOUT).packages
    except (requests.RequestException, pypi_simple.NoSuchProjectError) as error:
        raise registries.download_failure("PyPI", f"failed to fetch {package}: {error}") from None
    by_version: dict[Version, list[pypi_simple.DistributionPackage]] = {}
    for file in files:
        try:
            if file.package_type in ("wheel", "sdist"):
                by_version.setdefault(Version(file.version or ""), []).append(file)
        except InvalidVersion:
            continue
    return [
        Release(
            version,
            min((file.upload_time.date() for file in files if file.upload_time), default=None),
            min(files, key=lambda file: (file.package_type != "wheel", file.size or 0)),
        )
        for version, files in sorted(by_version.items())
        if not version.is_prerelease or Version(version.base_version) not in by_version
    ]


def missing_words(release: Release, patterns: Collection[str]) -> set[str]:
    """Those that match a whole word in none of the release's Python files."""
    if not release.file or not patterns:
        return set()
    missing = {pattern: re.compile(rf"(?:{pattern})\b".encode()) for pattern in patterns}
    with scratch_folder() as folder:
        archive = folder / "archive"
        try:
            with _client() as client:
                client.download_package(release.file, archive, timeout=_TIMEOUT)
        except (requests.RequestException, pypi_simple.DigestMismatchError) as error:
            raise registries.download_failure("PyPI", f"failed to download: {error}") from None
        for source in _python_files(archive):
            missing = {pattern: word for pattern, word in missing.items() if not _has_word(word, source)}
    return set(missing)


def _has_word(word: re.Pattern[bytes], source: bytes) -> bool:
    # A leading \b would make the search slower.
    before = (source[max(found.start() - 1, 0) : found.start()] for found in word.finditer(source))
    return any(not re.match(rb"\w", character) for character in before)


def _python_files(archive: Path) -> Iterator[bytes]:
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as wheel:
            yield from (wheel.read(name) for name in wheel.namelist() if name.endswith(".py"))
        return
    with tarfile.open(archive) as tar:
        members = (tar.extractfile(member) for member in tar if member.name.endswith(".py"))
        yield from (member.read() for member in members if member)


def address() -> str:
    return registries.pypi_index() or pypi_simple.PYPI_SIMPLE_ENDPOINT


def _client() -> pypi_simple.PyPISimple:
    session = requests.Session()
    session.verify = registries.certificate_bundle() or True
    return pypi_simple.PyPISimple(address(), session=session)

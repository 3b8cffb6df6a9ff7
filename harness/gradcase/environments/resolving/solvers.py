"""Asking uv for exact builds from PyPI."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any, Callable, Collection, Mapping, Sequence

import tomli
from packaging.version import InvalidVersion, Version

from gradcase.cases.reading import COLUMN_OWNED
from gradcase.environments.local import pypi, registries
from gradcase.environments.local.store import Store
from gradcase.environments.locks.schema import ColumnLock, PypiPackage

# Old source-only packages import pkg_resources, which later setuptools dropped.
SETUPTOOLS = "setuptools<80"


class Unsolvable(Exception):
    """The registry answered, and has no builds that fit together."""

    @property
    def without_wheels(self) -> set[str]:
        """The packages that uv's hints blame."""
        return set(re.findall(r"Wheels are (?:required|available) for `([\w.-]+)`", str(self)))


def preferences(column: ColumnLock) -> dict[str, str]:
    preferred = {}
    for name, version in column.distributions.items():
        if name not in COLUMN_OWNED and not re.match("nvidia-|cuda-", name):
            try:
                preferred[name] = str(Version(version))
            except InvalidVersion:
                continue
    return preferred


def solve_pypi(
    requirements: Sequence[str],
    python: str,
    store: Store,
    *,
    without: Sequence[str] = (),
    source: Sequence[str] = (),
    preferred: Mapping[str, str] | None = None,
    builder: Path | None = None,
    dependencies: bool = True,
    files: Sequence[str] = (),
    as_pip: bool = False,
    before: str | None = None,
    undated: Collection[str] = (),
) -> tuple[PypiPackage, ...]:
    """Only the packages in `source` may be built, by `builder`, so that nobody needs a compiler.

    For a user's own libraries, `as_pip` builds what has no wheel, and takes the best version of any index.
    `files` are uv's arguments for the user's own. The folders that they name are no part of the answer.
    Given `before`, a date, later uploads do not count, except those of `preferred` and `undated`.
    """
    inputs = {
        "wanted.txt": "\n".join(requirements),
        "without.txt": "\n".join(without),
        "tools.txt": SETUPTOOLS,
        # uv keeps the versions that its output file already has, where they fit.
        "pylock.toml": 'lock-version = "1.0"\ncreated-by = "gradcase"\npackages = ['
        + ",".join(
            f'{{name = "{name}", version = "{version}"}}' for name, version in (preferred or {}).items()
        )
        + "]",
    }
    arguments = ["pip", "compile", "wanted.txt", "--output-file", "pylock.toml", "--excludes", "without.txt"]
    arguments += ["--python", str(builder or sys.executable), "--python-version", pypi.any_patch_of(python)]
    arguments += ["--python-platform", pypi.WHEEL_PLATFORM]
    if as_pip:
        arguments += [*files, "--index-strategy", "unsafe-best-match"]
    else:
        arguments += ["--build-constraints", "tools.txt", "--only-binary=:all:"]
        arguments += [f"--no-binary={name}" for name in source]
    arguments += [] if dependencies else ["--no-deps"]
    if before:
        arguments += ["--exclude-newer", f"{before}T00:00:00Z"]
        spared = {*(preferred or ()), *undated, "setuptools", "wheel"}
        arguments += [f"--exclude-newer-package={name}=false" for name in sorted(spared)]
    with store.using_packages():
        directory = Path.cwd() if as_pip else None
        finished = pypi.run_uv(
            arguments, inputs, store.uv_packages, "pylock.toml", directory, store.run_builds
        )
    if "No solution found" in finished.stderr:
        raise Unsolvable(finished.stderr)
    if finished.returncode:
        raise registries.download_failure("PyPI", finished.stderr)
    entries = tomli.loads(finished.stdout).get("packages", [])
    if as_pip:
        return tuple(_by_address(entry, finished.locate) for entry in entries if "directory" not in entry)
    if foreign := [entry["name"] for entry in entries if entry.keys() & {"vcs", "archive"}]:
        raise Unsolvable(f"{foreign[0]} comes from a repository or a file, and not from PyPI")
    return tuple(_pypi_package(entry, source) for entry in entries if "directory" not in entry)


def _by_address(entry: dict[str, Any], locate: Callable[[str], Path]) -> PypiPackage:
    """The very file that was chosen, since it may be in an index that only the user's files name."""
    if vcs := entry.get("vcs"):
        file = {**vcs, "url": f"git+{vcs['url']}@{vcs['commit-id']}"}
    else:  # uv lists only the wheels that fit, and a compiled one is the better
        wheels = sorted(entry.get("wheels", ()), key=lambda each: str(each.get("url")).endswith("-any.whl"))
        file = wheels[0] if wheels else entry.get("sdist") or entry["archive"]
    address = file.get("url") or locate(file["path"]).as_uri()
    sha256 = file.get("hashes", {}).get("sha256")
    return PypiPackage(
        name=entry["name"],
        version=entry.get("version", "0"),
        sha256=(sha256,) if sha256 else (),
        size=file.get("size", 0),
        from_source=not address.endswith(".whl"),
        address=address + (f"#subdirectory={file['subdirectory']}" if "subdirectory" in file else ""),
    )


def _pypi_package(entry: dict[str, Any], source: Sequence[str]) -> PypiPackage:
    from_source = entry["name"] in source
    files = [entry["sdist"]] if from_source else entry["wheels"]
    return PypiPackage(
        name=entry["name"],
        version=entry["version"],
        sha256=tuple(sorted(file["hashes"]["sha256"] for file in files)),
        size=max(file.get("size", 0) for file in files),
        from_source=from_source,
    )

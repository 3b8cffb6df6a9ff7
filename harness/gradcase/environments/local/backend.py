"""Pinned environments in the user's cache."""

from __future__ import annotations

import os
import platform
import sys
from pathlib import Path
from typing import Mapping, Sequence

from gradcase.base import releases, storage
from gradcase.base.errors import SetupError
from gradcase.base.progress import SILENT, Progress
from gradcase.environments import gpu
from gradcase.environments.local.store import Store, unpacked_name
from gradcase.environments.locks.schema import ColumnLock, CondaPackage, Overlay
from gradcase.environments.protocol import Launch, merge_variables

OLDEST_GLIBC = "2.28"
_STEER_IMPORTS = ("PYTHON", "CONDA", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "LD_PRELOAD", "__PYVENV")


def require_supported_platform() -> None:
    library, version = platform.libc_ver()
    recent_glibc = library == "glibc" and releases.numeric(version) >= releases.numeric(OLDEST_GLIBC)
    if (platform.system(), platform.machine()) != ("Linux", "x86_64") or not recent_glibc:
        raise SetupError(
            f"The locks are for Linux x86-64 with glibc {OLDEST_GLIBC} or newer, and this is "
            f"{' '.join(filter(None, (platform.system(), platform.machine(), library, version)))}.",
            "Use --backend docker for the pinned releases, or --python EXE for a torch of your own. "
            "list, show, match, report and explain need no lock.",
        )


def prefix_name(column: ColumnLock, overlay: Overlay | None = None) -> str:
    """Compiled conda packages find torch by relative paths, so they get a prefix of their own."""
    name = f"torch-{column.torch}-{column.digest[:8]}"
    return f"{name}-{storage.digest(overlay.conda)[:8]}" if overlay and overlay.conda else name


def libraries_name(overlay: Overlay) -> str:
    return f"libraries-{storage.digest(overlay.python, overlay.libraries, overlay.build_tools)[:12]}"


def _conda_packages(column: ColumnLock, overlay: Overlay | None) -> list[CondaPackage]:
    return list({p.name: p for p in (*column.conda, *(overlay.conda if overlay else ()))}.values())


class LocalBackend:
    name = "local"

    def __init__(self, store: Store, progress: Progress = SILENT) -> None:
        require_supported_platform()
        self.store = store
        self._progress = progress

    def has(self, column: ColumnLock, overlays: Sequence[Overlay]) -> bool:
        return self.store.has(prefix_name(column))

    def download_size(self, wanted: Sequence[tuple[ColumnLock, Sequence[Overlay]]]) -> int:
        """At most this many bytes: uv does not say what its own cache holds."""
        sizes: dict[object, int] = {}
        for column, overlays in wanted:
            for overlay in (None, *overlays):
                if not self.store.has(prefix_name(column, overlay)):
                    sizes.update({p.sha256: p.size for p in self._missing(_conda_packages(column, overlay))})
                    sizes.update({p.sha256: p.size for p in column.pypi})
                if overlay and not self.store.has(libraries_name(overlay)):
                    sizes.update({p.sha256: p.size for p in overlay.libraries})
        return sum(sizes.values())

    def prepare(
        self, column: ColumnLock, overlays: Sequence[Overlay] = (), folders: Sequence[Path] = ()
    ) -> LocalEnvironment:
        """Overlays are installed when first used, so that one which fails spoils only its own cells."""
        self.prefix(column)
        return LocalEnvironment(self, column)

    def remove(self, column: ColumnLock, overlays: Sequence[Overlay], keep: Sequence[Overlay] = ()) -> None:
        names = {prefix_name(column, overlay) for overlay in (None, *overlays)}
        for name in names | (set(map(libraries_name, overlays)) - set(map(libraries_name, keep))):
            self.store.remove(name)
        self.store.sweep_packages()

    def python(self, column: ColumnLock) -> Path:
        return self.prefix(column) / "bin" / "python"

    def prefix(self, column: ColumnLock, overlay: Overlay | None = None) -> Path:
        packages = _conda_packages(column, overlay)
        label = f"torch {column.torch}" + (" for CUDA" if column.gpu_architectures else "")
        label += f" with {len(overlay.conda)} more conda-forge packages" if overlay and overlay.conda else ""

        def build(prefix: Path) -> None:
            from gradcase.environments.local import (
                conda,  # slow to import, and a warm run needs neither
                pypi,  # slow to import, and a warm run needs neither
            )

            size = sum(p.size for p in self._missing(packages)) + sum(p.size for p in column.pypi)
            with self._progress.installing(
                label, size, is_library=bool(overlay and overlay.conda)
            ) as advance:
                conda.install(packages, prefix, self.store.conda_packages, advance)
                if column.pypi:
                    pypi.install(
                        column.pypi, ["--python", str(prefix / "bin" / "python")], self.store.uv_packages
                    )

        return self.store.ensure(prefix_name(column, overlay), label, [p.file for p in packages], build)

    def libraries(self, overlay: Overlay, column: ColumnLock) -> Path:
        """`column` lends its Python to packages that are built from source."""
        largest = sorted(overlay.libraries, key=lambda package: -package.size)
        label = ", ".join(f"{p.name} {p.version}" for p in largest[:3])
        label += f"{', ...' * (len(largest) > 3)} for Python {overlay.python}"

        def build(folder: Path) -> None:
            from gradcase.environments.local import pypi, python_parts

            whole = [package for package in overlay.pypi if not package.python_part_from]
            python = self.python(column) if any(package.from_source for package in whole) else sys.executable
            interpreter = ["--python", str(python), "--python-version", pypi.any_patch_of(overlay.python)]
            cache = self.store.uv_packages
            with self._progress.installing(label, sum(p.size for p in overlay.libraries), is_library=True):
                # Wheels run no code, and a confined installer could not hard-link them.
                if wheels := [package for package in whole if not package.from_source]:
                    pypi.install(wheels, interpreter, cache, folder)
                if built := [package for package in whole if package.from_source]:
                    pypi.install(
                        built, interpreter, cache, folder, overlay.build_tools, self.store.run_builds
                    )
                python_parts.install(overlay, folder, self.store)
                pypi.free_scripts(folder)

        conda_files = [package.file for package in overlay.conda_python_parts]
        return self.store.ensure(libraries_name(overlay), label, conda_files, build)

    def _missing(self, packages: Sequence[CondaPackage]) -> list[CondaPackage]:
        return [p for p in packages if not (self.store.conda_packages / unpacked_name(p.file)).is_dir()]


class LocalEnvironment:
    def __init__(self, backend: LocalBackend, column: ColumnLock) -> None:
        self._backend = backend
        self._column = column
        self.provenance = {"backend": backend.name}

    def libraries(self, overlay: Overlay) -> str | None:
        return str(self._backend.libraries(overlay, self._column)) if overlay.libraries else None

    def launch(
        self, overlay: Overlay | None, variables: Mapping[str, str], writable: Sequence[Path] = ()
    ) -> Launch:
        prefix = self._backend.prefix(self._column, overlay)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_STEER_IMPORTS)}
        pinned = prefix_variables(
            str(prefix), self.libraries(overlay) if overlay else None, os.environ.get("PATH", os.defpath)
        )
        if self._column.gpu_architectures:
            pinned.update(gpu.driver_variables(self._backend.store.root))
        return Launch([str(prefix / "bin" / "python")], merge_variables({**inherited, **pinned}, variables))

    def visible(self, path: Path) -> str:
        return str(path)

    def on_host(self, seen: str) -> str:
        return seen

    def check(self, overlay: Overlay | None) -> None:
        self._backend.store.check(prefix_name(self._column, overlay))
        if overlay:
            self._backend.store.check(libraries_name(overlay))


def prefix_variables(prefix: str, libraries: str | None, search_path: str) -> dict[str, str]:
    scripts = f"{libraries}/bin:" if libraries else ""
    variables = {
        "PATH": f"{prefix}/bin:{scripts}{search_path}",
        "CONDA_PREFIX": prefix,
        "PYTHONNOUSERSITE": "1",
    }
    return {**variables, "PYTHONPATH": libraries, "GRADCASE_LIBRARIES": libraries} if libraries else variables

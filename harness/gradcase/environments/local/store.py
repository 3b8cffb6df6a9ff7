"""The cache of installed environments. A folder counts only once its marker is written."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path
from typing import IO, Callable, ContextManager, Iterator

import filelock
import msgspec

from gradcase.base import storage
from gradcase.base.errors import SetupError
from gradcase.base.workspace import cache_directory
from gradcase.environments.local.builds import RunInstaller, run_unconfined

MARKER = ".gradcase.json"
_INVENTORY = ".gradcase-files.json"


class Marker(msgspec.Struct):
    format: int
    label: str
    size: int
    conda_files: list[str]


class Store:
    def __init__(self, root: Path, run_builds: RunInstaller = run_unconfined) -> None:
        """`run_builds` starts each installer that may run a package's own code."""
        self.root, self.run_builds = root, run_builds
        self.conda_packages = root / "packages" / "conda"
        self.uv_packages = root / "packages" / "uv"
        self.bytecode = root / "packages" / "bytecode"
        self._held: dict[str, IO[bytes]] = {}

    def path(self, name: str) -> Path:
        return self.root / "envs" / name

    def has(self, name: str) -> bool:
        return (self.path(name) / MARKER).exists()

    def names(self) -> list[str]:
        return sorted(path.name for path in (self.root / "envs").glob("*") if path.is_dir())

    def marker(self, name: str) -> Marker | None:
        return storage.read_document(self.path(name) / MARKER, Marker) if self.has(name) else None

    def ensure(self, name: str, label: str, conda_files: list[str], build: Callable[[Path], None]) -> Path:
        """Build the environment unless it is there, and keep other runs from removing it."""
        folder = self.path(name)
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{folder}.lock"):
                if not self.has(name):
                    self._build(folder, label, conda_files, build)
                if name not in self._held:
                    self._held[name] = _share(folder / MARKER)
        except OSError as error:
            raise SetupError(
                f"The cache at {self.root} cannot be written: {error.strerror}.",
                "Free some space, or set GRADCASE_CACHE to a folder that you can write.",
            ) from None
        return folder

    def _build(self, folder: Path, label: str, conda_files: list[str], build: Callable[[Path], None]) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            with self.using_packages():
                build(folder)
                sizes = _file_sizes(folder)
                (folder / _INVENTORY).write_bytes(msgspec.json.encode(sizes))
                marker = Marker(storage.FORMAT, label, sum(sizes.values()), conda_files)
                storage.write_document(folder / MARKER, marker)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def check(self, name: str) -> None:
        """Walks the whole folder, so it is for after something has gone wrong."""
        inventory = self.path(name) / _INVENTORY
        installed = msgspec.json.decode(inventory.read_bytes()) if inventory.exists() else {}
        # Added files are no damage: libraries write caches into their prefix.
        if changed := installed.items() - _file_sizes(self.path(name)).items():
            raise SetupError(
                f"The environment {name} is damaged: {min(changed)[0]} is missing or has changed.",
                f"Run `gradcase envs --remove {name}`; the next run installs it again.",
            )

    def remove(self, name: str) -> bool:
        """False if another run is using the environment."""
        folder = self.path(name)
        if name in self._held:
            self._held.pop(name).close()
        with filelock.FileLock(f"{folder}.lock"), _alone(folder / MARKER) as unused:
            if unused:
                (folder / MARKER).unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
            return unused

    def sweep_packages(self) -> None:
        """Environments are hard links into the downloads, so removing one frees nothing without this."""
        with _alone(self._packages_guard()) as unused:
            if not unused:
                return
            markers = filter(None, map(self.marker, self.names()))
            kept = {unpacked_name(file) for marker in markers for file in marker.conda_files}
            for unpacked in self.conda_packages.glob("*"):
                if unpacked.is_dir() and unpacked.name not in kept:
                    shutil.rmtree(unpacked, ignore_errors=True)
            for folder in (self.uv_packages, self.bytecode):
                shutil.rmtree(folder, ignore_errors=True)

    def using_packages(self) -> ContextManager[object]:
        """Keeps other runs from sweeping the downloads. Only a local backend sweeps, and Windows has none."""
        return _share(self._packages_guard()) if os.name == "posix" else contextlib.nullcontext()

    def _packages_guard(self) -> Path:
        self.root.mkdir(parents=True, exist_ok=True)
        guard = self.root / "packages.lock"
        guard.touch()
        return guard


def tools_store() -> Store:
    """The programs that gradcase itself runs, apart from the releases that users list and prune."""
    return Store(cache_directory() / "tools")


def unpacked_name(conda_file: str) -> str:
    return conda_file.replace(".tar.bz2", "").replace(".conda", "")


def _file_sizes(folder: Path) -> dict[str, int]:
    """Bytecode comes and goes, and is left out."""
    sizes = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        inside = os.path.relpath(parent, folder)
        sizes.update({f"{inside}/{name}": os.lstat(f"{parent}/{name}").st_size for name in files})
    return sizes


# filelock's file locks are exclusive, and many runs may use one environment.
def _share(path: Path) -> IO[bytes]:
    import fcntl  # POSIX only, like local environments

    handle = path.open("rb")
    fcntl.flock(handle, fcntl.LOCK_SH)
    return handle


@contextlib.contextmanager
def _alone(path: Path) -> Iterator[bool]:
    import fcntl

    with contextlib.ExitStack() as held:
        try:
            fcntl.flock(held.enter_context(path.open("r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            unused = False
        except FileNotFoundError:
            unused = True
        else:
            unused = True
        yield unused

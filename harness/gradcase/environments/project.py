"""A user's own packages, which a pinned release imports from their source without installing them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

import tomli

from gradcase.base import storage
from gradcase.base.errors import InputError
from gradcase.base.workspace import cache_directory
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment, Launch, merge_variables

PROJECT_FILES = ("pyproject.toml", "setup.py")


def find_project() -> Path:
    """The nearest folder from here upwards that describes a package, within the repository. Or else here."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if any((folder / name).is_file() for name in PROJECT_FILES):
            return folder
        if (folder / ".git").exists():
            break
    return Path.cwd()


def read_pyproject(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    except (tomli.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Mend it, and save it as UTF-8.") from None


def table(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


class ImportPath(NamedTuple):
    ahead: list[Path]
    """From the user's PYTHONPATH."""
    behind: list[Path]
    """Where installed projects would be, so that they hide no library."""

    @property
    def folders(self) -> list[Path]:
        return [*self.ahead, *self.behind]


def import_path(projects: Sequence[Path]) -> ImportPath:
    given = (Path(entry).absolute() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry)
    ahead = [folder for folder in given if folder.is_dir() and not (folder / "torch").is_dir()]
    behind = (folder for project in projects for folder in _package_folders(project))
    return ImportPath(ahead, [folder for folder in dict.fromkeys(behind) if folder.is_dir()])


def _package_folders(project: Path) -> list[Path]:
    document = read_pyproject(project / "pyproject.toml")
    tools = document.get("tool")
    declared = [
        table(tools, "setuptools", "package-dir", ""),
        *(table(tools, "setuptools", "packages", "find", "where") or ()),
        *(table(each, "from") for each in table(tools, "poetry", "packages") or ()),
        *(
            os.path.dirname(each)
            for each in table(tools, "hatch", "build", "targets", "wheel", "packages") or ()
        ),
    ]
    folders = [project / name for name in (*declared, "src", "") if isinstance(name, str)]
    folders += [built_metadata(folder) for folder in folders]
    name = table(document, "project", "name")
    return [*folders, _metadata(name, table(document, "project", "version") or "0")] if name else folders


def built_metadata(folder: Path) -> Path:
    """Holds the .egg-info that a confined build would have left in this folder."""
    return cache_directory() / "resolved" / f"built-{storage.digest(str(folder.resolve()))}"


def _metadata(name: str, version: str) -> Path:
    """Many packages ask importlib.metadata for their own version as they are imported."""
    folder = cache_directory() / "resolved" / f"project-{storage.digest(name, version)}"
    stem = "".join(letter if letter.isalnum() else "_" for letter in str(name))
    storage.write_whole(
        folder / f"{stem}-0.dist-info" / "METADATA",
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
    )
    return folder


class WithImportPath:
    def __init__(self, environment: Environment, path: ImportPath) -> None:
        self._inner, self._path = environment, path
        self.provenance = environment.provenance

    def libraries(self, overlay: Overlay) -> str | None:
        return self._inner.libraries(overlay)

    def launch(
        self, overlay: Overlay | None, variables: Mapping[str, str], writable: Sequence[Path] = ()
    ) -> Launch:
        ahead, behind = (":".join(map(self.visible, folders)) for folders in self._path)
        own = {"GRADCASE_PROJECT_PATH": behind, **({"PYTHONPATH": ahead} if ahead else {})}
        return self._inner.launch(overlay, merge_variables(own, variables, ":"), writable)

    def visible(self, path: Path) -> str:
        return self._inner.visible(path)

    def on_host(self, seen: str) -> str:
        return self._inner.on_host(seen)

    def check(self, overlay: Overlay | None) -> None:
        self._inner.check(overlay)

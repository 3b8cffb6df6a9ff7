"""The packages in a project's TOML files: uv.lock, poetry.lock, pylock.toml and pyproject.toml."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Dict, List, Optional

import msgspec
import tomli
from packaging.requirements import InvalidRequirement, Requirement

from gradcase.base.errors import InputError
from gradcase.cases.scripts import normalised
from gradcase.jobs.auditing.inventory import Inventory, Package, with_version
from gradcase.jobs.auditing.requirements import FROM_ELSEWHERE, ONLY_NAMED, Wanted, packages_of

_KNOWN = "Give -r a requirements file, a pyproject.toml, or a lock of uv, Poetry or pip (pylock.toml)."


class _Locked(msgspec.Struct):
    """The three formats differ only in how they say where a package comes from."""

    name: str
    version: str = ""
    source: Dict[str, Any] = {}
    vcs: Any = None
    directory: Any = None
    archive: Any = None

    @property
    def is_from_an_index(self) -> bool:
        is_indexed = not self.source or "registry" in self.source or self.source.get("type") == "legacy"
        return is_indexed and not (self.vcs or self.directory or self.archive)


class _Project(msgspec.Struct, rename="kebab"):
    dependencies: Optional[List[str]] = None
    optional_dependencies: Dict[str, List[str]] = {}


class _File(msgspec.Struct, rename="kebab"):
    package: Optional[List[_Locked]] = None
    packages: Optional[List[_Locked]] = None
    project: _Project = msgspec.field(default_factory=_Project)
    dependency_groups: Any = None
    tool: Dict[str, Any] = {}


def read_project_file(path: Path) -> Inventory:
    try:
        file = msgspec.convert(tomli.loads(path.read_text(encoding="utf-8-sig")), _File)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except (tomli.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} cannot be read: {error}.", _KNOWN) from None
    locked = file.package if file.packages is None else file.packages
    if locked is not None:
        return Inventory(str(path), list(dict.fromkeys(map(_package, locked))))
    if file.project.dependencies is None:
        raise InputError(f"{path} holds no locked packages, and no `project.dependencies`.", _KNOWN)
    return _of_pyproject(path, file)


def _package(locked: _Locked) -> Package:
    return with_version(
        normalised(locked.name), locked.version, None if locked.is_from_an_index else FROM_ELSEWHERE
    )


def _of_pyproject(path: Path, file: _File) -> Inventory:
    sources = file.tool.get("uv", {}).get("sources", {})
    elsewhere = {
        normalised(name)
        for name, source in sources.items()
        if any("index" not in each for each in (source if isinstance(source, list) else [source]))
    }
    groups = file.dependency_groups if isinstance(file.dependency_groups, dict) else {}
    lists = (file.project.dependencies or (), *file.project.optional_dependencies.values(), *groups.values())
    packages: list[Package] = []
    for lines in lists:  # each by itself, since two extras may exclude each other
        wanted = []
        for line in (each for each in lines if isinstance(each, str)):
            try:
                parsed = Requirement(line)
            except InvalidRequirement:
                raise InputError(f"{path}: {line!r} cannot be read.", "Write it as timm==1.0.20.") from None
            name, marker = normalised(parsed.name), str(parsed.marker) if parsed.marker else None
            wanted.append(Wanted(name, parsed.specifier, marker, bool(parsed.url) or name in elsewhere))
        packages += packages_of(wanted)
    return Inventory(str(path), list(dict.fromkeys(packages)), [ONLY_NAMED.format(path.name)])

"""A project's requirements files and pyproject.toml. uv reads them, and this module asks what they name."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple, Sequence
from urllib.parse import quote

from gradcase.base import storage
from gradcase.base.errors import InputError
from gradcase.cases import scripts
from gradcase.environments.local import pypi
from gradcase.environments.local.store import Store
from gradcase.environments.project import PROJECT_FILES, read_pyproject, table

_FOR_TESTS = ("test", "tests", "testing", "dev")


class RequirementFiles(NamedTuple):
    arguments: tuple[str, ...] = ()
    """For `uv pip compile`, run in the user's working directory."""
    named: tuple[str, ...] = ()
    """The requirements that the files hold themselves."""
    projects: tuple[Path, ...] = ()
    """The folders among them."""
    editables: tuple[str, ...] = ()
    """Lines for the projects whose libraries only their build knows."""


def leading_name(requirement: str) -> str:
    return scripts.normalised(re.split(r"[^\w.-]", requirement.strip())[0])


def read_requirement_files(paths: Sequence[Path], store: Store, *, for_tests: bool) -> RequirementFiles:
    for path in paths:
        if not path.is_file():
            raise InputError(f"There is no file {path}.", "Give -r a requirements file or a pyproject.toml.")
        if path.stat().st_size > scripts.MAX_BYTES:
            raise InputError(f"{path} is over the limit of 1 MB.", "Give -r a requirements file.")
    each = [
        _of_project(path.absolute(), for_tests)
        if path.name in PROJECT_FILES
        else _of_list(path.absolute(), store)
        for path in paths
    ]
    return RequirementFiles(*(sum(parts, ()) for parts in zip(*each)))


def _of_project(path: Path, for_tests: bool) -> RequirementFiles:
    """For tests, with the first extra or dependency group that is named after them."""
    document = read_pyproject(path) if path.suffix == ".toml" else {}
    project, groups = document.get("project", {}), document.get("dependency-groups", {})
    extras = project.get("optional-dependencies", {})
    chosen = next((name for name in _FOR_TESTS if for_tests and name in {*extras, *groups}), "")
    named = (*project.get("dependencies", ()), *{**groups, **extras}.get(chosen, ()))
    found = RequirementFiles((), tuple(each for each in named if isinstance(each, str)), (path.parent,))
    group = ("--group", f"{_from_here(path)}:{chosen}") if chosen and chosen not in extras else ()
    if project and not {"dependencies", "optional-dependencies"}.intersection(project.get("dynamic", ())):
        return found._replace(arguments=(_from_here(path), *group, *("--extra", chosen) * (chosen in extras)))
    wanted = f"[{','.join(_FOR_TESTS[:-1])}]" * for_tests  # uv passes over an extra that does not exist
    address = f"file:{quote(Path(_from_here(path.parent)).as_posix())}"
    return found._replace(arguments=group, editables=(f"-e {address}{wanted}",))


def _from_here(path: Path) -> str:
    """A build writes in its project, so where it runs in a copy, the path has to stay in that copy."""
    return os.path.join(".", os.path.relpath(path)) if path.anchor == Path.cwd().anchor else str(path)


def _of_list(path: Path, store: Store) -> RequirementFiles:
    """Adding a file to a script's block is how uv lists it without resolving it."""
    arguments = ["add", "--frozen", "--script", "list.py", "--python", sys.executable, "-r", str(path)]
    block = "# /// script\n# dependencies = []\n# ///\n"
    with store.using_packages():
        listed = pypi.run_uv(
            arguments, {"list.py": block}, store.uv_packages, "list.py", Path.cwd(), store.run_builds
        )
    if "Git sources cannot be editable" in listed.stderr:
        return _of_list(_with_plain_git(path, store, set()), store)
    if listed.returncode:
        raise InputError(f"{path.name} cannot be read: {listed.stderr.strip()}", "Write it as pip takes it.")
    found = scripts.script_block(path, listed.stdout) or {}
    projects = []
    for source in (table(found, "tool", "uv", "sources") or {}).values():
        folder = listed.locate(table(source, "path") or "").resolve()
        if table(source, "path") and folder.is_dir():
            projects.append(folder)
    return RequirementFiles((str(path),), tuple(found["dependencies"]), tuple(projects))


def _with_plain_git(path: Path, store: Store, including: set[Path]) -> Path:
    """A copy without the `-e` that `pip freeze` puts before a repository, and uv refuses."""
    from pip_requirements_parser import auto_decode  # slow to import

    def included(line: re.Match[str]) -> str:
        other = (path.parent / line[2].strip()).resolve()
        if other in including or not other.is_file():
            return ""
        return f"{line[1]} {_with_plain_git(other, store, {*including, other}).as_uri()}"

    text = re.sub(r"(?m)^\s*(-e|--editable)[ =]*(?=[^\n#]*git\+)", "", auto_decode(path.read_bytes()))
    text = re.sub(r"(?m)^\s*(-[rc]|--requirement|--constraint)[ =]*([^#\n]+)", included, text)
    copy = store.root / "resolved" / storage.digest(text) / path.name
    storage.write_whole(copy, text)
    return copy

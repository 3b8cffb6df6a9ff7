"""Pinned releases with the libraries that a user's script asks for."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple, Sequence

from gradcase.base.errors import InputError
from gradcase.base.progress import SILENT, Progress
from gradcase.base.workspace import cache_directory, find_workspace
from gradcase.cases.corpus import read_exported
from gradcase.cases.schema import Candidate
from gradcase.cases.scripts import Script
from gradcase.environments import gpu
from gradcase.environments.choice import Choice
from gradcase.environments.local.backend import LocalBackend
from gradcase.environments.local.builds import RunInstaller, run_unconfined
from gradcase.environments.local.registries import BuildFailure
from gradcase.environments.local.store import Store
from gradcase.environments.locks.folder import LockFolder
from gradcase.environments.locks.schema import ColumnLock, Overlay
from gradcase.environments.plan import plan_cell
from gradcase.environments.project import WithImportPath, find_project, import_path
from gradcase.environments.protocol import Environment
from gradcase.environments.resolving import adhoc
from gradcase.environments.resolving.requirement_files import (
    RequirementFiles,
    leading_name,
    read_requirement_files,
)
from gradcase.environments.resolving.solvers import Unsolvable


class NoWheels(InputError):
    """The libraries exist, but not for this release."""


class Build(NamedTuple):
    column: ColumnLock
    overlay: Overlay | None

    @property
    def overlays(self) -> list[Overlay]:
        return [self.overlay] if self.overlay else []

    @property
    def versions(self) -> dict[str, str]:
        added = {package.name: package.version for overlay in self.overlays for package in overlay.pypi}
        return {**self.column.distributions, **added}


class PinnedReleases:
    def __init__(
        self,
        choice: Choice,
        requirements: Sequence[str],
        progress: Progress = SILENT,
        files: RequirementFiles | None = None,
        run_builds: RunInstaller = run_unconfined,
    ) -> None:
        self.requirements = adhoc.without_column_packages(requirements)
        self.locks = LockFolder(find_workspace().locks)
        self._files = files
        self._build = choice.locked_build
        self._progress = progress
        self._exported: Candidate | None = None
        self._backend = choice.make_backend(progress, run_builds)
        self._store = Store(cache_directory(), run_builds)
        self._gpus = gpu.find_gpus() if choice.device == "cuda" else []
        self._builds: dict[tuple[str, Path | None], Build] = {}
        named = (*requirements, *(files.named if files else ()))
        self.named = {leading_name(each) for each in named}
        if ignored := [each for each in named if adhoc.is_the_columns(each) and not each.isidentifier()]:
            progress.notice(
                f"Each release brings its own torch and torchvision, so {', '.join(ignored)} is ignored."
            )

    @classmethod
    def for_program(
        cls,
        script: Script | None,
        choice: Choice,
        requirements: Sequence[str],
        files: Sequence[Path],
        progress: Progress,
        *,
        for_tests: bool = False,
        run_builds: RunInstaller = run_unconfined,
    ) -> PinnedReleases:
        """An exported program gets its case's locked libraries, which need not all have wheels."""
        candidate = read_exported(script.path) if script and not (requirements or files) else None
        if candidate and not candidate.levels[candidate.level].fix_is_a_release:
            releases = cls(choice, [], progress, None, run_builds)
            releases._exported = candidate
            return releases
        wanted = [*(script.requirements if script else ()), *requirements, *["pytest"] * for_tests]
        store = Store(cache_directory(), run_builds)
        read = read_requirement_files(files, store, for_tests=for_tests) if files else None
        return cls(choice, wanted, progress, read, run_builds)

    def installed(self) -> set[str]:
        releases = self.locks.releases("all")
        return {torch for torch in releases if self._backend.has(self.locks.column(torch, self._build), [])}

    def resolve(self, torch: str) -> Build:
        """Installs the release if its Python is needed. Raises NoWheels, or SetupError."""
        return self._resolve(torch, installs=True)

    def foresee(self, torch: str) -> Build:
        """Before any large download. The answer may change once the release's own Python is there."""
        try:
            return self._resolve(torch, installs=False)
        except BuildFailure:
            return self.bare(torch)

    def _resolve(self, torch: str, *, installs: bool) -> Build:
        column = self.locks.column(torch, self._build)
        gpu.require_drivable(column, self._gpus)
        if self._exported:
            plan = plan_cell(self._exported, self._exported.level, column, self.locks)
            if plan.unavailable:
                raise NoWheels(plan.unavailable["repro"], "Choose another release with --torch.")
            return Build(column, plan.overlays.get("repro"))
        backend, builder = self._backend, None
        if isinstance(backend, LocalBackend) and (self.requirements or self._files):
            builder = backend.python(column) if installs or backend.has(column, []) else None
        if (torch, builder) in self._builds:
            return self._builds[torch, builder]
        try:
            overlay = adhoc.resolve(self.requirements, self._files, column, self._store, builder)
            return self._builds.setdefault((torch, builder), Build(column, overlay))
        except Unsolvable as refusal:
            if "not found in the package registry" in " ".join(str(refusal).split()):
                raise InputError(
                    f"A requirement does not exist:\n{str(refusal).strip()}", "Check its name."
                ) from None
            why = " ".join(
                re.sub(r"[×╰─▶]|No solution found[^:]*:", "", str(refusal)).partition("hint:")[0].split()
            )
            raise NoWheels(
                f"the requirements cannot be met for this release's Python {column.python}: {why[:400]}",
                "Choose another release with --torch, or another version of the library.",
            ) from None

    def bare(self, torch: str) -> Build:
        return Build(self.locks.column(torch, self._build), None)

    def announce(self, builds: Sequence[Build]) -> None:
        self._progress.downloading(self._backend.download_size([(b.column, b.overlays) for b in builds]))

    def prepare(self, build: Build, folders: Sequence[Path]) -> Environment:
        return self._backend.prepare(build.column, build.overlays, folders)

    def prepare_for_project(self, build: Build, folders: Sequence[Path]) -> Environment:
        """With the working directory, the user's PYTHONPATH and the user's own packages."""
        path = import_path([find_project(), *(self._files.projects if self._files else ())])
        return WithImportPath(self.prepare(build, [Path.cwd(), *folders, *path.folders]), path)

    def remove(self, build: Build) -> None:
        self._backend.remove(build.column, build.overlays, [])


class Interpreter(NamedTuple):
    executable: Path
    variables: dict[str, str]


def pinned_python(torch: str, requirements: Sequence[str] = ()) -> Interpreter:
    """A release's bare interpreter, for the tests and the benchmarks."""
    releases = PinnedReleases(Choice(), requirements)
    build = releases.resolve(*releases.locks.releases(torch))
    launch = releases.prepare(build, []).launch(build.overlay, {})
    return Interpreter(Path(launch.command[0]), launch.variables)

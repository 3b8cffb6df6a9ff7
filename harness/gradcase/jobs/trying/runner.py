"""One program's runs across releases: each release is prepared, run once and remembered."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Sequence

from gradcase.base.errors import SetupError
from gradcase.base.progress import Progress
from gradcase.base.scratch import FullFolder
from gradcase.base.workspace import cache_directory
from gradcase.cases.scripts import read_script
from gradcase.environments.pinned import Build, NoWheels, PinnedReleases
from gradcase.environments.project import find_project, read_pyproject, table
from gradcase.jobs.trying.answer import Run
from gradcase.jobs.trying.outcomes import judge_run
from gradcase.jobs.trying.request import Request
from gradcase.launch.confinement.runs import Confinement, Log
from gradcase.launch.outputs import numbers_of
from gradcase.launch.script import Ending
from gradcase.launch.try_runs import Manner, run_program
from gradcase.wire.numbers import Numbers
from gradcase.wire.orders import Limits
from gradcase.wire.plan import Handling


class Runner:
    def __init__(self, request: Request, confinement: Confinement, progress: Progress) -> None:
        self._request, self._confinement, self._progress = request, confinement, progress
        program = request.program
        self.script = None if program.is_module else read_script(Path(program.name))
        self._spare_files = [
            file for file in _project_file() if file not in map(Path.absolute, request.requirement_files)
        ]
        self.runs: dict[str, Run] = {}
        self.builds: dict[str, Build] = {}
        self.numbers: dict[str, list[Numbers]] = {}
        self._choose_libraries(with_project=program.is_module and not request.requirement_files)
        (tries := cache_directory() / "tries").mkdir(parents=True, exist_ok=True)
        self.logs = Path(
            tempfile.mkdtemp(prefix=re.sub(r"\W", "_", Path(program.name).stem[:40]) + "-", dir=tries)
        )

    def run_all(self, chosen: Sequence[str]) -> None:
        self.resolve(chosen)
        for torch in chosen:
            self.run(torch)

    def run(self, torch: str) -> Run:
        if torch not in self.runs:
            run = self._run(torch)
            if run.missing_package and self._spare_files:
                self._choose_libraries(with_project=True)
                run = self._run(torch)
            self.runs[torch] = run
            self._progress.notice(f"torch {torch}: {run.outcome}", "dim")
            if not (self._request.compare or self._request.program.is_pytest):  # which may run it again
                self.prune(torch)
        return self.runs[torch]

    def again(self, torch: str, manner: Manner, purpose: str) -> tuple[Run, Ending]:
        """A further run, which leaves neither files nor a log."""
        self._progress.notice(f"torch {torch}: again, {purpose}", "dim")
        manner = manner._replace(steps=self._request.steps, is_seeded=self._request.compare)
        return self._launch(torch, manner, self._confinement.scratch / "log")

    def prune(self, torch: str) -> None:
        if self._request.choice.prune and torch in self.builds:
            self.releases.remove(self.builds[torch])

    def resolve(self, chosen: Sequence[str]) -> None:
        new = [torch for torch in chosen if torch not in self._resolved]
        for torch in new:
            self._resolved[torch] = None
            try:
                self.builds[torch] = self.releases.foresee(torch)
            except NoWheels as refusal:
                self._resolved[torch] = Run(torch, "n/a", refusal.cause)
            except SetupError as error:
                self._resolved[torch] = Run(torch, "setup-failed", str(error))
        self.releases.announce([self.builds[torch] for torch in new if not self._resolved[torch]])

    def _choose_libraries(self, *, with_project: bool) -> None:
        request = self._request
        files = list(request.requirement_files)
        if with_project and self._spare_files:
            files.append(self._spare_files.pop())
            self._progress.notice(f"Taking the libraries from {files[-1]}.")
        self.releases = PinnedReleases.for_program(
            self.script,
            request.choice,
            request.requirements,
            files,
            self._progress,
            for_tests=request.program.is_pytest,
            run_builds=self._confinement.run_installer,
        )
        self._resolved: dict[str, Run | None] = {}

    def _run(self, torch: str) -> Run:
        self.resolve([torch])
        if unable := self._resolved[torch]:
            return unable
        request, files = self._request, self.logs / torch
        manner = Manner(request.apart, files, request.steps)
        manner = manner._replace(is_seeded=True, handling=Handling()) if request.compare else manner
        try:
            self.builds[torch] = self.releases.resolve(torch)
            run, ending = self._launch(torch, manner, self.logs / f"{torch}.log")
            self.numbers[torch] = numbers_of(ending)
            if request.compare and run.outcome in ("error", "crash"):
                unrecorded, _ = self.again(torch, Manner(), "to see that recording is not what failed")
                if unrecorded.outcome == "ok":
                    run = unrecorded._replace(log=run.log)
                    del self.numbers[torch]
        except FullFolder:
            raise
        except NoWheels as refusal:
            return Run(torch, "n/a", refusal.cause)
        except SetupError as error:
            return Run(torch, "setup-failed", str(error))
        return run._replace(files=files) if files.is_dir() else run

    def _launch(self, torch: str, manner: Manner, log_path: Path) -> tuple[Run, Ending]:
        request, build, log = self._request, self.builds[torch], Log(log_path, Limits(self._request.timeout))
        beside = [self.script.path.absolute().parent] if self.script else []
        environment = self.releases.prepare_for_project(build, beside)
        ending = run_program(
            self._confinement, environment, build.overlay, manner, log, request.choice.device
        )
        run = judge_run(torch, ending, log, environment.on_host, request.program.is_pytest)
        if run.outcome in ("n/a", "crash") and not run.is_blocked:
            environment.check(build.overlay)
        return run, ending


def _project_file() -> list[Path]:
    """If it lists libraries. Many a pyproject.toml holds only the settings of tools."""
    pyproject, setup = find_project() / "pyproject.toml", find_project() / "setup.py"
    document = read_pyproject(pyproject)
    if "project" in document or table(document, "tool", "poetry"):
        return [pyproject]
    return [setup] if setup.is_file() else []

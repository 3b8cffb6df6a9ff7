"""Which releases a script fails on, and which cases of the corpus fail with it."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from gradcase.base.errors import InputError
from gradcase.base.progress import Progress
from gradcase.base.torch_errors import normalise
from gradcase.base.workspace import find_workspace
from gradcase.cases.schema import Case, LevelName
from gradcase.cases.scripts import Script, read_script
from gradcase.environments.choice import Choice
from gradcase.environments.locks.folder import LockFolder
from gradcase.jobs.trying import bisection
from gradcase.jobs.trying.runner import Runner
from gradcase.matching.ranking import corpus_matcher
from gradcase.results.matrix import Column, recorded_matrix
from gradcase.results.script_runs import Boundary, Trial, stretches


def try_script(
    path: Path,
    arguments: Sequence[str],
    requirements: Sequence[str],
    choice: Choice,
    *,
    bisect: bool,
    timeout: int,
    progress: Progress,
) -> Trial:
    locks = LockFolder(find_workspace().locks)
    script = read_script(path)
    chosen = locks.releases("all" if bisect and choice.torch is None else choice.torch)
    if bisect and len(chosen) < 2:
        raise InputError(
            "--bisect needs at least two releases.", "Name more with --torch, or drop it to search all."
        )
    runner = Runner(script, arguments, requirements, choice, timeout, progress)
    if bisect:
        boundary = bisection.bisect(chosen, runner.releases.installed(), runner.run)
    else:
        runner.run_all(chosen)
        boundary = bisection.find_boundary(chosen, runner.runs)
    cases = _cases_at(boundary, script) if boundary else []
    alike = stretches(runner.runs.values(), locks.releases("all"))
    return Trial(script, alike, runner.builds, bisect, boundary, cases, runner.logs)


def _cases_at(boundary: Boundary, script: Script) -> list[Case]:
    matcher = corpus_matcher()
    matrix = recorded_matrix(list(matcher.cases.values()))

    def flips_alike(case: Case, level: LevelName) -> bool:
        bad = matrix.entry(case, level, Column(boundary.bad.torch))
        good = matrix.verdicts(case, level, Column(boundary.good.torch))[0]
        if not bad or bad.cell.repro != "bug" or good != "ok":
            return False
        return normalise(bad.cell.details["repro"].message or "") == normalise(boundary.bad.detail)

    alike = [case.name for case in matrix.cases if any(flips_alike(case, level) for level in case.levels)]
    error = boundary.bad.error
    return [match.case for match in matcher.rank(script.source + (error.traceback if error else ""), alike)]

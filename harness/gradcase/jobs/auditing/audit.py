"""Every known defect of every library that a user has."""

from __future__ import annotations

from pathlib import Path
from typing import Collection, NamedTuple, Sequence

from gradcase.base.errors import InputError, suggest
from gradcase.base.progress import Progress
from gradcase.base.workspace import find_workspace
from gradcase.cases.corpus import case_files, load_corpus, select_cases
from gradcase.cases.schema import Case
from gradcase.jobs.auditing.answers import Answer, recorded_answer
from gradcase.jobs.auditing.installed import read_environment
from gradcase.jobs.auditing.inventory import Inventory
from gradcase.results.acceptance import read_acceptance
from gradcase.results.recorded_ranges import RecordedRanges

_LARGEST_LOCK = 20_000_000


class Audit(NamedTuple):
    inventory: Inventory
    answers: Sequence[Answer]
    """Silent bugs first."""
    unrun: Sequence[Case]
    """Those that `--run` was given by name, and could not run."""


def audit(
    words: Sequence[str], python: str | None, files: Sequence[Path], run: bool, progress: Progress
) -> Audit:
    if run and files:
        raise InputError(
            "--run needs installed libraries, and -r names a file.", "Pass --python EXE instead."
        )
    cases = _defects(words)
    accepted = _accepted(cases)
    libraries = {"torch", *(package for case in cases for package in case.packages)}
    inventory = _read_files(files, libraries) if files else read_environment(python, sorted(libraries))
    ranges = RecordedRanges()
    torches = [package for package in inventory.packages if package.name == "torch"]
    answers = [
        recorded_answer(case, package, torches, ranges)
        for case in cases
        for package in inventory.packages
        if package.name in case.packages
    ]
    if run:
        from gradcase.jobs.auditing.running import by_running  # slow to import

        answers = by_running(answers, inventory.source, ranges, progress)
    answers = [each._replace(is_accepted=each.case.name in accepted) for each in answers]
    answers.sort(key=lambda each: (not each.case.meta.full.silent, each.package.name, each.case.name))
    answered = {each.case.name for each in answers if each.reading.status != "unknown"}
    return Audit(inventory, answers, [case for case in cases if run and words and case.name not in answered])


def _defects(words: Sequence[str]) -> list[Case]:
    cases = select_cases(words, find_workspace().cases) if words else load_corpus()
    defects = [case for case in cases if case.meta.kind == "defect"]
    if words and len(defects) < len(cases):
        name = next(case.name for case in cases if case not in defects)
        raise InputError(
            f"{name} is a mistake in the calling code, which no version of a library mends.",
            "Look for it in your own program with `gradcase explain`.",
        )
    return defects


def _accepted(cases: Sequence[Case]) -> Sequence[str]:
    acceptance = read_acceptance(Path.cwd())
    names = {file.stem for file in case_files(find_workspace().cases)} | {case.name for case in cases}
    for name in sorted(set(acceptance.bugs) - names):
        raise InputError(
            f"{acceptance.root / 'pyproject.toml'} ignores the bug {name!r}, which is no case.",
            suggest(name, sorted(names)),
        )
    return acceptance.bugs


def _read_files(paths: Sequence[Path], libraries: Collection[str]) -> Inventory:
    each = [_read_file(path, libraries) for path in paths]
    packages = dict.fromkeys(package for one in each for package in one.packages)
    return Inventory(
        ", ".join(one.source for one in each), list(packages), [n for one in each for n in one.notes]
    )


def _read_file(path: Path, libraries: Collection[str]) -> Inventory:
    # Slow to import, and an environment needs neither.
    from gradcase.jobs.auditing.projects import read_project_file
    from gradcase.jobs.auditing.requirements import read_requirements

    if path.is_dir() or not path.exists():
        raise InputError(f"There is no file {path}.", "Give -r a requirements file or a lock.")
    if not path.name.lower().endswith((".toml", "uv.lock", "poetry.lock", "pdm.lock", ".py.lock")):
        return read_requirements(path, libraries)
    if path.stat().st_size > _LARGEST_LOCK:
        raise InputError(f"{path} is over the limit of 20 MB.", "Give -r a requirements file or a lock.")
    return read_project_file(path)

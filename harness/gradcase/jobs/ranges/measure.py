"""Measuring every library that is not up to date."""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Sequence

from gradcase.base.errors import InputError, SetupError
from gradcase.base.progress import Advance, Progress
from gradcase.base.workspace import cache_directory, find_workspace
from gradcase.cases.corpus import select_cases
from gradcase.cases.schema import Case
from gradcase.environments.local.store import Store
from gradcase.environments.locks.folder import LockFolder
from gradcase.jobs.ranges import index
from gradcase.jobs.ranges.bench import Bench
from gradcase.jobs.ranges.library import Library
from gradcase.jobs.ranges.patching import prove_in_column, prove_in_library
from gradcase.jobs.ranges.recipes import pinned_versions
from gradcase.results import files
from gradcase.results.patches import Patch, current_patch
from gradcase.results.recorded_ranges import COME_WITH_A_COLUMN


class Measured(NamedTuple):
    failures: Sequence[SetupError]
    refused: Sequence[tuple[Case, Patch]]


def measure(
    words: Sequence[str], results: Path | None, jobs: int, retry: bool, progress: Progress
) -> Measured:
    workspace = find_workspace()
    cases, locks = select_cases(words, workspace.cases), LockFolder(workspace.locks)
    if not results and not all(map(locks.is_in_corpus, cases)):
        raise InputError("A case outside the corpus needs a folder for its results.", "Pass --results DIR.")
    folder = results or workspace.results
    files.require_writable(folder)
    dates = {str(release.version): release.date for release in index.releases_of("torch")}
    torches = {torch: dates.get(torch) for torch in locks.releases(",".join(locks.columns().for_libraries))}
    libraries = [Library(name, own, folder, torches) for name, own in _by_library(cases).items()]
    for library in libraries if retry else ():
        library.forget_unknown()
    # The longest first, so that the short ones fill the end.
    libraries.sort(key=lambda library: -sum(map(len, library.pending().values())))
    with contextlib.ExitStack() as stack:
        bench = stack.enter_context(contextlib.closing(Bench(Store(cache_directory()), locks, progress)))
        advance = stack.enter_context(progress.bar("Measuring libraries", len(libraries)))
        pool = ThreadPoolExecutor(jobs)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        ends = list(pool.map(lambda each: _complete(each, bench, folder, progress, advance), libraries))
        for case in cases:
            if case.meta.patch and case.packages[0] in COME_WITH_A_COLUMN:
                _tell(case, prove_in_column(case, locks.releases("all"), bench, folder), progress)
    patches = ((case, current_patch(folder, case)) for case in cases)
    return Measured(
        list(filter(None, ends)), [(case, patch) for case, patch in patches if patch and patch.refusal]
    )


def _by_library(cases: Sequence[Case]) -> dict[str, list[Case]]:
    found: dict[str, list[Case]] = {}
    for case in cases:
        for package in case.packages if case.meta.code == "real" and pinned_versions(case) else ():
            found.setdefault(package, []).append(case)
    return found


def _complete(
    library: Library, bench: Bench, folder: Path, progress: Progress, advance: Advance
) -> SetupError | None:
    count = 0
    try:
        with bench.shelf() as shelf:
            while pending := library.pending():
                for version, cases in pending.items():
                    library.measure(version, cases, shelf)
                    count += 1
            library.write()
            if count:
                progress.notice(f"Measured {count} release{'s' * (count > 1)} of {library.name}.", "dim")
            for case in library.cases:
                if case.meta.patch and case.packages[0] == library.name:
                    _tell(case, prove_in_library(case, library, shelf, folder), progress)
    except SetupError as error:
        progress.notice(f"{library.name} is not finished: {error.cause}", "yellow")
        return error
    finally:
        advance(1)
    return None


def _tell(case: Case, patch: Patch | None, progress: Progress) -> None:
    if patch and not patch.refusal:
        progress.notice(f"The patch of {case.name} is proven on {patch.library} {patch.version}.")

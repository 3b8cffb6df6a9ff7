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
from gradcase.jobs.ranges.recipes import pinned_versions
from gradcase.results import files


class Measured(NamedTuple):
    cases: Sequence[Case]
    folder: Path
    failures: Sequence[SetupError]


def measure(
    words: Sequence[str], results: Path | None, jobs: int, retry: bool, progress: Progress
) -> Measured:
    workspace = find_workspace()
    cases = select_cases(words, workspace.cases)
    if not results and not all(map(LockFolder(workspace.locks).is_in_corpus, cases)):
        raise InputError("A case outside the corpus needs a folder for its results.", "Pass --results DIR.")
    folder = results or workspace.results
    files.require_writable(folder)
    locks = LockFolder(workspace.locks)
    dates = {str(release.version): release.date for release in index.releases_of("torch")}
    torches = {torch: dates.get(torch) for torch in locks.releases(",".join(locks.columns().for_libraries))}
    by_library: dict[str, list[Case]] = {}
    for case in cases:
        for package in case.packages if case.meta.code == "real" and pinned_versions(case) else ():
            by_library.setdefault(package, []).append(case)
    libraries = [Library(name, own, folder, torches) for name, own in by_library.items()]
    for library in libraries if retry else ():
        library.forget_unknown()
    # The longest first, so that the short ones fill the end.
    libraries.sort(key=lambda library: -sum(map(len, library.pending().values())))
    bench = Bench(Store(cache_directory()), locks, progress)
    with contextlib.closing(bench), progress.bar("Measuring libraries", len(libraries)) as advance:
        pool = ThreadPoolExecutor(jobs)
        try:
            ends = list(pool.map(lambda library: _complete(library, bench, progress, advance), libraries))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    return Measured(cases, folder, [failure for failure in ends if failure])


def _complete(library: Library, bench: Bench, progress: Progress, advance: Advance) -> SetupError | None:
    count = 0
    try:
        with bench.shelf() as shelf:
            while pending := library.pending():
                for version, cases in pending.items():
                    library.measure(version, cases, shelf)
                    count += 1
        library.write()
    except SetupError as error:
        progress.notice(f"{library.name} is not finished: {error.cause}", "yellow")
        return error
    finally:
        advance(1)
    if count:
        progress.notice(f"Measured {count} releases of {library.name}.", "dim")
    return None

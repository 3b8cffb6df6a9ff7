"""The outcome of a run, from what its instrument reported and from the runs on other releases."""

from __future__ import annotations

import ast
import collections
import signal
from pathlib import Path
from typing import Any, Callable, Sequence

import msgspec

from gradcase.base.places import Place
from gradcase.jobs.trying.answer import Run
from gradcase.jobs.trying.obstacles import Obstacle, find_obstacle
from gradcase.launch.confinement.runs import Log
from gradcase.launch.observations import ScriptError
from gradcase.launch.script import Ending

_PYTEST_STATUS = {4: "pytest could not start", 5: "pytest found no tests"}


def judge_run(torch: str, ending: Ending, log: Log, on_host: Callable[[str], str], is_pytest: bool) -> Run:
    warnings = {text: Place(**place) for text, place in ending.values("warning")}
    run = Run(torch, "ok", log=log.path, warnings=list(warnings.items()))
    # pytest leaves the last test's exception where an uncaught one would be.
    error = None if ending.values("test") else next(filter(None, ending.values("ended")), None)
    if ending.blocked and not (ending.values("test") and ending.status in (0, 1)):
        run = _blocked(run, ending.blocked)
    elif ending.status is None:
        run = run._replace(outcome="timeout", detail=f"stopped after {log.limits.total} s")
    elif ending.status and error:
        run = _failed(run, error, on_host)
    elif ending.fatal_signal:
        run = run._replace(
            outcome="crash", detail=f"killed by a signal: {signal.strsignal(ending.fatal_signal)}"
        )
    elif ending.status:
        run = run._replace(outcome="error", detail=f"exited with status {ending.status}")
    if is_pytest and ending.status in _PYTEST_STATUS and not run.error and not run.obstacle:
        lines = [line for line in log.path.read_text("utf-8", "replace").splitlines() if line.strip()]
        complaint = next(
            (line for line in lines[::-1] if line.startswith("E ") or "error:" in line.lower()), ""
        )
        run = run._replace(
            detail=f"{_PYTEST_STATUS[ending.status]}: {complaint.removeprefix('E ').strip()}".rstrip(": ")
        )
    tests = _tests(run, ending, on_host)
    return _with_tests(run, tests) if tests and ending.status in (0, 1) else run._replace(tests=tests)


def reconsider(runs: Sequence[Run], is_nowhere: Callable[[Sequence[Run]], bool]) -> list[Run]:
    """A missing API is an error if an older release had it, or if `is_nowhere` says that none has.

    `runs` are in order of release.
    """
    settled = _settle(runs, is_nowhere)
    names = dict.fromkeys(name for run in runs for name in run.tests)
    tests = {name: _settle([run.of_test(name) for run in runs], is_nowhere) for name in names}
    for at, run in enumerate(settled):
        own = {name: tests[name][at] for name in run.tests}
        if own != run.tests and run.outcome not in ("crash", "timeout"):
            settled[at] = _with_tests(run, own)
    return settled


def _settle(runs: Sequence[Run], is_nowhere: Callable[[Sequence[Run]], bool]) -> list[Run]:
    settled = []
    for at, run in enumerate(runs):
        if run.outcome == "n/a" and run.error and run.obstacle and run.obstacle.api:
            lacking = [each for each in runs if each.obstacle and each.obstacle.api == run.obstacle.api]
            got_further = [each for each in runs if (each.error or each.answered) and each not in lacking]
            headline = run.error.headline
            if had := [older.torch for older in runs[:at] if older.outcome == "ok"]:
                run = run._replace(outcome="error", detail=f"{headline}; it worked on {had[-1]}")
            elif not got_further and is_nowhere(lacking):
                run = run._replace(outcome="error", detail=f"{headline}; no release that was asked has it")
        settled.append(run)
    return settled


def _blocked(run: Run, reason: str) -> Run:
    return run._replace(outcome="n/a", detail=reason, obstacle=Obstacle(reason, is_the_confinement=True))


def _failed(run: Run, described: Any, on_host: Callable[[str], str]) -> Run:
    error = msgspec.convert(described, ScriptError)
    parses = "SyntaxError" in error.types and _parses(on_host(error.file or ""))
    if obstacle := find_obstacle(error, parses):
        return run._replace(outcome="n/a", detail=obstacle.reason, error=error, obstacle=obstacle)
    return run._replace(outcome="error", detail=error.headline, error=error)


def _tests(run: Run, ending: Ending, on_host: Callable[[str], str]) -> dict[str, Run]:
    """A test that was started and never ended shares the run's fate."""
    tests: dict[str, Run] = {}
    for name, status, error in ending.values("test"):
        test = Run(run.torch, "ok")
        if status == "started":
            test = test._replace(
                outcome=run.outcome if run.failed else "n/a", detail=run.detail or "it was stopped"
            )
        elif status == "skipped":
            test = test._replace(outcome="n/a", detail="skipped")
        elif status == "blocked":
            test = _blocked(test, error)
        elif status == "failed":
            test = _failed(test, error, on_host) if error else test._replace(outcome="error", detail="failed")
        if not (name in tests and (tests[name].error or tests[name].obstacle)):  # the first of its errors
            tests[name] = test
    return tests


def _with_tests(run: Run, tests: dict[str, Run]) -> Run:
    counts = collections.Counter(
        "failed"
        if test.failed
        else "passed"
        if test.answered
        else "cannot run"
        if test.obstacle
        else "skipped"
        for test in tests.values()
    )
    summary = ", ".join(
        f"{counts[word]} {word}" for word in ("failed", "cannot run", "passed", "skipped") if counts[word]
    )
    obstacles = [test.obstacle for test in tests.values() if test.obstacle and not test.failed]
    obstacle = max(obstacles, key=lambda each: each.missing_package, default=None)
    run = run._replace(
        tests=tests, obstacle=obstacle, detail=summary + (f" ({obstacle.reason})" if obstacle else "")
    )
    # pytest may fail for a reason of its own, such as too little coverage.
    if counts["failed"] or (run.failed and not obstacle):
        return run._replace(outcome="error")
    return run._replace(outcome="ok" if counts["passed"] and not obstacle else "n/a")


def _parses(file: str) -> bool:
    try:
        ast.parse(Path(file).read_bytes())
    except (SyntaxError, ValueError):
        return False
    except OSError:
        return file.startswith("/")  # a library's file inside a container, and not a string
    return True

"""How a user's script ended on one release, and how the releases compare."""

from __future__ import annotations

import ast
import itertools
import signal
from pathlib import Path
from typing import Callable, Iterable, Literal, Mapping, NamedTuple, Sequence

import msgspec

from gradcase.base import releases
from gradcase.base.places import Place
from gradcase.base.torch_errors import normalise
from gradcase.cases.schema import Case
from gradcase.cases.scripts import Script
from gradcase.environments.pinned import Build
from gradcase.launch.observations import ScriptError
from gradcase.launch.script import Ending, Log
from gradcase.results.obstacles import find_obstacle


class Run(NamedTuple):
    torch: str
    outcome: Literal["ok", "error", "n/a", "crash", "timeout", "setup-failed"]
    detail: str = ""
    error: ScriptError | None = None
    place: Place | None = None
    """The script's own last line in the traceback."""
    log: Path | None = None
    missing_package: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome in ("error", "crash", "timeout")

    @property
    def answered(self) -> bool:
        return self.failed or self.outcome == "ok"

    @property
    def behaviour(self) -> tuple[object, ...]:
        """Equal for releases that behave alike."""
        if self.error:
            return self.outcome, normalise(self.detail), self.place and self.place.line
        return self.outcome, self.detail


class Stretch(NamedTuple):
    label: str
    runs: list[Run]


class Boundary(NamedTuple):
    """Both sides have been run."""

    before: Run
    after: Run
    skipped: list[str]
    """Releases between them, none of which could answer."""

    @property
    def good(self) -> Run:
        return self.after if self.before.failed else self.before

    @property
    def bad(self) -> Run:
        return self.before if self.before.failed else self.after


class Trial(NamedTuple):
    """One script on several releases."""

    script: Script
    stretches: Sequence[Stretch]
    builds: Mapping[str, Build]
    bisected: bool
    boundary: Boundary | None
    cases: Sequence[Case]
    """Those that change at the same boundary with the same error, the most alike first."""
    logs: Path

    @property
    def runs(self) -> list[Run]:
        return [run for stretch in self.stretches for run in stretch.runs]


def stretches(runs: Iterable[Run], pinned: Sequence[str]) -> list[Stretch]:
    """Runs in a row that behave alike. A label has a dash only where every release between was run."""
    ordered = sorted(runs, key=lambda run: releases.numeric(run.torch))
    groups = [list(alike) for _, alike in itertools.groupby(ordered, lambda run: run.behaviour)]
    labels = list(map(releases.minor, pinned))
    return [
        Stretch(releases.ranges(labels, [releases.minor(r.torch) for r in group]), group) for group in groups
    ]


def judge_run(script: Script, torch: str, ending: Ending, log: Log, on_host: Callable[[str], str]) -> Run:
    run = Run(torch, "ok", log=log.path)
    if ending.status is None:
        return run._replace(outcome="timeout", detail=f"stopped after {log.timeout} s")
    if ending.status == 0:
        return run
    if not ending.values("error"):
        if ending.fatal_signal:
            return run._replace(
                outcome="crash", detail=f"killed by a signal: {signal.strsignal(ending.fatal_signal)}"
            )
        return run._replace(outcome="error", detail=f"exited with status {ending.status}")
    error = msgspec.convert(ending.values("error")[-1], ScriptError)
    parses = "SyntaxError" in error.types and _parses(on_host(error.file or ""))
    if obstacle := find_obstacle(error, script.source, parses):
        return run._replace(outcome="n/a", detail=obstacle.reason, missing_package=obstacle.missing_package)
    place = next((frame for frame in reversed(error.frames) if frame.file == script.path.name), None)
    return run._replace(outcome="error", detail=error.headline, error=error, place=place)


def _parses(file: str) -> bool:
    try:
        ast.parse(Path(file).read_bytes())
    except (SyntaxError, ValueError):
        return False
    except OSError:
        return file.startswith("/")  # a library's file inside a container, and not a string
    return True

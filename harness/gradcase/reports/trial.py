"""A trial in words: for the terminal, and as Markdown to paste upstream."""

from __future__ import annotations

import re
from typing import Any, Iterator

from gradcase.base import releases
from gradcase.base.text import fenced
from gradcase.environments.locks.schema import ColumnLock, Overlay
from gradcase.results.script_runs import Run, Trial

_SOURCE_LINES_SHOWN = 150


def as_text(trial: Trial) -> str:
    width = max(len(stretch.label) for stretch in trial.stretches)
    lines = [
        f"{s.label:<{width}}  {s.runs[0].outcome:<7}  {_detail(s.runs[-1])}".rstrip() for s in trial.stretches
    ]
    return "\n\n".join(["\n".join(lines), *_conclusions(trial)])


def as_markdown(trial: Trial, command: str) -> str:
    script = trial.script
    rows = [f"| {s.label} | {s.runs[0].outcome} | {_code(_detail(s.runs[-1]))} |" for s in trial.stretches]
    parts = [f"### {_code(script.path.name)} on torch releases"]
    parts += ["\n".join(["| torch | outcome | detail |", "| --- | --- | --- |", *rows])]
    parts += [
        re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", part).replace("\n", "  \n") for part in _conclusions(trial)
    ]
    failures = [run for run in trial.runs if run.error]
    failure = trial.boundary.bad if trial.boundary else failures[0] if failures else None
    if failure and failure.error:
        parts += [f"**The error on {failure.torch}**", fenced(failure.error.traceback, "text")]
    answered = [run.torch for run in trial.runs if run.answered]
    builds = [_builds(*trial.builds[torch]) for torch in answered]
    parts += ["**Exact builds** (Linux x86-64)", "\n".join(builds)] if builds else []
    parts += ["**To reproduce**", fenced(command, "sh")]
    if script.source.count("\n") <= _SOURCE_LINES_SHOWN:
        parts += [fenced(script.source.rstrip(), "python")]
    return "\n\n".join(parts)


def _conclusions(trial: Trial) -> Iterator[str]:
    answers = [run for run in trial.runs if run.answered]
    if not answers:
        yield "No release that was run could answer."
    elif trial.boundary:
        before, after, skipped = trial.boundary
        words = ("bad", "good") if before.failed else ("good", "bad")
        lines = [f"Last {words[0]}: {before.torch}. First {words[1]}: {after.torch}."]
        lines += (
            [f"Between them, {', '.join(map(releases.minor, skipped))} gave no answer."] if skipped else []
        )
        yield "\n".join(lines + ["Bisecting assumes that the outcome changes once."] * trial.bisected)
    elif trial.bisected:
        yield (
            f"The ends do not differ: the script {'fails' if answers[0].failed else 'passes'} on "
            f"{' and '.join(dict.fromkeys((answers[0].torch, answers[-1].torch)))}.\n"
            "Bisecting assumes that the outcome changes once. To run every release, use --torch all."
        )
    if trial.cases:
        best, *others = trial.cases
        cause = " ".join(best.docstring.partition("\n\n")[0].split())
        lines = [f"The case {best.name} changes at the same release, with the same error:", cause]
        lines += [f"So do {', '.join(case.name for case in others)}."] if others else []
        yield "\n".join([*lines, f"Its fix: gradcase show {best.name}"])


def as_json(trial: Trial) -> dict[str, Any]:
    runs = [
        {
            "torch": run.torch,
            "outcome": run.outcome,
            "detail": run.detail or None,
            "log": run.log and str(run.log),
        }
        for run in trial.runs
    ]
    found = trial.boundary
    boundary = found and {"good": found.good.torch, "bad": found.bad.torch, "skipped": found.skipped}
    return {"runs": runs, "boundary": boundary, "cases": [case.name for case in trial.cases]}


def _detail(run: Run) -> str:
    return " ".join(run.detail.split()) + (f" ({run.place})" if run.place else "")


def _code(text: str) -> str:
    """A code span that is safe in a table."""
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {' '.join(text.split())} {ticks}".replace("|", "\\|") if text else ""


def _builds(column: ColumnLock, overlay: Overlay | None) -> str:
    named = ("python", "pytorch", "torch", "torchvision", "numpy")
    builds = [f"{p.name} {p.version} {p.build}" for p in column.conda if p.name in named]
    builds += [f"{p.name} {p.version}" for p in column.pypi if p.name in named]
    builds += [f"{p.name} {p.version}" for p in (overlay.pypi if overlay else ())]
    return f"- {column.torch}, from {'PyPI' if column.pypi else 'conda-forge'}: {_code(', '.join(builds))}"

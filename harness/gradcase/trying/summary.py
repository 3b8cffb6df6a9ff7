"""A trial in words: for the terminal, and as Markdown to paste upstream."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple, Sequence

from gradcase import releases
from gradcase.cases.schema import Case
from gradcase.locks.schema import ColumnLock, Overlay
from gradcase.text import fenced
from gradcase.trying.bisection import Boundary
from gradcase.trying.runs import Run, Stretch
from gradcase.trying.trial import Trial

_SOURCE_LINES_SHOWN = 150


class Summary(NamedTuple):
    trial: Trial
    stretches: Sequence[Stretch]
    bisected: bool
    boundary: Boundary | None
    cases: Sequence[Case]

    def text(self) -> str:
        width = max(len(stretch.label) for stretch in self.stretches)
        lines = [
            f"{s.label:<{width}}  {s.runs[0].outcome:<7}  {_detail(s.runs[-1])}".rstrip()
            for s in self.stretches
        ]
        return "\n\n".join(["\n".join(lines), *self._conclusions()])

    def markdown(self, command: str) -> str:
        script = self.trial.script
        rows = [f"| {s.label} | {s.runs[0].outcome} | {_code(_detail(s.runs[-1]))} |" for s in self.stretches]
        parts = [f"### {_code(script.path.name)} on torch releases"]
        parts += ["\n".join(["| torch | outcome | detail |", "| --- | --- | --- |", *rows])]
        parts += [
            re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", part).replace("\n", "  \n") for part in self._conclusions()
        ]
        failures = [run for s in self.stretches for run in s.runs if run.error]
        failure = self.boundary.bad if self.boundary else failures[0] if failures else None
        if failure and failure.error:
            parts += [f"**The error on {failure.torch}**", fenced(failure.error.traceback, "text")]
        answered = [run.torch for s in self.stretches for run in s.runs if run.answered]
        builds = [_builds(self.trial.columns[torch], self.trial.overlays[torch]) for torch in answered]
        parts += ["**Exact builds** (Linux x86-64)", "\n".join(builds)] if builds else []
        parts += ["**To reproduce**", fenced(command, "sh")]
        if script.source.count("\n") <= _SOURCE_LINES_SHOWN:
            parts += [fenced(script.source.rstrip(), "python")]
        return "\n\n".join(parts)

    def _conclusions(self) -> Iterator[str]:
        answers = [run for stretch in self.stretches for run in stretch.runs if run.answered]
        if not answers:
            yield "No release that was run could answer."
        elif self.boundary:
            before, after, skipped = self.boundary
            words = ("bad", "good") if before.failed else ("good", "bad")
            lines = [f"Last {words[0]}: {before.torch}. First {words[1]}: {after.torch}."]
            lines += (
                [f"Between them, {', '.join(map(releases.minor, skipped))} gave no answer."]
                if skipped
                else []
            )
            yield "\n".join(lines + ["Bisecting assumes that the outcome changes once."] * self.bisected)
        elif self.bisected:
            yield (
                f"The ends do not differ: the script {'fails' if answers[0].failed else 'passes'} on "
                f"{' and '.join(dict.fromkeys((answers[0].torch, answers[-1].torch)))}.\n"
                "Bisecting assumes that the outcome changes once. To run every release, use --torch all."
            )
        if self.cases:
            best, *others = self.cases
            cause = " ".join(best.docstring.partition("\n\n")[0].split())
            lines = [f"The case {best.name} changes at the same release, with the same error:", cause]
            lines += [f"So do {', '.join(case.name for case in others)}."] if others else []
            yield "\n".join([*lines, f"Its fix: gradcase show {best.name}"])


def _detail(run: Run) -> str:
    return " ".join(run.detail.split()) + (f" ({run.place.file}:{run.place.line})" if run.place else "")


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

"""Findings as text."""

from __future__ import annotations

import os
from typing import Mapping

from gradcase.base.places import Place
from gradcase.base.text import printable
from gradcase.wire.findings import Finding
from gradcase.wire.session import Session

_ALWAYS_UNSEEN = "other writes to tensors that backward did not need"
_LABEL_WIDTH = 11
_CALLERS_SHOWN = 3


def render(session: Session, look_alikes: Mapping[Finding, str] | None = None) -> str:
    """`look_alikes` has a line about a known case, for the findings that have one."""
    blocks = [
        render_finding(finding, (look_alikes or {}).get(finding))
        for finding in (*session.findings, *session.warnings)
    ]
    return "\n\n".join(
        [*blocks, closing_line(session, *map(len, (session.findings, session.warnings, session.ignored)))]
    )


def closing_line(session: Session, findings: int, warnings: int, ignored: int) -> str:
    passes = _count(session.backward_passes, "backward pass", "backward passes")
    found = _count(findings, "finding", "findings")
    counts = [found if findings else f"No findings in {passes}"]
    counts += [_count(warnings, "warning", "warnings")] if warnings else []
    counts += [f"{ignored:,} ignored"] if ignored else []
    unseen = session.unseen if findings else [*session.unseen, _ALWAYS_UNSEEN]
    line = f"gradcase: {', '.join(counts)}."
    line += f" Not seen: {'; '.join(unseen)}." if unseen else ""
    return line + (f" Engine: {session.engine}." if session.engine else "")


def headline(finding: Finding) -> str:
    if finding.spoils_values:
        return f"{finding.summary}. torch raises no error."
    ending = ". torch raises no error, and backward uses the changed values." if finding.silent else "."
    return finding.summary + ending


def render_finding(finding: Finding, case: str | None = None) -> str:
    saved, needed = ("kept", "used") if finding.spoils_values else ("saved", "needed")
    rows = [*_place("origin", finding.origin), *_place(saved, finding.saved)]
    if finding.write:
        rows += _place("written", finding.write)
        rows += [("", f"in module {finding.module}")] if finding.module else []
        rows += _place("in torch", finding.inside)
        rows += [row for caller in finding.callers[:_CALLERS_SHOWN] for row in _place("called by", caller)]
    elif finding.between:
        rows.append(("written", "somewhere between these two lines; the exact one was not seen"))
        rows += _place("from", finding.between[0]) + _place("to", finding.between[1])
    elif finding.needed:
        rows.append(("written", "at a line that was not seen"))
    rows += _place(needed, finding.needed)
    rows += [("" if at else "fix", line) for at, line in enumerate(finding.advice.splitlines())]
    rows += [("like", case)] if case else []
    rows += [("step", f"{finding.step:,}")] if finding.step else []
    rows.append(("mechanism", finding.mechanism))
    lines = [
        f"gradcase: {'' if finding.is_certain else 'warning: '}{headline(finding)}",
        *(f"  {label:<{_LABEL_WIDTH}}{text}" for label, text in rows),
    ]
    return printable("\n".join(lines))


def _place(label: str, place: Place | None) -> list[tuple[str, str]]:
    if place is None:
        return []
    here = os.path.join(os.getcwd(), "")
    file = place.file[len(here) :] if place.file.startswith(here) else place.file
    return [(label, f"{file}:{place.line}   {place.source}".rstrip())]


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"

"""Findings as text."""

from __future__ import annotations

import os
from typing import Sequence

from gradcase.base.places import Place
from gradcase.base.text import printable
from gradcase.guest.tracer.findings import Finding
from gradcase.guest.tracer.session import Session

_ALWAYS_UNSEEN = "writes to tensors that backward did not need"
_LABEL_WIDTH = 11


def render(session: Session, cases: Sequence[str | None] = ()) -> str:
    """`cases` has a line about the nearest known case for each finding, where there is one."""
    findings = session.findings
    blocks = [render_finding(finding, cases[at] if cases else None) for at, finding in enumerate(findings)]
    passes = _count(session.backward_passes, "backward pass", "backward passes")
    if findings:
        closing = f"gradcase: {_count(len(findings), 'finding', 'findings')}."
        unseen = session.unseen
    else:
        closing = f"gradcase: No findings in {passes}."
        unseen = [*session.unseen, _ALWAYS_UNSEEN]
    if unseen:
        closing += f" Not seen: {'; '.join(unseen)}."
    return "\n\n".join([*blocks, closing])


def render_finding(finding: Finding, case: str | None = None) -> str:
    ending = ". torch raises no error, and backward uses the changed values." if finding.silent else "."
    rows = [*_place("origin", finding.origin), *_place("saved", finding.saved)]
    if finding.write:
        rows += _place("written", finding.write)
        rows += [("", f"in module {finding.module}")] if finding.module else []
        rows += _place("in torch", finding.inside) + _place("called by", finding.caller)
    elif finding.between:
        rows.append(("written", "somewhere between these two lines; the exact one was not seen"))
        rows += _place("from", finding.between[0]) + _place("to", finding.between[1])
    elif finding.needed:
        rows.append(("written", "at a line that was not seen"))
    rows += _place("needed", finding.needed)
    rows += [("" if at else "fix", line) for at, line in enumerate(finding.advice.splitlines())]
    rows += [("like", case)] if case else []
    lines = [
        f"gradcase: {finding.summary}{ending}",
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

"""`gradcase fix`'s answer, as a diff, as text and as JSON."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Mapping

from gradcase.base.diffs import unified_diff
from gradcase.base.workspace import library_root
from gradcase.jobs.fixing.answer import Answer, Cost, Edit
from gradcase.wire.report import render_finding

_HEADINGS = {
    "clean": "Nothing to mend",
    "verified": "Verified",
    "unverified": "Not verified",
    "none": "No patch",
}
_SHORTEST_TIME = 0.2  # below which a difference is noise


def diff(edits: Mapping[Path, Edit]) -> bytes:
    """For `git apply`: in the working directory, or in a library's own repository."""
    return b"".join(
        unified_diff(Path(os.path.relpath(path, library_root(path))).as_posix(), *edit)
        for path, edit in sorted(edits.items())
    )


def as_text(answer: Answer) -> str:
    """All but the diffs."""
    parts = list(map(render_finding, answer.findings if answer.outcome == "none" else ()))
    parts += [answer.complaints[-4000:].rstrip()] if answer.complaints else []
    lines = [f"gradcase: {_HEADINGS[answer.outcome]}. {answer.reason}", *answer.notes]
    if answer.may_be_written:
        lines.append(_cost(answer.cost))
    return "\n\n".join([*parts, "\n".join(lines)])


def as_json(answer: Answer, written: bool) -> dict[str, Any]:
    cost = answer.cost
    return {
        "outcome": answer.outcome,
        "diff": diff(answer.edits).decode(errors="replace") or None,
        "reason": " ".join([answer.reason, *answer.notes]),
        "choices": [
            {
                "name": each.name,
                "meaning": each.meaning,
                "diff": diff(each.edits).decode(errors="replace"),
                "workaround": each.is_a_workaround,
                "library": any(map(library_root, each.edits)),
            }
            for each in answer.choices
        ],
        "cost": cost
        and {name: dict(zip(("before", "after"), pair)) for name, pair in cost._asdict().items()},
        "library_diff": diff(answer.library_edits).decode(errors="replace") or None,
        "written": written,
    }


def _cost(cost: Cost | None) -> str:
    if cost is None:
        return "Its cost could not be measured."
    (before, after), (slow, quick) = cost
    memory = f"Peak tensor memory goes from {before:,} to {after:,} bytes"
    if slow < _SHORTEST_TIME:
        return f"{memory}. The first steps are too quick to show a change in time."
    return f"{memory}, and the first steps from {slow:.2f} to {quick:.2f} s, timed once."

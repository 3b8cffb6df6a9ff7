"""`gradcase fix`'s answer, as a diff, as text and as JSON."""

from __future__ import annotations

import difflib
import io
import os
from pathlib import Path
from typing import Any, Mapping

from gradcase.base.workspace import library_root
from gradcase.guest.tracer.report import render_finding
from gradcase.results.mending import Cost, Edit, Mending

_HEADINGS = {
    "clean": "Nothing to mend",
    "verified": "Verified",
    "unverified": "Not verified",
    "none": "No patch",
}
_SHORTEST_TIME = 0.2  # below which a difference is noise


def diff(edits: Mapping[Path, Edit]) -> bytes:
    """For `git apply`: in the working directory, or in a library's own repository."""
    lines: list[bytes] = []
    for path, edit in sorted(edits.items()):
        name = Path(os.path.relpath(path, library_root(path))).as_posix()
        old_name, new_name = (os.fsencode(f"{side}/{name}" + "\t" * (" " in name)) for side in "ab")
        old, new = (io.BytesIO(content).readlines() for content in edit)
        lines += difflib.diff_bytes(difflib.unified_diff, old, new, old_name, new_name)
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def as_text(mending: Mending) -> str:
    """All but the diffs."""
    parts = list(map(render_finding, mending.findings if mending.outcome == "none" else ()))
    parts += [mending.complaints[-4000:].rstrip()] if mending.complaints else []
    lines = [f"gradcase: {_HEADINGS[mending.outcome]}. {mending.reason}", *mending.notes]
    if mending.outcome == "verified":
        lines.append(_cost(mending.cost))
    return "\n\n".join([*parts, "\n".join(lines)])


def as_json(mending: Mending, written: bool) -> dict[str, Any]:
    cost = mending.cost
    return {
        "outcome": mending.outcome,
        "diff": diff(mending.edits).decode(errors="replace") or None,
        "reason": " ".join([mending.reason, *mending.notes]),
        "cost": cost
        and {name: dict(zip(("before", "after"), pair)) for name, pair in cost._asdict().items()},
        "library_diff": diff(mending.library_edits).decode(errors="replace") or None,
        "written": written,
    }


def _cost(cost: Cost | None) -> str:
    if cost is None:
        return "Its cost could not be measured."
    (before, after), (slow, quick) = cost
    memory = f"Peak tensor memory goes from {before:,} to {after:,} bytes"
    if slow < _SHORTEST_TIME:
        return f"{memory}. The compared steps are too quick to show a change in time."
    return f"{memory}, and the compared steps from {slow:.2f} to {quick:.2f} s, timed once."

"""`gradcase explain`'s answer, as text and as JSON."""

from __future__ import annotations

from typing import Any

from gradcase.guest.tracer.report import render
from gradcase.results.explanation import Explanation


def as_text(explanation: Explanation) -> str:
    session, cases, ending = explanation
    text = render(
        session, [f"{case.meta.title} (gradcase show {case.name})" if case else None for case in cases]
    )
    if explanation.failed_otherwise:
        how = (
            f"was killed by signal {ending.fatal_signal}"
            if ending.fatal_signal
            else f"exited with status {ending.status}"
        )
        text += f"\ngradcase: The script {how}, for a reason other than an in-place write."
    return text


def as_json(explanation: Explanation) -> dict[str, Any]:
    session, cases, ending = explanation
    return {
        "torch": next(reversed(ending.values("torch")), None),
        "backward_passes": session.backward_passes,
        "unseen": session.unseen,
        "findings": [
            {**each.as_json(), "case": case and case.name} for each, case in zip(session.findings, cases)
        ],
    }

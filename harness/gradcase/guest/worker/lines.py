"""A repro run once more, under the tracer, for the lines that saved and wrote the tensor."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

from gradcase.base.places import Place
from gradcase.base.torch_errors import OVERWRITTEN_OPENING, normalise
from gradcase.guest.failures import Describer
from gradcase.guest.tracer import trace
from gradcase.wire.session import TRACER_FAILED


def find_lines(
    run: Callable[[], object], untraced: dict[str, Any] | None, describer: Describer
) -> dict[str, Any]:
    """`untraced` is the repro's own failure. Any other ending under the tracer is the tracer's fault."""
    traced = None
    try:
        with trace() as session:
            run()
    except Exception as error:
        traced = describer.failure(error, "forward")
    if untraced and untraced["phase"] == "check":  # which is not traced
        untraced = None
    # For a view, the tracer's version error may name another node than torch's does.
    both_overwritten = all(OVERWRITTEN_OPENING in _ending(each) for each in (traced, untraced))
    if not both_overwritten and normalise(_ending(traced)) != normalise(_ending(untraced)):
        return {"tracer_failure": f"under the tracer, the repro ended with {_ending(traced)}"}
    failures = [each for each in session.unseen if TRACER_FAILED in each]
    findings = [
        each for each in (*session.findings, *session.warnings) if not (untraced and each.spoils_values)
    ]
    if failures or not findings:
        return {"tracer_failure": failures[0]} if failures else {}

    def portable(place: Place | None) -> dict[str, Any] | None:
        return {**dataclasses.asdict(place), "file": describer.portable(place.file)} if place else None

    finding = findings[0]
    places = {"write": portable(finding.write), "saved": portable(finding.saved)}
    between = finding.between and list(map(portable, finding.between))
    return {"lines": {**places, "between": between, "module": finding.module}}


def _ending(failure: dict[str, Any] | None) -> str:
    return f"{failure['types'][0]}: {failure['message']}".partition("\n")[0] if failure else "no error"

"""The runs that the proof of one side needs. The host compares their records."""

from __future__ import annotations

from typing import Any

from gradcase.guest.failures import Describer
from gradcase.guest.record.autograd_off import RecorderWithoutAutograd
from gradcase.guest.record.differences import wrong_slopes
from gradcase.guest.record.proof import Build, record_steps, with_gradients_cleared
from gradcase.numbers.comparison import Comparison, Rules
from gradcase.wire.record import Record


def gather_evidence(
    task: dict[str, Any], build: Build, reference: Build | None, failed: bool, describer: Describer
) -> dict[str, Any]:
    """`failed` tells that the side raised, so only a repro has anything to give."""
    evidence: dict[str, Any] = {}

    def keep(role: str, program: Build, **options: Any) -> Record:
        record, error = record_steps(program, **options)
        evidence[role] = {"record": record, "failure": error and describer.failure(error, "proof")}
        if "recorder" in options:
            evidence[role]["cuts"] = options["recorder"].cuts
        else:
            evidence[role]["cleared"] = with_gradients_cleared(
                program, record, as_reference=options.get("as_reference", False)
            )
        return record

    is_repro = task["side"] == "repro"
    if failed and not is_repro:
        return evidence
    if reference:
        keep("own", build, **({"steps": 0} if failed else {}))  # which still tells what the repro freezes
        if not failed:
            keep("right", reference)
        return evidence
    own = None if failed else keep("own", build)
    needs_differences = task["repro_cuts"] is not None
    if is_repro:
        right = keep("right", build, as_reference=True)
        needs_differences = not right.marks or _is_wrong_too(right, own, build, task["silent"] == "gradients")
    if needs_differences:
        evidence.pop("right", None)
        recorder = RecorderWithoutAutograd(makes_up_gradients=True)
        keep("without_autograd", build, recorder=recorder)
        if own and own.marks:
            evidence["wrong_slopes"] = wrong_slopes(
                build,
                own,
                is_detached=0 < recorder.cuts <= (recorder.cuts if is_repro else task["repro_cuts"]),
            )
    return evidence


def _is_wrong_too(right: Record, own: Record | None, build: Build, is_silent: bool) -> bool:
    """The reference run mends what a write spoils. It cannot restore a gradient that `.data` has cut."""
    if not own or not own.marks:
        return False
    is_spoilt = Comparison(own, right, Rules()).first_difference(min(own.marks, right.marks)) is not None
    if (is_silent or is_spoilt) and any(tensor.listed is not None for tensor in right.tensors):
        return any(
            not wrong.is_noisy for wrong in wrong_slopes(build, right, is_detached=True, only_listed=True)
        )
    return is_silent and not is_spoilt

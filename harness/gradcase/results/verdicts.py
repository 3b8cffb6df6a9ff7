"""From what the worker saw to a cell. Expectations are compared with it, and never fill it."""

from __future__ import annotations

import math
import re
from typing import Dict, Mapping, NamedTuple, Optional, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from gradcase.cases.schema import SIDES, Case, Device, Level, LevelName, Side, Verdict
from gradcase.environments.plan import CellPlan
from gradcase.launch.observations import Failure, Lines, Observation

SAME_LOSS = 1e-9
MEANINGS: dict[Verdict, str] = {
    "bug": "the documented failure: its error, or its wrong values where the bug is silent",
    "ok": "ran, and its values are proven right",
    "wrong": "ran, and its values are wrong in a way that the case does not document",
    "error": "any other exception; never counted as the bug",
    "crash": "the process died",
    "timeout": "the process was stopped at its time limit",
    "n/a": "cannot run here: an API is missing, or a library has no build",
    "setup-failed": "no environment could be made",
    "not-run": "nobody has run this cell",
}


class Detail(Struct, frozen=True, omit_defaults=True):
    """How one side came to its verdict."""

    why: Optional[str] = None
    phase: Optional[str] = None
    message: Optional[str] = None
    traceback: Optional[str] = None
    proof: Optional[str] = None
    versions: Dict[str, str] = field(default_factory=dict)
    tracer_failure: Optional[str] = None
    """Why `explain` could not name the lines. The verdict comes from a run without it."""


class Expected(Struct, frozen=True):
    repro: Verdict
    fix: Verdict


class Cell(Struct, frozen=True):
    case: str
    torch: str
    device: Device
    level: LevelName
    repro: Verdict
    fix: Verdict
    expected: Expected
    reason: Optional[str]
    details: Dict[Side, Detail]
    lines: Optional[Lines]
    case_digest: str
    lock_digest: Optional[str]

    @property
    def verdicts(self) -> dict[Side, Verdict]:
        return {"repro": self.repro, "fix": self.fix}

    @property
    def as_declared(self) -> bool:
        return (self.repro, self.fix) == (self.expected.repro, self.expected.fix)

    @property
    def was_run(self) -> bool:
        return not {self.repro, self.fix} & {"setup-failed", "not-run"}


class Outcome(NamedTuple):
    """A cell, as one run came to it."""

    plan: CellPlan
    cell: Cell
    output: str = ""
    """The end of what the case printed."""
    reused: bool = False
    other_seeds: Sequence[tuple[int, Cell]] = ()
    """Repeats that came to another verdict."""


def judge_cell(
    case: Case,
    level: LevelName,
    torch: str,
    device: Device,
    seen: Mapping[Side, Observation],
    lock_digest: str | None = None,
) -> Cell:
    rule = case.levels[level].expected(torch, device)
    judged = {side: _judge(case.levels[level], side, seen) for side in SIDES}
    expected = Expected(*("n/a" if seen[side].excused else getattr(rule, side) for side in SIDES))
    verdicts = tuple(verdict for verdict, _ in judged.values())
    reasons = [detail.why for verdict, detail in judged.values() if verdict not in ("bug", "ok")]
    declared_reason = rule.reason if verdicts == (rule.repro, rule.fix) else None
    return Cell(
        case=case.name,
        torch=torch,
        device=device,
        level=level,
        repro=verdicts[0],
        fix=verdicts[1],
        expected=expected,
        reason=declared_reason or next(iter(reasons), None),
        details={
            side: replace(detail, tracer_failure=seen[side].tracer_failure)
            for side, (_, detail) in judged.items()
        },
        lines=seen["repro"].lines if verdicts[0] == "bug" else None,
        case_digest=case.digest,
        lock_digest=lock_digest,
    )


def _judge(level: Level, side: Side, seen: Mapping[Side, Observation]) -> tuple[Verdict, Detail]:
    own = seen[side]
    if own.ended != "finished":
        return own.ended, Detail(why=own.reason)
    if own.failure:
        mismatch = _mismatch(level, own.failure)
        return "error" if mismatch else "bug", _failure_detail(mismatch, own.failure, own)
    if own.proof_failure:
        return "error", _failure_detail(f"the proof raised {own.proof_failure}", own.proof_failure, own)
    problems = {**own.problems, "check": own.failed_check}
    if side == "fix" and own.loss is not None:
        faulty = seen["repro"]
        if faulty.loss is None and not any(problems.values()):
            cause = faulty.proof_failure or faulty.reason or faulty.failure
            why = f"the fix ran, but is unproven: the repro gave no loss to compare with ({cause})"
            return "error", Detail(why=why, versions=own.versions)
        if faulty.loss and not math.isclose(float(own.loss), float(faulty.loss), rel_tol=SAME_LOSS):
            problems.setdefault("values", "the loss differs from the repro's, run without autograd")
    # Wrong values spoil the gradients too, so only the first thing that is wrong is compared.
    wrong = next((kind for kind in ("values", "gradients", "check") if problems.get(kind)), None)
    if wrong:
        return "bug" if wrong == level.silent else "wrong", Detail(why=problems[wrong], versions=own.versions)
    return "ok", Detail(proof=own.proof, versions=own.versions)


def _mismatch(level: Level, failure: Failure) -> str | None:
    alike = [s for s in level.signatures if s.type in failure.types and re.search(s.match, failure.message)]
    if any(signature.phase == failure.phase for signature in alike):
        return None
    if alike:
        return f"the documented message came in {failure.phase}, and the case declares {alike[0].phase}"
    return str(failure)


def _failure_detail(why: str | None, failure: Failure, own: Observation) -> Detail:
    message = f"{failure.types[0]}: {failure.message}"
    return Detail(why, failure.phase, message, failure.traceback, versions=own.versions)

"""From what the worker saw to a cell. Expectations are compared with it, and never fill it."""

from __future__ import annotations

import re
from typing import Dict, Mapping, NamedTuple, Optional, Sequence, Tuple

from msgspec import Struct, field
from msgspec.structs import replace

from gradcase.cases.schema import SIDES, Candidate, Case, Device, Level, LevelName, Side, Verdict
from gradcase.environments.plan import CellPlan
from gradcase.launch.observations import Failure, Lines, Observation
from gradcase.results.proof import Unproven, prove
from gradcase.wire.record import GRADIENT, LOSS, RESULT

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


class FirstDifference(Struct, frozen=True):
    step: int
    what: str
    name: Optional[str]


class Memory(Struct, frozen=True):
    """Peak bytes of tensor memory, over as much of a step as the repro can run."""

    over: str
    repro: int
    fix: int


class Detail(Struct, frozen=True, omit_defaults=True):
    """How one side came to its verdict."""

    why: Optional[str] = None
    phase: Optional[str] = None
    message: Optional[str] = None
    traceback: Optional[str] = None
    proof: Optional[str] = None
    versions: Dict[str, str] = field(default_factory=dict)
    steps: Optional[int] = None
    limits: Tuple[str, ...] = ()
    """Where the proof covers less than its name says."""
    difference: Optional[FirstDifference] = None
    memory: Optional[Memory] = None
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
    judged = {side: judge_side(case, level, side, seen) for side in SIDES}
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


def judge_side(
    case: Case, name: LevelName, side: Side, seen: Mapping[Side, Observation]
) -> tuple[Verdict, Detail]:
    level, own = case.levels[name], seen[side]
    if own.ended != "finished":
        return own.ended, Detail(why=own.reason)
    if own.failure:
        mismatch = _mismatch(level, own.failure)
        return "error" if mismatch else "bug", _failure_detail(mismatch, own.failure, own)
    if own.proof_failure:
        return "error", _failure_detail(f"the proof raised {own.proof_failure}", own.proof_failure, own)
    try:
        proof = prove(case, name, side, {each: seen[each].evidence for each in SIDES})
    except Unproven as unproven:
        if unproven.failure:
            return "error", _failure_detail(str(unproven), unproven.failure, own)
        return "wrong" if own.failed_check else "error", Detail(
            why=own.failed_check or str(unproven), versions=own.versions
        )
    detail = Detail(proof=proof.name, steps=proof.steps, limits=tuple(proof.limits), versions=own.versions)
    found = proof.difference
    # Wrong values spoil the gradients, and both spoil all that follows: only the first counts as the bug.
    is_at_once = found and found.step == 1 and found.what in (RESULT, LOSS, GRADIENT)
    if own.failed_check and not is_at_once:
        return "bug" if level.silent == "check" else "wrong", replace(detail, why=own.failed_check)
    if not found:
        return "ok", replace(detail, memory=_memory(seen) if side == "fix" else None)
    is_declared = level.silent == ("gradients" if found.what == GRADIENT else "values")
    detail = replace(detail, why=str(found), difference=FirstDifference(found.step, found.what, found.name))
    return "bug" if is_declared else "wrong", detail


def _memory(seen: Mapping[Side, Observation]) -> Memory | None:
    repro, fix = (seen[side].peaks for side in SIDES)
    parts = (
        part for part in ("step", "forward", "forward without autograd") if part in repro and part in fix
    )
    return next((Memory(part, repro[part], fix[part]) for part in parts), None)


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


def untested(outcomes: Sequence[Outcome]) -> list[Case]:
    """Fixes of exported programs that met their bug on no release, so that passing says nothing."""
    tested = {o.plan.case.path for o in outcomes if o.cell.repro == "bug" and o.cell.fix != "n/a"}
    cases = {o.plan.case.path: o.plan.case for o in outcomes if isinstance(o.plan.case, Candidate)}
    return [case for path, case in cases.items() if path not in tested]

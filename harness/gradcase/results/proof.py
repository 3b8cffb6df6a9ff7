"""Whether a side's numbers are right, from the records that its runs and the repro's made."""

from __future__ import annotations

import collections
from typing import Mapping, NamedTuple

from gradcase.cases.schema import Case, LevelName, Side
from gradcase.launch.observations import Evidence, Failure, Recording
from gradcase.numbers.comparison import Comparison, Rules
from gradcase.numbers.pairing import start_of
from gradcase.wire.record import GRADIENT, LOSS, RESULT, VALUE, Difference, Record, Tracked

PROOFS = {
    "reference-run": "Its numbers were compared with the repro's, run with a copy of every saved tensor.",
    "reference": "Its numbers were compared with those of the case's own reference.",
    "finite-differences": "Its values were compared with those of the repro, run with autograd off, "
    "and its gradients with finite differences.",
}
# An independent formulation rounds differently at every operation.
_OWN_REFERENCE = Rules(tolerance=1e-7, coarse_tolerance=1e-4, is_independent=True)
_NOISY_TOLERANCE = 1e-3


class Proof(NamedTuple):
    name: str
    steps: int
    difference: Difference | None
    limits: list[str]
    """Where it covers less than its name says."""


class Unproven(Exception):
    def __init__(self, why: str, failure: Failure | None = None) -> None:
        super().__init__(why)
        self.failure = failure


def prove(case: Case, level: LevelName, side: Side, seen: Mapping[Side, Evidence]) -> Proof:
    """Raises Unproven where there is nothing to compare."""
    mine, faulty = seen[side], seen["repro"]
    own = _finished(mine.own, "the proof")
    if case.function(level, "reference"):
        right = _finished(mine.right, "the reference")
        proof = _by_own_reference(own, right, faulty.own)
        return proof._replace(limits=[*proof.limits, *_gradients_left_out(own.record, right.record)])
    if any(
        entry.sketch and entry.what == RESULT and _has_nan(entry.sketch.extremes)
        for entry in own.record.entries
    ):
        return Proof(
            "reference-run" if faulty.right else "finite-differences",
            1,
            Difference(1, RESULT, LOSS, "is not finite"),
            [],
        )
    if not faulty.right:
        return _by_finite_differences(own, mine, faulty, side)
    if case.levels[level].silent == "check":
        rules = Rules(ignores=lambda tensor, what: what != GRADIENT)
        proof = _compare("reference-run", own, faulty.right, rules, steps=1)
        return proof._replace(
            limits=["only the loss and the gradients of one step, since the repro's state is wrong"]
        )
    proof = _compare("reference-run", own, faulty.right, Rules())
    difference = proof.difference
    if not difference or difference.step == 1:
        return proof
    spared = [
        t.name for t in Comparison(own.record, faulty.right.record, Rules()).spared() if t.kind == "tensor"
    ]
    if (
        spared and case.levels[level].fix_is_a_release
    ):  # which cannot keep the caller's state in any other way
        proof = _compare("reference-run", own, faulty.right, Rules(), steps=1)
        return proof._replace(
            limits=[f"one step, since only the faulty release writes to its caller's `{spared[0]}`"]
        )
    hint = f", after only the repro has changed `{spared[0]}`" if spared else ""
    return proof._replace(difference=difference._replace(how=difference.how + hint))


def _finished(recording: Recording | None, who: str) -> Recording:
    if recording is None or not recording.record.marks:
        failure = recording and recording.failure
        raise Unproven(f"{who} raised {failure}" if failure else f"{who} did not run", failure or None)
    return recording


def _has_nan(extremes: list[float]) -> bool:
    """For a loss, whose one number is coded as 1000 if it is infinite, and 2000 if it is NaN."""
    return len(extremes) == 1 and abs(extremes[0]) >= 1000


def _compare(name: str, found: Recording, right: Recording, rules: Rules, steps: int | None = None) -> Proof:
    limits = []
    if steps is None and right.failure:
        limits.append(f"one step, since the reference cannot take a second: {right.failure}")
    steps = steps or right.record.marks
    taken = min(steps, found.record.marks)
    difference = Comparison(found.record, right.record, rules).first_difference(taken)
    if difference and difference.step > 1 and right.cleared and _carries_no_more(found.record, right.record):
        cleared = Comparison(found.cleared or found.record, right.cleared, rules)
        difference = cleared.first_difference(min(taken, right.cleared.marks))
        limits.append("gradients that the step never resets were reset between the steps")
    if not difference and taken < steps:
        raise Unproven(f"step {taken + 1} raised {found.failure}", found.failure)
    if right.record.is_coarse:
        limits.append(f"to {rules.coarse_tolerance:g}, since the program computes below float64")
    return Proof(name, steps, difference, limits)


def _carries_no_more(found: Record, right: Record) -> bool:
    """Or resetting its gradients for it would hide a `zero_grad` that it has dropped."""
    carried = {start_of(tensor) for tensor in right.tensors if tensor.is_carried}
    return all(start_of(tensor) in carried for tensor in found.tensors if tensor.is_carried)


def _by_own_reference(own: Recording, right: Recording, faulty: Recording | None) -> Proof:
    if not any(entry.what == RESULT for entry in right.record.entries):
        raise Unproven("the reference's step returns nothing to compare")
    frozen = {
        start_of(t)
        for t in (faulty.record.tensors if faulty else ())
        if t.kind == "parameter" and not t.is_trainable
    }

    def is_frozen_anyway(tensor: Tracked, what: str) -> bool:
        return what == GRADIENT and tensor.listed is None and start_of(tensor) in frozen

    rules = _OWN_REFERENCE._replace(ignores=is_frozen_anyway)
    counts = collections.Counter(entry.period for entry in own.record.entries if entry.what == RESULT)
    if counts[1] > counts[0]:
        proof = _compare("reference", own, right, rules, steps=1)
        return proof._replace(limits=["one step, since the second returns the results of both"])
    if not _describes_one_step(own.record, right.record):
        return _compare("reference", own, right, rules)
    rules = rules._replace(ignores=lambda tensor, what: what == VALUE or is_frozen_anyway(tensor, what))
    proof = _compare("reference", own, right, rules, steps=1)
    return proof._replace(
        limits=["the results and gradients of one step, since the reference keeps no state"]
    )


def _gradients_left_out(found: Record, right: Record) -> list[str]:
    ours, theirs = ({e.tensor for e in r.entries if e.what == GRADIENT and e.sketch} for r in (found, right))
    compared = set(map(Comparison(found, right, _OWN_REFERENCE).pairs.get, theirs))
    names = [found.tensors[index].name for index in sorted(ours) if index not in compared]
    others = f" and {len(names) - 1} more" * (len(names) > 1)
    return [
        f"not the gradient of `{name}`{others}, which the reference does not compute" for name in names[:1]
    ]


def _describes_one_step(found: Record, right: Record) -> bool:
    """The reference changes nothing, and the program moves on: it trains, or returns its state."""
    comparison = Comparison(found, right, _OWN_REFERENCE)
    if any(comparison.changes(index, in_right=True) for index in range(len(right.tensors))):
        return False
    results = [entry.sketch for entry in found.entries if entry.what == RESULT]
    returned = {entry.tensor for entry in found.entries if entry.what == VALUE and entry.sketch in results}
    moved = [index for index in range(len(found.tensors)) if comparison.changes(index, in_right=False)]
    # A tensor that the reference has too may move only to a value that is returned, and so compared.
    shared = set(comparison.pairs.values())
    return (
        bool(moved)
        and all(
            index in returned or index not in shared or found.tensors[index].kind == "buffer"
            for index in moved
        )
        and any(index in returned or found.tensors[index].kind != "tensor" for index in moved)
    )


def _by_finite_differences(own: Recording, mine: Evidence, faulty: Evidence, side: Side) -> Proof:
    try:
        right = _finished(faulty.without_autograd, "with autograd off, it")
    except Unproven as unproven:
        raise Unproven(f"the {side} ran, but the repro gave no numbers to compare with: {unproven}") from None
    found = _finished(mine.without_autograd, "the proof")
    applied = {
        right.record.tensors[e.tensor].name
        for e in right.record.entries
        if e.what == GRADIENT and not e.at_mark
    }
    # The write that torch refuses, which the fix has made to a copy.
    spared = [
        t
        for t in Comparison(found.record, right.record, Rules()).spared()
        if t.is_trainable and t.name not in applied
    ]
    rules = Rules(ignores=lambda tensor, what: what == VALUE and tensor in spared)
    proof = _compare("finite-differences", found, right, rules, steps=1 if spared else None)
    proof.limits.extend(
        f"one step, since only the repro writes to the leaf `{tensor.name}`" for tensor in spared[:1]
    )
    if proof.difference:
        return proof
    proof.limits.append("true gradients in the first step only")
    has_listed = any(tensor.listed is not None for tensor in own.record.tensors)
    for wrong in mine.wrong_slopes or ():
        tensor = own.record.tensors[wrong.tensor]
        if wrong.is_noisy and wrong.error < _NOISY_TOLERANCE:
            continue
        if has_listed and tensor.listed is None and (wrong.is_noisy or 0 < right.cuts == found.cuts):
            cause = (
                "finite differences are too noisy"
                if wrong.is_noisy
                else "the repro stops gradients on purpose"
            )
            proof.limits.append(f"not the gradient of `{tensor.name}`, since {cause}")
        else:
            return proof._replace(difference=Difference(1, GRADIENT, tensor.name, wrong.how))
    return proof

"""Whether two releases' numbers differ by more than rounding. docs/compare.md gives the rules."""

from __future__ import annotations

import collections
import math
from typing import Callable, Collection, Literal, NamedTuple, Sequence

from gradcase.numbers.gaps import Gap, Key, are_close, line_up
from gradcase.wire.record import GRADIENT, STATE, VALUE, Difference
from gradcase.wire.try_numbers import Numbers
from gradcase.wire.try_settings import START

TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-2
NUDGE = 1 / 20  # of the tolerance, and so some 50 times float32's rounding
_ROOM = 4  # times what the nudges did
_CHAOS, _JUMP = 0.25, 0.1


class Verdict(NamedTuple):
    numbers: Literal["same", "differ", "unknown"]
    difference: Difference | None = None
    reason: str | None = None
    """Why it differs or is unknown, or how far `same` reaches."""
    start: Difference | None = None
    """In the initial weights. `difference` is then the first from equal weights, if there is one."""


def gaps_between(new: Numbers, old: Numbers) -> list[Gap]:
    assert new.record and old.record
    return list(line_up(new.record, old.record))


def beyond(gaps: Sequence[Gap], tolerance: float) -> list[Gap]:
    """Adam turns a gradient that is only rounding into a whole step, so such a weight is left out."""
    adrift: set[str] = set()
    found = []
    for gap in gaps:
        name = gap.key.name.rpartition(".")[0] if gap.key.what == STATE else gap.key.name
        if gap.share > tolerance:
            if gap.key.what not in (VALUE, STATE) or name not in adrift or gap.distance == math.inf:
                found.append(gap)
        elif gap.key.what == GRADIENT and gap.old and gap.distance > _JUMP * gap.old.norm:
            adrift.add(name)
    return found


def judge(
    gaps: Sequence[Gap],
    tolerance: float,
    unsteady: Collection[Key],
    nudged_from: Callable[[int], Sequence[Sequence[Gap]]],
) -> Verdict:
    """`nudged_from` gives what nudging the old run's weights from a step on does to its numbers."""
    suspects = {gap.key for gap in beyond(gaps, tolerance) if gap.key.what != START} - set(unsteady)
    first = next((gap for gap in gaps if gap.key in suspects), None)
    if first is None:
        return Verdict("same")
    if first.distance == math.inf:
        return Verdict("differ", first.difference)
    # No sooner than the releases begin to drift, or the nudges would hide a late change.
    drifting = (gap for gap in gaps if gap is first or (gap.is_of_training and gap.share > tolerance * NUDGE))
    moved: dict[Key, float] = collections.defaultdict(float)
    nudged = nudged_from(max(1, next(drifting).key.step - 1))
    for gap in (gap for run in nudged for gap in run):
        moved[gap.key] = max(moved[gap.key], gap.distance)
    horizon = _horizon(gaps, moved)
    room: dict[tuple[str, str], float] = collections.defaultdict(float)
    grown: Gap | None = None
    for gap in gaps:
        if moved[gap.key] < math.inf:
            room[gap.key.series] = max(room[gap.key.series], _ROOM * moved[gap.key])
        if gap.key not in suspects:
            continue
        if grown and (gap.is_plain or gap.key.step > horizon) and not gap.is_in_nans:
            continue
        if gap.distance > tolerance * gap.size + room[gap.key.series]:
            return Verdict("differ", gap.difference)
        if not grown and gap.share > _JUMP and (gap.is_of_training or gap.is_plain):
            return Verdict("unknown", reason=f"{gap.difference}, but nudging the weights changes it as much")
        grown = grown or (gap if gap.is_of_training else None)
    if not grown:
        return Verdict("same")
    reason = f"rounding passes the tolerance in step {grown.key.step}, by no more than nudged weights do"
    is_cut = horizon < gaps[-1].key.step
    return Verdict("same", reason=reason + f"; after step {horizon} it grows too large to compare" * is_cut)


def cause(difference: Difference, new: Numbers, old: Numbers, tolerance: float) -> str | None:
    """The first layer that gives another output for the same input, or else the random generator."""
    ours: dict[str, list[int]] = collections.defaultdict(list)
    for at, layer in enumerate(new.layers):
        ours[layer.name].append(at)
    for layer in old.layers if difference.step <= 1 else ():
        twin = new.layers[ours[layer.name].pop(0)] if ours[layer.name] else layer
        if not are_close(twin.input, layer.input, tolerance):
            break
        if not are_close(twin.output, layer.output, tolerance):
            draws = ", and it draws random numbers, which differ" * (layer.draws or twin.draws)
            return f"`{layer.name}` ({layer.kind}) is the first layer to give another output{draws}"
    if new.draws[: difference.step + 1] != old.draws[: difference.step + 1]:
        return (
            "the releases' random draws differ by then: torch's generator has given another count of numbers"
        )
    return None


def _horizon(gaps: Sequence[Gap], moved: dict[Key, float]) -> float:
    """The first step in which the nudges change the gradients beyond recognition."""
    steps: dict[int, list[Gap]] = collections.defaultdict(list)
    for gap in gaps:
        if gap.key.what == GRADIENT:
            steps[gap.key.step].append(gap)
    for step, each in steps.items():
        if math.hypot(*(moved[gap.key] for gap in each)) > _CHAOS * math.hypot(*(gap.size for gap in each)):
            return step
    # Later steps have only their losses, of which a single one says too little.
    return max(steps, default=math.inf)

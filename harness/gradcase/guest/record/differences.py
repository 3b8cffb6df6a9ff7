"""Checking the first step's gradients against finite differences of the program's own losses."""

from __future__ import annotations

import math
from typing import Iterator, Sequence

from gradcase.guest.record.autograd_off import RecorderWithoutAutograd
from gradcase.guest.record.proof import Build, record_steps
from gradcase.guest.record.recorder import Recorder
from gradcase.guest.record.sketch import direction, slope
from gradcase.numbers.distance import as_percent
from gradcase.wire.record import GRADIENT, LOSS, RESULT, Record, Slope

# No one size suits every model: a large one crosses ReLU's kinks, a small one drowns in rounding.
_SHIFTS = (1e-6, 1e-7, 1e-8, 1e-5)
_TOLERANCE = 1e-5
_ROUNDING = 1e-9  # of a slope, against the loss
_MOST_GROUPS = 16


def wrong_slopes(
    build: Build, record: Record, *, is_detached: bool, only_listed: bool = False
) -> list[Slope]:
    """Each leaf costs two builds, so many leaves are moved in groups, and alone only where a group fails."""
    leaves = [
        index
        for index, tensor in enumerate(record.tensors)
        if tensor.is_trainable and not tensor.is_late and (tensor.listed is not None or not only_listed)
    ]
    first = [
        entry for entry in record.entries if entry.period == 0 and entry.what == GRADIENT and not entry.key
    ]
    gradients = {entry.tensor: entry.sketch for entry in reversed(first)}

    def check(group: Sequence[int]) -> Iterator[Slope]:
        computed = sum(slope(gradients.get(index)) for index in group)
        estimates = []
        for shift in _SHIFTS:
            above, below = (_losses(build, group, sign * shift) for sign in (1, -1))
            slopes = [(high - low) / (2 * shift) for high, low in zip(above, below)]
            noise = _ROUNDING * max(map(abs, above), default=0)
            # It is the gradient of all the losses together. Where some are detached, it may be the result's.
            allowed = slopes if is_detached else slopes[:1]
            if any(math.isclose(each, computed, rel_tol=_TOLERANCE, abs_tol=noise) for each in allowed):
                return
            estimates.append(slopes[0] if slopes else math.nan)
        if len(group) > 1:
            yield from next(filter(None, (list(check([index])) for index in group)), [])
            return
        (index,) = group
        nearest = min(estimates, key=lambda estimate: abs(estimate - computed))
        error = abs(nearest - computed) / max(abs(nearest), abs(computed), 1e-300)
        is_noisy = not max(estimates) - min(estimates) < abs(nearest - computed) / 2
        how = f"is off by {as_percent(error)}" if gradients.get(index) else "is missing"
        yield Slope(
            index, f"{how}, against a finite difference", error if math.isfinite(error) else 1, is_noisy
        )

    groups = [leaves[start::_MOST_GROUPS] for start in range(min(len(leaves), _MOST_GROUPS))]
    return [wrong for group in groups for wrong in check(group)]


def _losses(build: Build, group: Sequence[int], shift: float) -> list[float]:
    def move(recorder: Recorder) -> None:
        for slot in recorder.slots:
            if slot.index in group:
                slot.tensor.data.add_(shift * direction(slot.tensor))

    recorder = RecorderWithoutAutograd(makes_up_gradients=False)
    record, error = record_steps(build, recorder=recorder, steps=1, before_steps=move)
    if error:
        raise error
    scalars = [
        (entry.what, entry.sketch.bins[0])
        for entry in record.entries
        if entry.sketch and len(entry.sketch.bins) == 1
    ]
    results, losses = ([value for kind, value in scalars if kind == what] for what in (RESULT, LOSS))
    return [*([sum(losses)] if losses else []), *results[:1]]

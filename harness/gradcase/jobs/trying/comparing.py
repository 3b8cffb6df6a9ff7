"""`--compare`: each release's numbers against the oldest's, with the further runs that a difference needs."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Callable, Sequence

from gradcase.numbers import drift
from gradcase.numbers.drift import Verdict
from gradcase.numbers.gaps import Gap, first_nan
from gradcase.wire.record import LOSS, Difference
from gradcase.wire.try_numbers import Numbers
from gradcase.wire.try_settings import START, Handling

Rerun = Callable[[str, Handling, Path, bool], Sequence[Numbers]]


class Comparer:
    def __init__(
        self, oldest: str, numbers: Sequence[Numbers], tolerance: float | None, rerun: Rerun, scratch: Path
    ) -> None:
        """`rerun` takes a release, a handling, the folder of weights, and whether to spoil unused memory."""
        self.oldest, self._old = oldest, numbers
        usual = drift.HALF_TOLERANCE if any(each.has_half for each in numbers) else drift.TOLERANCE
        self.tolerance = tolerance or usual
        self._rerun = functools.cache(
            lambda torch, handling, spoils=False: rerun(torch, handling, scratch / "weights", spoils)
        )

    def compare(self, torch: str, numbers: Sequence[Numbers]) -> Verdict:
        if torch == self.oldest:
            return Verdict("same", reason=_remark(numbers))
        if not all(each and each[0].record and each[0].record.entries for each in (numbers, self._old)):
            return Verdict(
                "unknown", reason="no numbers were seen: no backward pass, and no tensor kept or printed"
            )
        if len(numbers) != len(self._old):
            return Verdict(
                "unknown", reason=f"{len(numbers)} processes ran backward passes, and {len(self._old)} did"
            )
        verdicts = (self._of_process(torch, at, new) for at, new in enumerate(numbers))
        verdict = min(verdicts, key=lambda each: ("differ", "unknown", "same").index(each.numbers))
        if verdict.numbers == "same":
            return verdict._replace(reason=verdict.reason or _remark(numbers))
        return verdict

    def _of_process(self, torch: str, at: int, new: Numbers) -> Verdict:
        def again(torch: str, handling: Handling, spoils: bool = False) -> Numbers:
            processes = self._rerun(torch, handling, spoils)
            if len(processes) != len(self._old):
                raise _Unrepeatable(f"it did not finish when it ran again on {torch}")
            return processes[at]

        old = self._old[at]
        wide = drift.beyond(drift.gaps_between(new, old), self.tolerance)
        if not wide and new.passes == old.passes:
            return Verdict("same")
        try:
            unsteady = [
                (release, gap)
                for release, first in ((self.oldest, old), (torch, new))
                for gap in self._unsteady(release, again(release, Handling(), True), first)
            ]
            start = next((gap for gap in wide if gap.key.what == START), None)
            if start and all(gap.key != start.key for _, gap in unsteady):
                again(self.oldest, Handling(saves=True))
                return self._from_equal_weights(
                    start, again(torch, Handling(loads=True)), old, unsteady, again
                )
            return self._judge(new, old, unsteady, again)
        except _Unrepeatable as why:
            return Verdict("unknown", reason=f"the script does not repeat: {why}")

    def _unsteady(self, torch: str, second: Numbers, first: Numbers) -> list[Gap]:
        if second.passes != first.passes:
            raise _Unrepeatable(f"it ran {first.passes} backward passes on {torch}, and then {second.passes}")
        return drift.beyond(drift.gaps_between(second, first), self.tolerance)

    def _from_equal_weights(
        self,
        start: Gap,
        new: Numbers,
        old: Numbers,
        unsteady: list[tuple[str, Gap]],
        again: Callable[..., Numbers],
    ) -> Verdict:
        opening = "the releases differ from the start, in their initial weights"
        if any(gap.key.what == START for gap in drift.beyond(drift.gaps_between(new, old), self.tolerance)):
            rest = Verdict("unknown", reason="they could not be made equal")
        else:
            rest = self._judge(new, old, unsteady, again)
        if rest.difference and new.draws[0] != old.draws[0]:
            rest = Verdict("unknown", reason="their random draws differ from the start too")
        words = {
            "same": "from equal weights, the numbers are the same",
            "differ": f"this difference is from equal weights (before that, {start.difference})",
            "unknown": "the rest is not known",
        }
        reason = "; ".join(filter(None, (opening, words[rest.numbers], rest.reason)))
        return Verdict("differ", rest.difference or start.difference, reason, start.difference)

    def _judge(
        self, new: Numbers, old: Numbers, unsteady: list[tuple[str, Gap]], again: Callable[..., Numbers]
    ) -> Verdict:
        def nudged_from(step: int) -> list[list[Gap]]:
            """Both ways, so that one of them tips whatever rounding could tip, such as a ReLU at 0."""
            if not (old.record and any(tensor.kind != "tensor" for tensor in old.record.tensors)):
                return []
            shares = (sign * drift.NUDGE * self.tolerance for sign in (1, -1))
            runs = (again(self.oldest, Handling(nudge=share, nudged_from=step)) for share in shares)
            return [drift.gaps_between(run, old) for run in runs]

        # Training that repeats does not depend on a variable that does not, such as a time.
        spoilers = [(torch, gap) for torch, gap in unsteady if not gap.is_plain or not old.passes]
        spoiled_from = min((gap.key.step for _, gap in spoilers), default=None)
        gaps = [g for g in drift.gaps_between(new, old) if spoiled_from is None or g.key.step < spoiled_from]
        verdict = drift.judge(gaps, self.tolerance, {gap.key for _, gap in unsteady}, nudged_from)
        if verdict.difference:
            return verdict._replace(reason=drift.cause(verdict.difference, new, old, self.tolerance))
        if spoilers:
            torch, gap = spoilers[0]
            raise _Unrepeatable(f"in a second run on {torch}, {gap.difference}")
        if verdict.numbers == "same" and new.passes != old.passes:
            how = f"comes {new.passes} times in all, and came {old.passes} times"
            ends = Difference(min(new.passes, old.passes) + 1, LOSS, None, how)
            if verdict.reason:  # an early stop may hang on a number that has drifted
                return Verdict("unknown", reason=f"{ends}, but {verdict.reason}")
            return Verdict("differ", ends)
        if verdict.numbers == "same" and unsteady and not verdict.reason:
            return verdict._replace(
                reason=f"{unsteady[0][1].difference.subject} does not repeat, and is left out"
            )
        return verdict


class _Unrepeatable(Exception):
    pass


def _remark(processes: Sequence[Numbers]) -> str | None:
    for each in processes:
        if each.record and (step := first_nan(each.record)):
            return f"the loss is NaN or infinite in step {step}"
        if each.detailed_steps < each.passes:
            return f"after step {each.detailed_steps}, only the losses and the final values are compared"
    return None

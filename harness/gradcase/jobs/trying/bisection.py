"""Finding where a script's outcome changes, in few environments. It assumes one change."""

from __future__ import annotations

import itertools
from typing import Callable, Collection, Mapping, Sequence

from gradcase.jobs.trying.answer import Boundary, Run


def bisect(
    candidates: Sequence[str], installed: Collection[str], run: Callable[[str], Run]
) -> Boundary | None:
    runs: dict[str, Run] = {}
    while torch := _next_release(candidates, installed, runs):
        runs[torch] = run(torch)
    return find_boundary(candidates, runs)


def find_boundary(candidates: Sequence[str], runs: Mapping[str, Run]) -> Boundary | None:
    answers = [runs[torch] for torch in candidates if torch in runs and runs[torch].answered]
    for before, after in itertools.pairwise(answers):
        if before.is_bad != after.is_bad:
            between = candidates[candidates.index(before.torch) + 1 : candidates.index(after.torch)]
            return Boundary(before, after, list(between))
    return None


def _next_release(
    candidates: Sequence[str], installed: Collection[str], runs: Mapping[str, Run]
) -> str | None:
    def middle(span: Sequence[str]) -> str | None:
        untried = [torch for torch in span if torch not in runs]
        cheap = [torch for torch in untried if torch in installed] or untried
        return cheap[len(cheap) // 2] if cheap else None

    if boundary := find_boundary(candidates, runs):
        return middle(boundary.skipped)
    answered = [index for index, torch in enumerate(candidates) if torch in runs and runs[torch].answered]
    at_hand = [torch for torch in candidates if torch in installed]
    if not answered and any(run.missing_package or run.is_blocked for run in runs.values()):
        return None  # no other release would do better
    for end in (*at_hand[-1:], *at_hand[:1], candidates[0], candidates[-1]):
        if end not in runs:
            return end
    if not answered:
        # Look in the widest gap, but give up before that turns into installing everything.
        gaps = [list(gap) for tried, gap in itertools.groupby(candidates, runs.__contains__) if not tried]
        return middle(max(gaps, key=len)) if gaps and len(runs) < 2 + len(candidates).bit_length() else None
    # An end that cannot answer: close in on the outermost release that can.
    for outward in (candidates[: answered[0]][::-1], candidates[answered[-1] + 1 :]):
        if torch := middle(list(itertools.takewhile(lambda torch: torch not in runs, outward))):
            return torch
    return None

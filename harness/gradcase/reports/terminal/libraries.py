"""A case's measured releases and its patch for the library, for `show`."""

from __future__ import annotations

from typing import Any, Iterator

from gradcase.cases.schema import Case
from gradcase.results.library_runs import MEANINGS
from gradcase.results.patches import current_patch
from gradcase.results.ranges import Range
from gradcase.results.recorded_ranges import RecordedRanges


def _ranges(case: Case, recorded: RecordedRanges) -> dict[str, Range]:
    found = {package: recorded.of(case, package) for package in case.packages}
    return {package: each for package, each in found.items() if each}


def libraries_json(case: Case, recorded: RecordedRanges) -> dict[str, Any]:
    patch = current_patch(recorded.results, case)
    return {
        "ranges": {
            package: [
                {"state": s.state, "first": str(s.first), "last": str(s.last)} for s in each.stretches()
            ]
            for package, each in _ranges(case, recorded).items()
        },
        "patch": patch
        and {
            "library": patch.library,
            "version": patch.version,
            "diff": patch.diff,
            "proven": not patch.refusal,
        },
    }


def describe_ranges(case: Case, recorded: RecordedRanges) -> Iterator[str]:
    """torch's own releases are shown with the levels."""
    for package, found in _ranges(case, recorded).items():
        if package != "torch":
            yield f"\nreleases of {package}, of which {len(found.probes)} were measured:"
            yield from (f"  {stretch!s:<21} {MEANINGS[stretch.state]}" for stretch in found.stretches())


def describe_patch(case: Case, recorded: RecordedRanges) -> Iterator[str]:
    if patch := current_patch(recorded.results, case):
        release = f"{patch.library} {patch.version}"
        if patch.refusal:
            yield f"\nThe Upstream advice fails on {release}: {patch.refusal}"
        else:
            yield f"\nThis patch is proven on a copy of {release}, with torch {patch.torch}:\n"
            yield patch.diff.removesuffix("\n")
        return
    is_mended = any(each.fixed_in() for each in _ranges(case, recorded).values())
    if case.meta.kind == "defect" and "Upstream:" in case.docstring and not is_mended:
        yield "\nThe Upstream advice is not proven: no patch and no mended release has passed the proof."

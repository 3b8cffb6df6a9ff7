"""What `audit` says of every version of every library, as tables in which the page looks a version up."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Iterator, NamedTuple, Optional, Sequence

from packaging.version import Version

from gradcase.base.kept import kept
from gradcase.cases.schema import Case
from gradcase.cases.scripts import normalised
from gradcase.reports.page.pool import Pool
from gradcase.results.library_runs import MEANINGS, Probe
from gradcase.results.patches import current_patch
from gradcase.results.ranges import Range
from gradcase.results.recorded_ranges import COME_WITH_A_COLUMN, OFFICIAL_BUILD, TORCHS_OWN, RecordedRanges

_OLDEST = Version("0.dev0")


def library_data(cases: Sequence[Case], ranges: RecordedRanges, pool: Pool) -> dict[str, Any]:
    spellings = {
        normalised(spelling): case.packages[0]
        for case in cases
        if case.meta.code == "real"
        for spelling in (case.meta.library, (case.meta.affects or case.meta.library).partition(".")[0])
    }
    return {
        "cases": {case.name: _case(case, ranges, pool) for case in cases},
        "spellings": {"pytorch": "torch", **spellings},
        "torchsOwn": TORCHS_OWN,
        "officialBuild": OFFICIAL_BUILD.pattern,
        "states": MEANINGS,
    }


class _History(NamedTuple):
    first: Optional[str]
    may_be_older: bool
    mended: list[str]
    cells: list[tuple[str, str, bool, str]]


class _View(NamedTuple):
    """All that the page says of one range."""

    versions: list[str]
    distinct_answers: list[Any]
    answers: list[int]
    """For what precedes all versions, and then for each version and for the gap after it."""
    history: _History


def _case(case: Case, ranges: RecordedRanges, pool: Pool) -> dict[str, Any]:
    found = {package: ranges.of(case, package) for package in case.packages}
    views = {package: each and _view(f"{package} for {case.name}", each) for package, each in found.items()}
    on_torch = ranges.on_torch(case) if set(case.packages) - set(COME_WITH_A_COLUMN) else None
    showing = on_torch and on_torch.only_shows_on()
    return {
        "tables": {package: each and _table(each, pool) for package, each in views.items()},
        "withoutRange": ranges.why_none(case),
        "histories": {
            name: _pooled(each.history, pool) for name, each in views.items() if each and name != "torch"
        },
        "onTorch": {"showing": showing, **_table(_view(f"torch under {case.name}", on_torch), pool)}
        if on_torch and showing
        else None,
        "patch": current_patch(ranges.results, case),
    }


def _table(view: _View, pool: Pool) -> dict[str, Any]:
    numbers = list(map(pool.add, view.distinct_answers))
    return {
        "versions": pool.add(view.versions),
        "answers": pool.add([numbers[each] for each in view.answers]),
    }


def _pooled(history: _History, pool: Pool) -> dict[str, Any]:
    first, may_be_older, mended, cells = history
    return {"first": first, "mayBeOlder": may_be_older, "mended": mended, "cells": list(map(pool.add, cells))}


def _view(name: str, found: Range) -> _View:
    def make() -> _View:
        versions, answers = _answers(tuple(found.probes.items()), tuple(found.releases), found.yanked)
        numbers = {answer: number for number, answer in enumerate(dict.fromkeys(answers))}
        return _View(versions, list(numbers), [numbers[answer] for answer in answers], _history(found))

    versions = [list(map(str, each)) for each in (found.probes, found.releases, sorted(found.yanked))]
    return kept(f"range of {name}", (versions, list(found.probes.values())), _View, make)


@functools.lru_cache(maxsize=None)  # most of torch's own cases have one and the same range
def _answers(
    probes: tuple[tuple[Version, Probe], ...], published: tuple[Version, ...], yanked: frozenset[Version]
) -> tuple[list[str], list[tuple[object, ...]]]:
    found = Range(dict(probes), published, yanked)
    names = {version: str(version) for version in sorted({*published, *found.probes})}
    answers: list[tuple[object, ...]] = []
    for version in (_OLDEST, *(each for known in names for each in (known, _just_after(known)))):
        fixed_in = found.fixed_in(version)
        returns_in = fixed_in and found.returns_in(fixed_in)
        answers.append((*found.at(version), fixed_in and names[fixed_in], returns_in and names[returns_in]))
    return list(names.values()), answers


@functools.lru_cache(maxsize=None)
def _just_after(version: Version) -> Version:
    return Version(f"{version.public}+z")


def _history(found: Range) -> _History:
    first = next((version for version, probe in found.probes.items() if probe.state == "bug"), None)
    older = [version for version in found.releases if first and version < first]
    may_be_older = bool(older) and found.state_at(older[-1]) == "unknown"
    mended = list(map(str, _mendings(found, first)))
    return _History(str(first) if first else None, may_be_older, mended, list(_cells(found)))


def _mendings(found: Range, bug: Version | None) -> Iterator[Version]:
    """The version that mends the bug, then the one that brings it back, and so on."""
    while bug and (mended := found.fixed_in(bug)):
        bug = found.returns_in(mended)
        yield from filter(None, (mended, bug))


def _cells(found: Range) -> Iterator[tuple[str, str, bool, str]]:
    """A label, a state, whether any was run, and the versions. Those of a series that agree share a cell."""
    versions = [each for each in found.releases if not each.is_prerelease or each in found.probes]
    for series, members in itertools.groupby(versions, lambda version: version.release[:2]):
        alike = [(state, list(same)) for state, same in itertools.groupby(members, found.state_at)]
        for state, same in alike:
            label = ".".join(map(str, series)) if len(alike) == 1 < len(same) else str(same[0])
            span = " to ".join(dict.fromkeys(map(str, (same[0], same[-1]))))
            yield label, state, any(version in found.probes for version in same), span

"""What to install around one release of a library, and which torch to put under it."""

from __future__ import annotations

import datetime
from typing import Iterator, Mapping, NamedTuple, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from gradcase.cases import scripts
from gradcase.cases.schema import SIDES, Case, Requirements
from gradcase.jobs.ranges.index import Release

# A library often keeps to a torch for some months after the next one is out.
_TORCH_MAY_BE_OLDER = datetime.timedelta(days=180)
# Releases have imported these without asking for them.
_UNDECLARED = ("ftfy", "packaging", "pytest", "regex", "six")


class Recipe(NamedTuple):
    requirements: Requirements
    before: str | None
    """The date as of which the other packages are chosen."""


def pinned_versions(case: Case) -> list[Version]:
    """Those of its library that the case's repro and fix name."""
    needs = map(case.meta.full.requirements, SIDES)
    pins = [Requirement(pin) for each in needs for pin in each.pypi + each.conda if _is_own(pin, case)]
    return sorted({Version(one.version) for pin in pins for one in pin.specifier if one.operator == "=="})


def recipes(library: str, release: Release, case: Case, together: Sequence[Case]) -> list[Recipe]:
    """The packages of its quarter, those that the case pins, those of its day, and then with none left out.

    `together` are the cases that can share one environment.
    """
    needs = [each.meta.full.requirements("repro") for each in together]
    others = {_loosened(pin) for each in needs for pin in each.pypi if not _is_own(pin, case)}
    spared = tuple(sorted(set.intersection(*(set(each.without) for each in needs))))
    is_mended = release.version > pinned_versions(case)[0]
    own = case.meta.full.requirements("fix" if is_mended else "repro")
    exact = [pin for pin in own.pypi if not _is_own(pin, case)]
    wanted = (f"{library}=={release.version}",) if release.file else ()

    def recipe(pins: Sequence[str], without: tuple[str, ...], before: str | None) -> Recipe:
        source = {*own.source, *[library] * (not release.has_wheel)}
        if release.has_wheel:
            source.discard(library)
        parts = (own.python_part, own.python_part_needs)
        return Recipe(
            Requirements((*wanted, *sorted(pins)), own.conda, without, tuple(sorted(source)), *parts), before
        )

    quarter = _end_of_quarter(release.date) if release.date else None
    next_day = (release.date + datetime.timedelta(days=1)).isoformat() if release.date else None
    # A case that leaves out a package with a screen's libraries names the one that takes its place.
    replaced = tuple(name for name in spared if any(pin.startswith(f"{name}-") for pin in others))
    return [
        recipe(sorted(others), spared, quarter),
        recipe(exact, own.without, None),
        recipe(sorted(others), spared, next_day),
        recipe(sorted({*others, *_UNDECLARED}), replaced, quarter),
        recipe(sorted({*others, *_UNDECLARED}), replaced, None),
    ]


def suitable_torches(case: Case, release: Release, dates: Mapping[str, datetime.date | None]) -> list[str]:
    """Those of `dates` on which the bug can show, the nearest in time first.

    On any other, a faulty release would pass for a right one.
    """
    torches = list(_showing_the_bug(case, list(dates)))
    if not release.date:
        return torches[::-1]
    earliest = release.date - _TORCH_MAY_BE_OLDER
    later = [torch for torch in torches if (dates[torch] or earliest) >= earliest]
    earlier = [torch for torch in reversed(torches) if torch not in later]
    return [*later[:2], *earlier[:1], *later[2:], *earlier[1:]]


def _showing_the_bug(case: Case, torches: Sequence[str]) -> Iterator[str]:
    """Where the pinned library does not run, the level with torch alone tells."""
    for torch in torches:
        verdicts = [level.expected(torch, "cpu").repro for level in case.levels.values()]
        if next((verdict for verdict in verdicts if verdict not in ("n/a", "error")), None) == "bug":
            yield torch


def _is_own(pin: str, case: Case) -> bool:
    return scripts.requirement_name(pin) in case.packages


def _loosened(pin: str) -> str:
    requirement = Requirement(pin)
    return requirement.name if any(one.operator == "==" for one in requirement.specifier) else pin


def _end_of_quarter(date: datetime.date) -> str:
    """Rounded, so that neighbouring releases share their other packages."""
    year, quarter = divmod(date.year * 4 + (date.month - 1) // 3 + 1, 4)
    return datetime.date(year, quarter * 3 + 1, 1).isoformat()

"""Which releases to run next."""

from __future__ import annotations

import itertools
from typing import Collection, Mapping, Sequence

from packaging.version import Version

from gradcase.results.library_runs import State


def next_releases(
    releases: Sequence[Version], pinned: Collection[Version], known: Mapping[Version, State]
) -> list[Version]:
    """First the oldest, the pinned and the last of each minor series. Then the middle of each change."""
    last_of_series = {(version.major, version.minor): version for version in releases}
    first_round = {*releases[:1], *last_of_series.values(), *set(pinned).intersection(releases)}
    if unmeasured := sorted(first_round - set(known)):
        return unmeasured
    measured = [index for index, version in enumerate(releases) if version in known]
    return [
        releases[(older + newer) // 2]
        for older, newer in itertools.pairwise(measured)
        if newer - older > 1 and known[releases[older]] != known[releases[newer]]
    ]

"""What the measured releases of a library say of any version of it."""

from __future__ import annotations

import bisect
import itertools
from typing import Collection, Iterator, Literal, Mapping, NamedTuple, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gradcase.results.library_runs import Probe, State

Status = Literal["affected", "not-affected", "unknown"]
STATUS: dict[State, Status] = {
    "bug": "affected",
    "ok": "not-affected",
    "absent": "not-affected",
    "unknown": "unknown",
}


class Reading(NamedTuple):
    status: Status
    measured: bool = False
    """This very version was run, or its source was searched."""
    why: str | None = None


class Stretch(NamedTuple):
    state: State
    first: Version
    last: Version

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(map(str, (self.first, self.last))))


class Range:
    """One case, across the releases of one library."""

    def __init__(
        self, probes: Mapping[Version, Probe], releases: Sequence[Version], yanked: Collection[Version] = ()
    ) -> None:
        """`releases` are all that are known to exist, oldest first."""
        self.probes, self.releases = dict(sorted(probes.items())), releases
        self._measured, self._yanked = list(self.probes), yanked

    def at(self, version: Version) -> Reading:
        if probe := self.probes.get(version):
            why = "the case cannot run on it" if probe.state == "unknown" else None
            return Reading(STATUS[probe.state], probe.state != "unknown", why)
        place = bisect.bisect(self._measured, version)
        if place == len(self._measured):
            return Reading("unknown", why=f"it is newer than {self._measured[-1]}, the last that was run")
        if place == 0:
            if self.probes[self._measured[0]].state == "absent":
                return Reading("not-affected")
            return Reading("unknown", why=f"it is older than {self._measured[0]}, the first that was run")
        if version not in self.releases:
            return Reading("unknown", why="it is not a published release")
        older, newer = (STATUS[self.probes[each].state] for each in self._measured[place - 1 : place + 1])
        if "unknown" in (older, newer):
            return Reading("unknown", why="the case cannot run on the releases next to it")
        if older != newer:
            return Reading("unknown", why="it was not run, and the releases on either side of it differ")
        return Reading(older)

    def allowed(self, specifier: SpecifierSet) -> list[Version]:
        return list(specifier.filter(self.releases))

    def over(self, specifier: SpecifierSet) -> Reading:
        """The answer that all allowed releases share, if they do."""
        statuses = {self.at(version).status for version in self.allowed(specifier)}
        if len(statuses) == 1 and "unknown" not in statuses:
            return Reading(statuses.pop())
        if {"affected", "not-affected"} <= statuses:
            return Reading("unknown", why="it has no exact pin, and allows releases with and without the bug")
        return Reading("unknown", why="it has no exact pin, and not all that it allows is known")

    def fixed_in(self, version: Version | None = None) -> Version | None:
        """The first right release after the bug that `version` has, last had or will have next.

        Without a version, the first after the bug's last appearance.
        """
        bugs = [each for each in self._measured if self.probes[each].state == "bug"]
        if not bugs:
            return None
        reached = [each for each in bugs if version is None or each <= version]
        start = reached[-1] if reached else bugs[0]
        right = [each for each, probe in self.probes.items() if probe.state == "ok" and each > start]
        right = [each for each in right if each not in self._yanked]
        # A pre-release is advised only to those who have one, or where there is nothing else.
        return min(
            right, key=lambda each: (each.is_prerelease and not start.is_prerelease, each), default=None
        )

    def returns_in(self, mended: Version) -> Version | None:
        later = (each for each, probe in self.probes.items() if probe.state == "bug" and each > mended)
        return next(later, None)

    def stretches(self) -> Iterator[Stretch]:
        for state, group in itertools.groupby(self._measured, lambda version: self.probes[version].state):
            versions = list(group)
            yield Stretch(state, versions[0], versions[-1])

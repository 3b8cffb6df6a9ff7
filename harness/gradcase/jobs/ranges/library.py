"""Measuring one library: each of its cases, on the releases that the survey asks for."""

from __future__ import annotations

import datetime
import re
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple, Sequence

from msgspec.structs import replace
from packaging.version import Version

from gradcase.base import storage
from gradcase.base.errors import SetupError
from gradcase.cases import scripts
from gradcase.cases.schema import Case
from gradcase.environments.local.registries import FullDisk, Unreachable
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.resolving.solvers import Unsolvable
from gradcase.jobs.ranges import index
from gradcase.jobs.ranges.bench import Shelf
from gradcase.jobs.ranges.index import Release
from gradcase.jobs.ranges.recipes import Recipe, pinned_versions, recipes, suitable_torches
from gradcase.jobs.ranges.survey import next_releases
from gradcase.launch.observations import Failure, Observation
from gradcase.results import library_runs
from gradcase.results.library_runs import CaseRuns, Installed, LibraryRuns, Probe
from gradcase.results.probes import judge_probe, probing_tasks

_TORCHES_TRIED = 3
_MOST_RUNS = 6


class Setting(NamedTuple):
    torch: str
    overlay: Overlay
    recipe: int


class _Attempts:
    """One case on one release: the environments that are left to try, and how the others failed."""

    def __init__(self, case: Case, settings: Iterator[Setting]) -> None:
        self.case, self._settings = case, settings
        self.probe = Probe("unknown", "it has no build that fits a torch on which the bug can show")
        self._failures: list[tuple[str, str | None]] = []
        self._given_up: set[str] = set()
        self._has_a_reason = False
        self.is_over = False

    def next_setting(self) -> Setting | None:
        return next((each for each in self._settings if each.torch not in self._given_up), None)

    def note(self, torch: str, probe: Probe, failure: Failure | None) -> None:
        """Another environment is worth a try until the same failure shows that it makes no difference."""
        lacks_a_package = bool(failure and _lacks_a_package(failure, self.case))
        if probe.state != "unknown" or not self._has_a_reason:
            self.probe, self._has_a_reason = probe, not lacks_a_package
        if self._failures.count((torch, probe.why)) > 1 and not lacks_a_package:
            self._given_up.add(torch)
        repeats = any(why == probe.why and other != torch for other, why in self._failures)
        self._failures.append((torch, probe.why))
        is_the_cases_own = bool(failure and _ends_in_the_case(failure) and not lacks_a_package)
        if is_the_cases_own:
            self.probe = probe
        is_spent = len(self._failures) >= _MOST_RUNS
        self.is_over = probe.state != "unknown" or repeats or is_the_cases_own or is_spent


def _lacks_a_package(failure: Failure, case: Case) -> bool:
    """A module that is missing from the library itself is missing in every environment."""
    own = (case.meta.affects or "").partition(".")[0]
    return "ModuleNotFoundError" in failure.types and f"named '{own}." not in failure.message


def _ends_in_the_case(failure: Failure) -> bool:
    """As when it passes an argument that this release does not take."""
    files = re.findall(r'  File "(.*?)", line \d+, in (?!__getattr__)', failure.traceback)
    return any(file.startswith("cases/") for file in files[-1:])


class Library:
    def __init__(
        self, name: str, cases: Sequence[Case], results: Path, torches: Mapping[str, datetime.date | None]
    ) -> None:
        """`torches` are the pinned releases to run on, with their dates."""
        self.name, self.cases, self._results, self._torches = name, cases, results, torches
        from_conda = any(pin.startswith(f"{name}=") for case in cases for pin in case.meta.full.conda)
        pinned = sorted({version for case in cases for version in pinned_versions(case)})
        found = map(Release, pinned) if from_conda else index.releases_of(name)
        self.releases = {release.version: release for release in found}
        old = library_runs.read_runs(results, name)
        self.runs = LibraryRuns(
            storage.FORMAT,
            name,
            list(map(str, self.releases)),
            old.cases if old else {},
            old.environments if old else {},
            [str(each.version) for each in self.releases.values() if each.file and each.file.is_yanked],
        )
        for case in cases:
            digest = library_runs.behaviour_digest(case)
            if case.name not in self.runs.cases or self.runs.cases[case.name].digest != digest:
                self.runs.cases[case.name] = CaseRuns(digest, {})
        self._last_good_recipe = 0

    def forget_unknown(self) -> None:
        for runs in (self.runs.cases[case.name] for case in self.cases):
            runs.releases = {each: probe for each, probe in runs.releases.items() if probe.state != "unknown"}

    def pending(self) -> dict[Version, list[Case]]:
        wanted: dict[Version, list[Case]] = {}
        for case in self.cases:
            known = {Version(v): probe.state for v, probe in self.runs.cases[case.name].releases.items()}
            for version in next_releases(list(self.releases), pinned_versions(case), known):
                wanted.setdefault(version, []).append(case)
        return dict(sorted(wanted.items()))

    def measure(self, version: Version, cases: Sequence[Case], shelf: Shelf) -> None:
        release = self.releases[version]
        probes = self._without_the_code(release, cases)
        present = [case for case in cases if case.name not in probes]
        attempts = [_Attempts(case, self._settings(release, case, present, shelf)) for case in present]
        while groups := _next_groups(attempts):
            for setting, group in groups.items():
                self._run(setting, group, shelf)
        probes.update({each.case.name: each.probe for each in attempts})
        for name, probe in probes.items():
            self.runs.cases[name].releases[str(version)] = probe
        self.write()

    def write(self) -> None:
        runs = self.runs
        runs.cases = dict(sorted(runs.cases.items()))
        for each in runs.cases.values():
            each.releases = dict(sorted(each.releases.items(), key=lambda item: Version(item[0])))
        used = {probe.environment for each in runs.cases.values() for probe in each.releases.values()}
        runs.environments = {key: value for key, value in sorted(runs.environments.items()) if key in used}
        storage.write_document(library_runs.runs_path(self._results, self.name), runs)

    def setting_of(self, case: Case, version: Version, shelf: Shelf) -> Setting:
        """The exact environment in which the case was run on that release."""
        installed = self.runs.environments[
            self.runs.cases[case.name].releases[str(version)].environment or ""
        ]
        own = recipes(self.name, self.releases[version], case, [case])[1].requirements
        from_conda = set(map(scripts.requirement_name, own.conda))
        pins = tuple(
            pin for pin in installed.packages.split() if scripts.requirement_name(pin) not in from_conda
        )
        without = tuple(set(own.without) - set(map(scripts.requirement_name, pins)))
        try:
            overlay = shelf.solve(Recipe(replace(own, pypi=pins, without=without), None), installed.torch)
        except Unsolvable as refusal:
            raise SetupError(
                f"{self.name} {version} can no longer be installed as it was measured: {refusal}",
                f"Delete {library_runs.runs_path(self._results, self.name)}, and measure again.",
            ) from None
        return Setting(installed.torch, overlay, 1)

    def _without_the_code(self, release: Release, cases: Sequence[Case]) -> dict[str, Probe]:
        """Only before the pinned release: code that is gone later may have another name."""
        older = [case for case in cases if release.version < pinned_versions(case)[0]]
        words = {case.name: library_runs.source_words(case) for case in older}
        missing = index.missing_words(release, {word for each in words.values() for word in each})
        return {
            name: Probe("absent", f"its source has no `{min(missing.intersection(each))}`")
            for name, each in words.items()
            if missing.intersection(each)
        }

    def _settings(
        self, release: Release, case: Case, together: Sequence[Case], shelf: Shelf
    ) -> Iterator[Setting]:
        ways = list(enumerate(recipes(self.name, release, case, together)))
        ways.sort(key=lambda way: way[0] != self._last_good_recipe)
        seen: set[tuple[str, Overlay]] = set()
        for torch in suitable_torches(case, release, self._torches):
            if len({tried for tried, _ in seen}) == _TORCHES_TRIED:
                return
            for number, recipe in ways:
                try:
                    overlay = shelf.solve(recipe, torch)
                except (Unreachable, FullDisk):
                    raise
                except (Unsolvable, SetupError):
                    continue
                if (torch, overlay) not in seen:
                    seen.add((torch, overlay))
                    yield Setting(torch, overlay, number)

    def _run(self, setting: Setting, group: Sequence[_Attempts], shelf: Shelf) -> None:
        tasks = [probing_tasks(each.case, "cpu", str(each.case.path)) for each in group]
        sharing = (each.case for each in group if each.case.meta.share_imports)
        imports = list(dict.fromkeys(name for case in sharing for name in case.imports))
        flat = [task for each in tasks for task in each]
        try:
            folders = shelf.install(self.name, setting.overlay, setting.torch)
            seen = shelf.run(folders, setting.overlay, setting.torch, flat, imports)
        except (Unreachable, FullDisk):
            raise  # which says nothing of the release, and so is not recorded
        except SetupError:
            seen = [Observation("setup-failed", "it cannot be installed beside this torch")] * len(flat)
        installed = describe(setting.torch, setting.overlay)
        key = storage.digest(installed)[:8]
        self.runs.environments[key] = installed
        for attempts, own in zip(group, tasks):
            mine, seen = seen[: len(own)], seen[len(own) :]
            probe = replace(judge_probe(attempts.case, mine), environment=key)
            attempts.note(setting.torch, probe, mine[0].failure)
            if probe.state != "unknown":
                self._last_good_recipe = setting.recipe


def describe(torch: str, overlay: Overlay) -> Installed:
    packages = " ".join(sorted(f"{each.name}=={each.version}" for each in overlay.libraries))
    return Installed(torch, overlay.python, packages)


def _next_groups(attempts: Sequence[_Attempts]) -> dict[Setting, list[_Attempts]]:
    groups: dict[Setting, list[_Attempts]] = {}
    for each in attempts:
        if not each.is_over and (setting := each.next_setting()):
            groups.setdefault(setting, []).append(each)
    return groups

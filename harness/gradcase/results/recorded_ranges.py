"""The range of each case: from its library's runs or, for torch and torchvision, from its cells."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Iterable, List, Mapping, Tuple

from msgspec import Struct
from packaging.version import Version

from gradcase.base import storage
from gradcase.base.workspace import Workspace, find_workspace
from gradcase.cases.schema import Case, LevelName, Verdict
from gradcase.environments.locks.folder import LockFolder
from gradcase.results.library_runs import LibraryRuns, Probe, State, read_runs
from gradcase.results.ranges import Range

COME_WITH_A_COLUMN = ("torch", "torchvision")
TORCHS_OWN = (*COME_WITH_A_COLUMN, "torchaudio")
OFFICIAL_BUILD = re.compile(r"cpu|cu\d+|rocm[\d.]+|xpu|cpu\.cxx11\.abi")
"""What may follow the `+` in the version of a release of those."""
_version = functools.lru_cache(maxsize=None)(Version)


# Only what a range needs of the results and the locks, which is several times quicker to read.
class _Cell(Struct):
    case: str
    level: LevelName
    repro: Verdict


class _Cells(Struct):
    cells: List[_Cell]


class _Package(Struct):
    name: str
    version: str


class _Packages(Struct):
    conda: Tuple[_Package, ...]
    pypi: Tuple[_Package, ...]


class RecordedRanges:
    def __init__(self, results: Path | None = None, workspace: Workspace | None = None) -> None:
        workspace = workspace or find_workspace()
        self.results = results or workspace.shipped_results
        self._locks = LockFolder(workspace.locks)
        self._runs: dict[str, LibraryRuns | None] = {}

    def runs(self, library: str) -> LibraryRuns | None:
        if library not in self._runs:
            self._runs[library] = read_runs(self.results, library)
        return self._runs[library]

    def of(self, case: Case, library: str) -> Range | None:
        """None if the case has run on no release of the library."""
        if case.meta.code == "reduction":
            return None
        if library in COME_WITH_A_COLUMN:
            return self._of_cells(case, library, ["full"])
        runs = self.runs(library)
        if not runs or case.name not in runs.cases or not runs.cases[case.name].releases:
            return None
        probes = {_version(version): probe for version, probe in runs.cases[case.name].releases.items()}
        return Range(probes, list(map(_version, runs.releases)), set(map(_version, runs.yanked)))

    @staticmethod
    def why_none(case: Case) -> str:
        return (
            "the case runs a reduction, not the library"
            if case.meta.code == "reduction"
            else "nothing was run"
        )

    def on_torch(self, case: Case) -> Range | None:
        """The torches on which a library's bug shows. Where the library does not run, torch alone tells."""
        return self._of_cells(case, "torch", case.levels)

    def _of_cells(self, case: Case, library: str, levels: Iterable[LevelName]) -> Range | None:
        found: dict[Version, set[Probe]] = {}
        for torch, verdicts in self._verdicts.items():
            each = [verdicts[case.name, level] for level in levels if (case.name, level) in verdicts]
            if each and (release := torch if library == "torch" else self._torchvisions.get(torch)):
                verdict = next((one for one in each if one not in ("n/a", "error")), each[0])
                is_the_cpus = verdict == "n/a" and case.meta.full.expected(torch, "cpu").device
                state = "unknown" if is_the_cpus else _STATES.get(verdict, "unknown")
                found.setdefault(_version(release), set()).add(Probe(state))
        if not found:
            return None
        # Several torches may share one torchvision.
        probes = {
            version: seen.pop() if len(seen) == 1 else Probe("unknown") for version, seen in found.items()
        }
        # `n/a` means a missing API only before the first release that ran, and only for the case's own code.
        first_run = min((version for version in probes if probes[version].state != "absent"), default=None)
        for version, probe in probes.items():
            is_not_yet = first_run and version < first_run and library in case.packages
            if probe.state == "absent" and not is_not_yet:
                probes[version] = Probe("unknown")
        return Range(probes, _with_other_patches(tuple(sorted(probes))))

    @functools.cached_property
    def _verdicts(self) -> Mapping[str, Mapping[tuple[str, LevelName], Verdict]]:
        paths = {torch: self.results / f"{torch}-cpu.json" for torch in self._locks.releases("all")}
        return {
            torch: {(cell.case, cell.level): cell.repro for cell in storage.read_document(path, _Cells).cells}
            for torch, path in paths.items()
            if path.exists()
        }

    @functools.cached_property
    def _torchvisions(self) -> Mapping[str, str]:
        """From the locks, since conda-forge's builds call themselves `0.10.0a0`."""
        paths = {torch: self._locks.column_path(torch, "cpu") for torch in self._verdicts}
        locks = {
            torch: storage.read_document(path, _Packages) for torch, path in paths.items() if path.exists()
        }
        return {
            torch: next(each.version for each in lock.conda + lock.pypi if each.name == "torchvision")
            for torch, lock in locks.items()
        }


_STATES: Mapping[Verdict, State] = {"bug": "bug", "ok": "ok", "n/a": "absent"}


@functools.lru_cache(maxsize=None)
def _with_other_patches(measured: tuple[Version, ...]) -> list[Version]:
    """A column is one patch release of its series. These stand for the others, and for all older series."""
    others = (_version(f"{each.major}.{each.minor}.{patch}") for each in measured for patch in range(4))
    return sorted({Version("0.0.1"), *measured, *(each for each in others if each < measured[-1])})

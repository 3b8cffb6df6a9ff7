"""What every case, lock and committed result must satisfy."""

import re
import subprocess
import sys
from typing import get_args

import pytest
from support import ROOT

from gradcase.cases.corpus import case_files, load_corpus
from gradcase.cases.faulty_program import labelled_lines
from gradcase.cases.reading import read_case
from gradcase.cases.schema import Mechanism
from gradcase.environments.locks.folder import LockFolder
from gradcase.environments.plan import plan_column
from gradcase.jobs.locking.columns import request
from gradcase.jobs.ranges.recipes import pinned_versions
from gradcase.results.library_runs import behaviour_digest
from gradcase.results.matrix import Column, load_matrix
from gradcase.results.patches import current_patch
from gradcase.results.recorded_ranges import RecordedRanges

LOCKS = LockFolder(ROOT / "locks")
COLUMNS = LOCKS.columns().columns
each_case = pytest.mark.parametrize("path", case_files(ROOT / "cases"), ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def matrix():
    return load_matrix(load_corpus(ROOT / "cases"), ROOT / "results", LOCKS)


@pytest.fixture(scope="module")
def ranges():
    return RecordedRanges(ROOT / "results")


@each_case
def test_a_case_is_finished_and_stands_alone(path):
    case = read_case(path)
    assert "\n\nFix:" in case.docstring
    assert case.meta.mechanism and case.meta.affects and "\n# kind = " in case.source
    assert case.source.startswith('"""'), "a case opens with its story"
    assert case.meta.report or "report" in case.docstring, "a case without a report says so"
    assert case.meta.minimal or not case.meta.full.requirements("repro"), (
        "a library needs a plain-torch level"
    )
    assert not (case.meta.minimal and case.meta.minimal.requirements("repro"))
    assert not {name.partition(".")[0] for name in case.imports} & {
        "gradcase",
        *(p.stem for p in path.parent.iterdir()),
    }
    assert 'if __name__ == "__main__":' in case.source
    for name, level in case.levels.items():
        assert not level.write or len(labelled_lines(case, name)) == 1, f"{name}.write must fit one line"


def test_every_mechanism_has_two_cases_and_the_docs_list_each():
    sections = (ROOT / "docs/mechanisms.md").read_text(encoding="utf-8").split("\n## ")
    listed = {part.split()[0]: set(re.findall(r"\(\.\./cases/(\w+)\.py\)", part)) for part in sections}
    cases = load_corpus(ROOT / "cases")
    for mechanism in get_args(Mechanism):
        assert len([case for case in cases if case.meta.mechanism == mechanism]) >= 2, mechanism
        assert listed[mechanism] == {case.name for case in cases if case.meta.mechanism == mechanism}


@each_case
def test_a_case_has_a_proven_fix_and_its_recorded_cells_are_current(path, matrix):
    case = read_case(path)
    entries = [matrix.entry(case, level, Column(torch)) for level in case.levels for torch in COLUMNS]
    cells = [entry.cell for entry in entries if entry]
    assert any((cell.repro, cell.fix) == ("bug", "ok") for cell in cells), f"gradcase run {case.name}"
    assert not [entry.cell.torch for entry in entries if entry and entry.stale], f"gradcase run {case.name}"
    assert all(cell.as_declared for cell in cells)
    assert all(matrix.write(case, level) for level in case.levels), "explain finds no line: add `write`"
    assert all(cell.reason for cell in cells if {cell.repro, cell.fix} - {"bug", "ok"})


@each_case
def test_a_librarys_releases_are_measured_and_the_advice_is_proven_or_says_that_it_is_not(path, ranges):
    case = read_case(path)
    story, again = " ".join(case.docstring.split()), f"nox -s ranges -- {case.name}"
    found = ranges.of(case, case.packages[0])
    if case.meta.code == "real" and case.meta.full.requirements("repro"):
        for package in case.packages:
            assert ranges.runs(package).cases[case.name].digest == behaviour_digest(case), again
        assert "affected" in {found.at(version).status for version in pinned_versions(case)}
        first = next(each.first for each in found.stretches() if each.state == "bug")
        assert case.meta.kind == "misuse" or re.search(rf"is measured in \S+ {first}\b", story)
    if case.meta.patch:
        patch = current_patch(ranges.results, case)
        assert patch and patch.diff and not patch.refusal, again
    elif case.meta.kind == "defect" and not (found and found.fixed_in()):
        assert re.search(r"not proven|No patch to \w+ is proven|proven only on the reduction", story)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_column_and_library_is_locked(device):
    cases = load_corpus(ROOT / "cases")
    for torch, spec in COLUMNS.items():
        column = LOCKS.column(torch, device)
        assert column.request == request(torch, spec, device)
        assert "jaraco-text" not in column.distributions, "setuptools' private copies are not installed"
        assert column.gpu_architectures or device == "cpu"
        for overlay in plan_column(cases, column, device, LOCKS).overlays:
            assert not {p.name for p in (*overlay.pypi, *overlay.conda)} & {"torch", "pytorch", "torchvision"}


def test_locks_hold_no_address_and_results_no_path():
    assert not [path for path in (ROOT / "locks").rglob("*.json") if "://" in path.read_text()]
    machine = re.compile(r"/(home|root|tmp|envs)/|0x[0-9a-f]{6}")
    assert not [path for path in (ROOT / "results").rglob("*.json") if machine.search(path.read_text())]


def test_the_workflows_check_fails_when_an_outcome_changes(tmp_path):
    recorded = (ROOT / "results/1.10.2-cpu.json").read_text()
    command = [sys.executable, ROOT / ".ci/changed_outcomes.py", ROOT / "results", tmp_path]
    (tmp_path / "1.10.2-cpu.json").write_text(recorded)
    assert subprocess.run(command).returncode == 0
    (tmp_path / "1.10.2-cpu.json").write_text(recorded.replace('"repro": "bug"', '"repro": "ok"', 1))
    changed = subprocess.run(command, capture_output=True, text=True)
    assert changed.returncode == 1
    assert "bug/ok is now ok/ok" in changed.stdout

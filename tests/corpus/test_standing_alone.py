"""A case file as its reader runs it: with `python` beside torch alone, and with `uv run`."""

import csv
import re
import subprocess

import pytest
import uv
from packaging.specifiers import SpecifierSet
from support import FOUNDING, ROOT, variables
from support.sampling import first, sampled_cases

from gradcase.cases.corpus import case_files
from gradcase.cases.reading import read_case
from gradcase.cases.scripts import BLOCK, script_block
from gradcase.environments.pinned import pinned_python

RELEASE = "1.10"  # Most cases have their bug here, some do not, and some need a later API.
PHRASES = {"bug": "reproduced: ", "ok": "this release does not have the bug", "n/a": "cannot run here: "}
# Every pinned release comes with torchvision. A None in sys.modules makes it look absent.
WITH_TORCH_ALONE = """
import runpy, sys
sys.modules["torchvision"] = None
runpy.run_path(sys.argv.pop(), run_name="__main__")
"""
each_case = pytest.mark.parametrize("path", case_files(ROOT / "cases"), ids=lambda path: path.stem)


def minor(release):
    """The matrix has one column for each minor release, and a block may pin another patch of it."""
    return ".".join(release.split(".")[:2])


@pytest.fixture(scope="module")
def verdicts():
    with (ROOT / "results/matrix.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["device"] == "cpu"]
    return {(row["case"], row["level"], minor(row["torch"])): row["repro"] for row in rows}


@pytest.fixture(scope="module")
def python():
    return pinned_python(RELEASE)


def lines_printed(command, env, folder):
    finished = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=1800)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.splitlines()


def outcome(lines):
    """The release that a case names, and what it says of it."""
    found = [match.groups() for line in lines if (match := re.match(r"torch (\d+\.\d+\.\d+)\S*: (.*)", line))]
    assert len(found) == 1, lines
    return found[0]


def notices(lines):
    return [line for line in lines if line.startswith("The full level needs ")]


def pinned_torch(block):
    pins = [found[1] for each in block["dependencies"] if (found := re.fullmatch(r"torch==([\d.]+)", each))]
    return pins[0] if pins else None


def needs_a_library(case):
    return bool(case.meta.full.requirements("repro")) or any(
        module.partition(".")[0] == "torchvision" for module in case.imports
    )


@pytest.mark.real
@pytest.mark.parametrize("name", [*first(FOUNDING, 2), *sampled_cases()])
def test_with_torch_alone_a_case_says_what_the_matrix_records(name, python, verdicts, tmp_path):
    path = ROOT / "cases" / f"{name}.py"
    case = read_case(path)
    lines = lines_printed([python.executable, "-c", WITH_TORCH_ALONE, path], python.variables, tmp_path)
    level = "minimal" if needs_a_library(case) else "full"
    assert outcome(lines)[1].startswith(PHRASES[verdicts[case.name, level, RELEASE]])
    assert len(notices(lines)) == (level == "minimal")


@each_case
def test_a_block_pins_a_torch_that_has_the_bug_or_says_why_not(path, verdicts):
    case = read_case(path)
    block = script_block(path, case.source)
    comments = " ".join(re.findall(r"(?m)^#.*?# (.*)", BLOCK.search(case.source)[1]))
    assert SpecifierSet(block["requires-python"])
    # Where PyPI lacks the library or the release, a comment says so, and the plain-torch level may do.
    is_excused = "PyPI" in comments
    pin = pinned_torch(block)
    assert pin or is_excused
    if pin:
        levels = case.levels if is_excused else ["full"]
        assert "bug" in [verdicts.get((case.name, level, minor(pin))) for level in levels]


@pytest.mark.weekly
@pytest.mark.real
@pytest.mark.parametrize("name", FOUNDING)
def test_uv_run_reproduces_a_founding_case(name, python, tmp_path):
    path = ROOT / "cases" / f"{name}.py"
    source = read_case(path).source
    # The pinned release lends only its Python: uv installs what the block names, torch too.
    command = [uv.find_uv_bin(), "run", "--python", python.executable, path]
    lines = lines_printed(command, variables({"UV_SYSTEM_CERTS": 1}), tmp_path)
    release, said = outcome(lines)
    assert release == pinned_torch(script_block(path, source))
    assert said.startswith(PHRASES["bug"])
    assert not notices(lines) or "PyPI" in BLOCK.search(source)[1]

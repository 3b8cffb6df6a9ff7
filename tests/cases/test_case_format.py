"""Case files and command lines as people get them wrong."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, gradcase, verdicts_of, write_case

from gradcase.base import releases
from gradcase.base.errors import InputError
from gradcase.cases.reading import read_case
from gradcase.environments.plan import plan_own_cell

TEMPLATE = (ROOT / "cases/_template.py").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# title =", "# titel =", r"unknown field `titel`.*Did you mean title"),
        ("# format = 1", "# format = 2", r"format is 2.*upgrade"),
        ('"backward" }', '"backwards" }', r"full\.error\.phase.*Did you mean backward"),
        ('"saved-output"', '"saved_output"', r"mechanism.*Did you mean saved-output"),
        ('repro = "bug"', 'repro = "BUG"', r"expect\[0\]\.repro.*Did you mean bug"),
        ('repro = "bug"', 'torch = 1.10, repro = "bug"', r"expect\[0\]\.torch.*Expected `str"),
        ('repro = "bug"', 'torch = ">1.9", repro = "bug"', r"expect\[0\]\.torch.*must use >= and <"),
        ('repro = "bug"', 'repro = "crash"', r"expect\[0\]\.reason.*needs a reason"),
        ('"output 0 of Sigmoid"', '"("', r"error\.match.*not a regular expression"),
        ('"output 0 of Sigmoid"', '""', r"error\.match.*every message"),
        ("# error = {", "# # {", r"give `error`, or `silent`"),
        ("# error = {", '# silent = "values" # {', r"silent.*reference"),
        ('# # pypi = ["somelib==1.0"]', '# pypi = ["torch==1.9"]', r"pypi.*comes from the column"),
        ('# # pypi = ["somelib==1.0"]', '# pypi = ["timm=0.9"]', r"pypi.*not a requirement"),
        ('# # pypi = ["somelib==1.0"]', '# pypi = ["a @ file:///a.whl"]', r"pypi.*download address"),
        ('# # report = "https://..."', '# report = "javascript:alert(1)"', r"report.*http"),
        ('library = "torch"', "library = “torch”", r"not valid TOML.*line 20"),
        ('kind = "misuse"', 'kind = "Defekt"', r"kind.*Did you mean defect"),
        (
            "# library =",
            '# patch = [{ file = "../a.py", old = "a", new = "b" }]\n# library =',
            r"patch.*inside",
        ),
        ("def fix(", "def fixed(", r"defines no fix\(device\)"),
        ("def fix(device):", "def fix(device)", r"not valid Python"),
        ("# /// script", "# script", r"no \[tool\.gradcase\] table"),
        ("import torch", "import torch  # TODO(gradcase): finish", r"still a draft.*line \d+: finish"),
        pytest.param("import torch", "#" * 1_000_000, r"over the limit", id="huge"),
    ],
)
def test_a_fault_is_named_with_its_file_and_field(tmp_path, old, new, message):
    assert old in TEMPLATE
    path = tmp_path / "faulty.py"
    path.write_text(TEMPLATE.replace(old, new, 1), encoding="utf-8")
    with pytest.raises(InputError, match=rf"(?s)faulty\.py.*{message}"):
        read_case(path)


@pytest.mark.parametrize("saved", ["\ufeff" + TEMPLATE, TEMPLATE.replace("\n", "\r\n")], ids=["bom", "crlf"])
def test_a_file_saved_on_windows_is_the_same_case(tmp_path, saved):
    (tmp_path / "case.py").write_bytes(saved.encode())
    assert read_case(tmp_path / "case.py").digest == read_case(ROOT / "cases/_template.py").digest


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "threedetr_dropuot"], "Did you mean threedetr_dropout"),
        (["show", "dropout"], "Did you mean threedetr_dropout"),
        (["run", "nowhere/case.py"], "no case at nowhere/case.py"),
        (["run", "--torch", "1.10.0"], "The nearest is 1.10.2"),
        (["run", "--torch", "1.1"], "no pinned torch release '1.1'"),
        (["run", "--torch", ""], "Choose from"),
        (["run", "--torch", "1.10", "--python", "python3"], "Drop one"),
        (["run", "--python", "no-such-python"], "is not a program"),
        (["run", "-j", "0"], "whole number"),
        (["new", "threedetr_dropout"], "is taken"),
        (["new", "My Bug"], "Try my_bug"),
        (["new", "../escape"], "not a case name"),
        (["new", "random"], "hide the Python module"),
    ],
)
def test_bad_usage_names_the_next_step_and_changes_nothing(checkout, words, message):
    before = {path: path.read_bytes() for path in (checkout / "cases").iterdir()}
    finished = gradcase(*words, cwd=checkout)
    assert finished.returncode == 2
    assert message in finished.stderr
    assert {path: path.read_bytes() for path in (checkout / "cases").iterdir()} == before


def test_imports_come_from_the_code_alone(tmp_path):
    tail = '''
        """It fails
        from release 1.9."""
        def load():
            with open("x"):
                import first.inner, second as other
    '''
    imports = read_case(write_case(tmp_path, "case", tail=tail)).imports
    assert imports[-3:] == ("torch", "first.inner", "second")


@pytest.mark.real
def test_the_template_runs_as_it_is(checkout):
    assert gradcase("new", "my_bug", cwd=checkout).returncode == 0
    finished = gradcase("run", "my_bug", "--torch", "1.10.2", "--json", cwd=checkout)
    assert (finished.returncode, verdicts_of(finished)) == (0, {("my_bug", "full", "1.10.2"): ("bug", "ok")})
    assert "my_bug" in (checkout / "results/README.md").read_text()


def test_a_title_cannot_steer_the_terminal(checkout):
    case = write_case(checkout / "cases", "loud")
    case.write_text(case.read_text().replace("A test case", r"[red]\u001b[2J"))
    for words in (["list"], ["show", "loud"]):
        assert "[red]?[2J" in gradcase(*words, cwd=checkout).stdout


release = st.tuples(st.integers(1, 3), st.integers(0, 30), st.integers(0, 3))


@given(release, release, release, st.sampled_from(["", ".post2", "a0+git1234", "+cu118", ".dev20260101"]))
def test_a_range_compares_only_the_numbers(version, low, high, suffix):
    bounds = ">={}.{}.{}, <{}.{}.{}".format(*low, *high)
    assert re.match(releases.RANGE_PATTERN, bounds)
    assert releases.in_range("{}.{}.{}".format(*version) + suffix, bounds) == (low <= version < high)


def test_a_terminal_without_unicode_still_gets_its_answer():
    finished = gradcase("show", "threedetr_dropout", env={"PYTHONIOENCODING": "ascii"})
    assert finished.returncode == 0
    assert "1.10?2." in finished.stdout


@pytest.mark.parametrize(("python", "is_met"), [("3.10.4", False), ("3.12.1", True)])
def test_a_pin_for_another_python_need_not_be_met(tmp_path, python, is_met):
    case = read_case(write_case(tmp_path, "case", level="""pypi = ["pillow<10; python_version < '3.11'"]"""))
    assert (not plan_own_cell(case, "full", python, {"pillow": "11.0"}).unavailable) == is_met

"""Warnings, accepted findings, the formats for CI services, and a tracer that fails."""

import json
import xml.etree.ElementTree as ElementTree

import pytest
from support import ROOT, gradcase
from support.explaining import BUG, explain, script, with_gradcase_installed
from support.sampling import first

pytestmark = pytest.mark.real

WARNING = """\
import torch
keep = torch.ones(1, 3).expand(3, 3)
keep[0].zero_()
"""
LOST = """\
import torch
def clear(scores):
    scores[scores > 0].zero_(){comment}
for step in range(3):
    torch.ones(1, requires_grad=True).sum().backward()
clear(torch.ones(2))
"""


def test_a_warning_has_a_findings_fields_and_fails_only_under_strict(tmp_path):
    script(tmp_path, WARNING + BUG.replace("y += 1", "y.data += 1"))
    document = json.loads(explain(tmp_path, "--format", "JSON", "train.py").stdout)
    (finding,), (warning,) = document["findings"], document["warnings"]
    assert (list(warning), warning["write"]["line"], document["engine"]) == (list(finding), 3, "full")
    script(tmp_path, WARNING)
    assert [explain(tmp_path, *flags, "train.py").returncode for flags in ([], ["--strict"])] == [0, 1]


def test_a_finding_gives_its_step_and_the_callers_of_a_helper(tmp_path):
    script(tmp_path, LOST.format(comment=""))
    finished = explain(tmp_path, "--json", "train.py")
    (finding,) = json.loads(finished.stdout)["findings"]
    assert (finding["step"], [place["line"] for place in finding["callers"]]) == (4, [6])
    assert "called by  train.py:6" in finished.stderr


@pytest.mark.weekly
def test_only_a_case_with_the_same_line_is_called_alike(tmp_path):
    script(tmp_path, BUG.replace("y += 1", "laterals, i = [y], 1\nlaterals[i - 1] += 1"))
    assert "  like " not in explain(tmp_path, "train.py").stdout
    finished = explain(tmp_path, ROOT / "cases" / "solov2_mask_head_iadd.py")
    assert "(gradcase show solov2_mask_head_iadd)" in finished.stdout


@pytest.mark.parametrize(
    ("comment", "table", "ignored"),
    [
        ("  # gradcase: ignore[lost-write]", "", 1),
        ("  # gradcase: ignore[leaf]", '[tool.gradcase.ignore]\n"other.py" = ["*"]', 0),
        ("", '[tool.gradcase.ignore]\n"old runs" = ["lost-write"]', 1),
    ],
)
def test_an_accepted_finding_is_counted(tmp_path, comment, table, ignored):
    path = script(tmp_path, LOST.format(comment=comment), "old runs/train.py")
    script(tmp_path, table, "pyproject.toml")
    finished = explain(path.parent, "--json", "train.py")
    assert (finished.returncode, json.loads(finished.stdout)["ignored"]) == (1 - ignored, ignored)
    assert ("1 ignored" in finished.stderr) == bool(ignored)


def test_github_and_sarif_mark_the_line_by_its_path_in_the_repository(tmp_path):
    (tmp_path / ".git").mkdir()
    path = script(tmp_path, "print('hello')\n" + WARNING + BUG.replace("+= 1", "+= 5 % 2"), "a, b/train.py")
    finished = explain(path.parent, "--format", "github", "train.py")
    error, warning = (line for line in finished.stdout.splitlines() if line.startswith("::"))
    assert error.startswith("::error file=a%2C b/train.py,line=8,title=gradcase%3A saved-output::")
    assert "y += 5 %25 2%0A" in error and warning.startswith("::warning file=a%2C b/train.py,line=4,")
    (run,) = json.loads(explain(path.parent, "--format", "sarif", "train.py").stdout)["runs"]
    marks = [(each["level"], each["locations"][0]["physicalLocation"]) for each in run["results"]]
    assert marks == [
        (level, {"artifactLocation": {"uri": "a%2C%20b/train.py"}, "region": {"startLine": line}})
        for level, line in (("error", 8), ("warning", 4))
    ]


@pytest.mark.weekly
def test_the_pytest_plugin_respects_xfail_and_puts_the_line_in_junit_xml(tmp_path):
    suite = """\
        import pytest, torch

        def spoil(write):
            y = torch.ones(3, requires_grad=True).exp()
            write(y)
            y.sum().backward()

        def test_raises():
            spoil(lambda y: y.add_(1))

        def test_silent():
            spoil(lambda y: y.data.zero_())

        @pytest.mark.xfail(strict=True)
        def test_known():
            spoil(lambda y: y.data.neg_())

        def test_accepted():
            spoil(lambda y: y.data.neg_())  # gradcase: ignore[aliasing]

        def test_warns():
            keep = torch.ones(1, 3).expand(3, 3)
            keep[0].zero_()
        """
    script(tmp_path, suite, "test_model.py")
    words = ["-m", "pytest", "-p", "gradcase.pytest_explain", "--junitxml=report.xml"]
    finished = with_gradcase_installed(tmp_path, *words, "--gradcase-explain", requirements=["pytest"])
    assert "2 failed, 2 passed, 1 xfailed" in finished.stdout, finished.stdout + finished.stderr
    assert "gradcase: 2 findings, 1 warning, 1 ignored." in finished.stdout
    raised, silent = (each.text for each in ElementTree.parse(tmp_path / "report.xml").iter("failure"))
    assert "written    test_model.py:9 " in raised and "written    test_model.py:12 " in silent
    finished = with_gradcase_installed(tmp_path, *words, "--gradcase-strict", requirements=["pytest"])
    assert "3 failed, 1 passed, 1 xfailed" in finished.stdout


def test_fix_verifies_nothing_while_the_scripts_own_values_are_wrong(tmp_path):
    script(tmp_path, LOST.format(comment="") + BUG)
    finished = gradcase("fix", "--torch", "1.10", "--json", "train.py", cwd=tmp_path)
    document = json.loads(finished.stdout)
    assert (finished.returncode, document["outcome"], document["diff"]) == (1, "none", None)
    assert "train.py:3" in document["reason"]


def test_the_run_goes_on_when_the_tracer_fails(tmp_path):
    program = """\
        import sys, torch
        sys.modules["gradcase.guest.torch_api.memory"].address_of = lambda tensor: 1 / 0
        x = torch.zeros(3, requires_grad=True)
        x.exp().mul(2).add_(1).sum().backward()
        print(x.grad.tolist())
        y = x.exp()
        y += 1
        y.sum().backward()
        """
    script(tmp_path, program)
    finished = explain(tmp_path, "train.py")
    assert finished.stdout.startswith("[2.0, 2.0, 2.0]")
    assert "is at version 1; expected version 0" in finished.stderr
    assert "some saved tensors, since the tracer failed (ZeroDivisionError" in finished.stdout


def test_a_torch_that_has_changed_inside_is_said_to_be_unsupported(tmp_path):
    program = "import gradcase, torch\ndel torch._C._autograd.SavedTensor.register_hooks\n"
    program += "with gradcase.explain():\n"
    script(tmp_path, program + "".join(f"    {line}\n" for line in BUG.splitlines()))
    finished = with_gradcase_installed(tmp_path, "train.py", release="2.13")
    assert "this torch is not supported yet" in finished.stderr
    assert "is at version 1; expected version 0" in finished.stderr


@pytest.mark.parametrize(
    "caller", first(["import outside", "import runpy, sys; runpy.run_path(sys.argv[1])", None], 1)
)
def test_every_sarif_location_is_a_file_of_the_repository(tmp_path, caller):
    """GitHub's code scanning refuses a result without a location, and cannot show one from elsewhere."""
    outside = script(tmp_path, BUG, "library/outside.py")
    root = script(tmp_path, caller or "", "repository/train.py").parent
    (root / ".git").mkdir()
    words = ["train.py", outside] if caller else [outside]
    finished = explain(root, "--format", "sarif", *words, env={"PYTHONPATH": outside.parent})
    (run,) = json.loads(finished.stdout)["runs"]
    ((rule,), (result,)) = run["tool"]["driver"]["rules"], run["results"]
    assert all(rule[text]["text"] for text in ("shortDescription", "fullDescription", "help"))
    places = [each["physicalLocation"] for each in result["locations"] + result["relatedLocations"]]
    assert places == [{"artifactLocation": {"uri": "train.py"}, "region": {"startLine": 1}}]
    assert "outside.py:4" in result["message"]["text"]

"""`gradcase try` and `new --from`, on real releases."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from support import GRADCASE, gradcase, variables, verdicts_of
from support.sampling import first

from gradcase.environments.pinned import pinned_python

pytestmark = pytest.mark.real

RELU = """\
import torch

x = torch.randn(4, requires_grad=True)
y = x.relu()
y += x
y.square().sum().backward()
"""
IN_MAIN = '''\
"""A model, as people write one."""
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        y = self.layer(x).relu()
        y += x
        return y


def main():
    torch.manual_seed(0)
    x = torch.randn(8, 4)
    model = Net()
    x = x * 2
    loss = model(x).square().mean()
    loss.backward()


if __name__ == "__main__":
    main()
'''


def try_script(folder, source, *flags, arguments=()):
    (folder / "script.py").write_text(source, encoding="utf-8")
    return gradcase("try", *flags, "script.py", *arguments, cwd=folder)


def runs_of(finished):
    return {run["torch"]: run for run in json.loads(finished.stdout)["runs"]}


def test_bisect_finds_the_relu_change_and_names_its_case(tmp_path):
    finished = try_script(tmp_path, RELU, "--bisect", "--torch", "1.9,1.10,1.13,2.13", "--json")
    answer = json.loads(finished.stdout)
    assert finished.returncode == 1
    assert answer["boundary"] == {"good": "1.9.1", "bad": "1.10.2", "skipped": []}
    assert [runs_of(finished)[torch]["outcome"] for torch in ("1.9.1", "1.10.2")] == ["ok", "error"]
    assert "mmseg_fpn_iadd" in answer["cases"]
    assert f"gradcase show {answer['cases'][0]}" in finished.stderr
    assert f"and {len(answer['cases']) - 4} more" in finished.stderr
    assert "assumes that the outcome changes once" in finished.stderr


@pytest.mark.weekly
def test_releases_that_word_one_error_differently_share_a_line(tmp_path):
    finished = try_script(tmp_path, RELU.replace("relu", "sigmoid"), "--bisect", "--torch", "1.9,2.13")
    assert re.match(r"1\.9, 2\.13  error +RuntimeError: one of.*\(script\.py:6\)\n\n", finished.stdout)
    assert "The ends do not differ" in finished.stdout


@pytest.mark.parametrize(
    ("source", "outcome", "detail"),
    first(
        [
            ("import einops", "n/a", "missing package: einops"),
            ("import torch.func", "n/a", "missing API: torch.func"),
            ("def f(): pass\nf(x=1)", "error", "unexpected keyword"),
            ("import ctypes; ctypes.string_at(0)", "crash", "Segmentation fault"),
            ("import time; time.sleep(300)", "timeout", "after 1 s"),
            ("import torch; torch.compile", "n/a", "missing API: torch.compile"),
            ("from torch.nn import RMSNorm", "n/a", "missing API: torch.nn.RMSNorm"),
            ("import torch; torch.nn.GELU(approximate='tanh')", "n/a", "approximate"),
            ("match 1:\n    case 1: pass", "n/a", "too old for the script's syntax"),
            ("def f(x: list[int]): pass", "n/a", "too old"),
            ("import zoneinfo", "n/a", "no module zoneinfo"),
            ("''.removeprefix('')", "n/a", "no str.removeprefix"),
            ("def (", "error", "SyntaxError"),
            ("import torch; torch.ones(2).sum(dim=0, newer=1)", "n/a", "the keyword newer"),
            ("import torch; torch.ones(2).sum('a', 1, 2)", "error", "TypeError"),
            (
                "import torch\nclass Net(torch.nn.GELU):\n  def __init__(s): pass\n"
                "print(Net(), torch.nn.GELU(\n approximate=1))",
                "n/a",
                "the keyword approximate",
            ),
            (
                "import torch\nclass Net(torch.nn.Module):\n  def forward(s): pass\nNet()(x=1)",
                "error",
                "keyword",
            ),
            ("None.shape", "error", "AttributeError"),
            ("import sys; sys.excepthook = print; 1 / 0", "error", "ZeroDivisionError"),
            ("raise SystemExit(5)", "error", "status 5"),
        ],
        7,
    ),
)
def test_the_scripts_own_failure_is_told_from_a_release_that_cannot_answer(tmp_path, source, outcome, detail):
    limit = ["--timeout", "1"] if outcome == "timeout" else []
    finished = try_script(tmp_path, source, "--torch", "1.10", "--json", *limit)
    run = runs_of(finished)["1.10.2"]
    assert run["outcome"] == outcome
    assert detail in run["detail"]
    assert finished.returncode == (4 if outcome == "n/a" else 1)


@pytest.mark.weekly
@pytest.mark.parametrize(
    ("source", "releases", "outcomes"),
    [
        ("torch.no_such_function()", "1.10", ["error"]),
        ("torch.nn.MultiheadAttention; torch._six", "1.10,2.13", ["ok", "error"]),
        ("torch.no_such_function()", "1.10,2.13", ["error", "error"]),
        ("torch.compile", "1.10,2.13", ["n/a", "ok"]),
    ],
)
def test_a_missing_api_is_an_error_if_it_was_removed_or_never_there(tmp_path, source, releases, outcomes):
    pinned_python("2.13")
    finished = try_script(tmp_path, f"import torch; {source}", "--torch", releases, "--json")
    assert [run["outcome"] for run in runs_of(finished).values()] == outcomes
    assert finished.returncode == ("error" in outcomes)


def test_a_script_runs_as_it_does_under_python(tmp_path):
    folder = tmp_path / "mÿ project"
    folder.mkdir()
    (folder / "sibling.py").write_text("NUMBER = 7")
    (tmp_path / "data.txt").write_text("from the working directory")
    source = (
        "import sys, sibling\r\nprint(__name__, sibling.NUMBER, open('data.txt').read(), sys.argv[1:])\r\n"
    )
    (folder / "a script.py").write_bytes(source.encode("utf-8-sig"))
    words = ["mÿ project/a script.py", "two words", "--json", "--torch", "--", "x"]
    finished = gradcase("try", "--torch", "1.10", "--json", *words, cwd=tmp_path)
    python = pinned_python("1.10")
    plain = subprocess.check_output([python.executable, *words], cwd=tmp_path, env=python.variables)
    assert b"'two words'" in plain
    assert Path(runs_of(finished)["1.10.2"]["log"]).read_bytes() == plain


def test_libraries_come_from_both_places_and_never_replace_torch(tmp_path):
    source = """\
# /// script
# dependencies = ["torch>=2.5", "einops==0.4.1"]
# ///
import einops, kornia, torch
assert (einops.__version__, kornia.__version__, torch.__version__[:4]) == ("0.4.1", "0.7.0", "1.10")
"""
    finished = try_script(tmp_path, source, "--torch", "1.10", "--with", "kornia==0.7.0")
    assert (finished.returncode, finished.stdout.split()) == (0, ["1.10", "ok"])
    assert "torch>=2.5 is ignored" in finished.stderr


def test_markdown_is_ready_to_paste_and_keeps_text_as_text(tmp_path):
    source = "import torch\nif torch.__version__[:4] == '1.10':\n    raise ValueError('a | b ``` <b>')\n"
    (tmp_path / "script.py").write_text(source + "# é\n" * 150, encoding="utf-8")
    words = ["--torch", "1.9,1.10", "--timeout", "70", "--markdown", "script.py", "a é"]
    report = gradcase("try", *words, cwd=tmp_path, env={"PYTHONIOENCODING": "cp1252"}).stdout
    assert "The script is left out: it has 153 lines" in report
    assert "| 1.10 | error | ```` ValueError: a \\| b ``` <b> (script.py:3) ```` |" in report
    assert "Last good: 1.9.1. First bad: 1.10.2." in report
    assert "pytorch 1.10.2 cpu_py38" in report
    assert "gradcase try --torch 1.9.1,1.10.2 --timeout 70 script.py 'a é'" in report
    assert str(tmp_path) not in report


def test_a_person_is_asked_before_a_large_download(tmp_path):
    (tmp_path / "script.py").write_text(RELU)
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    env = variables({"GRADCASE_CACHE": tmp_path / "cache"})
    command = [*GRADCASE, "try", "--torch", "2.16", "script.py"]
    assert subprocess.run(command, cwd=tmp_path, env=env, stdin=theirs, stderr=theirs).returncode == 3
    assert re.search(rb"(?s)GB will be downloaded.*Go on\?", os.read(ours, 4096))
    assert not (tmp_path / "cache/envs").exists()


@pytest.mark.parametrize(
    "source", first([pytest.param(IN_MAIN, id="in main"), pytest.param(RELU, id="flat")], 1)
)
def test_from_a_failing_script_to_a_passing_case(checkout, source):
    (checkout / "bug.py").write_text(source)
    assert gradcase("new", "my_bug", "--from", "bug.py", "--torch", "1.9,1.10", cwd=checkout).returncode == 0
    case = checkout / "cases/my_bug.py"
    draft = case.read_text()
    assert '{ torch = ">=1.10", repro = "bug" }' in draft
    refused = gradcase("run", "my_bug", cwd=checkout)
    assert refused.returncode == 2
    assert "still a draft" in refused.stderr

    draft = re.sub(r"# (report|mechanism) = .*\n", "", draft).replace("TODO(gradcase)", "Done")
    assert "if fixed: y = y + x else: y += x" in " ".join(draft.split())
    case.write_text(draft)
    finished = gradcase("run", "my_bug", "--torch", "1.9,1.10,2.13", "--json", cwd=checkout)
    assert finished.returncode == 0, finished.stderr
    assert list(verdicts_of(finished).values()) == [("ok", "ok"), ("bug", "ok"), ("bug", "ok")]


def test_no_case_is_drafted_from_a_script_that_passes(checkout):
    (checkout / "fine.py").write_text("pass")
    finished = gradcase("new", "my_bug", "--from", "fine.py", "--torch", "1.10", cwd=checkout)
    assert finished.returncode == 2
    assert not (checkout / "cases/my_bug.py").exists()

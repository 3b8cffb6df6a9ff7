"""The package as users install it: from a wheel, from git, and beside an old torch on Python 3.8."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import uv
from support import ROOT, cells_of, gradcase, variables, verdicts_of, write_case
from support.sampling import first

from gradcase.environments.pinned import pinned_python

pytestmark = pytest.mark.real


def call(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def run_uv(*words):
    finished = call(uv.find_uv_bin(), *words, env=variables({"UV_SYSTEM_CERTS": 1}))
    assert finished.returncode == 0, finished.stderr


def make_venv(folder, python, *requirements, flags=()):
    run_uv("venv", "--python", python, *flags, folder)
    run_uv("pip", "install", "--python", folder, *requirements)
    return folder


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run_uv("build", ROOT, "--out-dir", folder)  # by way of the source distribution
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for part in ("harness", "cases", "locks", "results", "docker"):
        shutil.copytree(ROOT / part, folder / part)
    for part in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / part, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        call("git", *words, cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def beside_old_torch(tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("old") / "venv"
    return make_venv(
        folder, pinned_python("1.10").executable, wheel, "pytest", flags=["--system-site-packages"]
    )


@pytest.mark.parametrize("origin", first(["wheel", "git_url"], 1))
def test_the_main_job_works_outside_the_checkout(request, origin, tmp_path):
    venv = make_venv(tmp_path / "venv", sys.executable, request.getfixturevalue(origin))
    (work := tmp_path / "work").mkdir()
    before = snapshot(venv)
    env = variables(
        {"PYTHONDONTWRITEBYTECODE": 1}
    )  # for the host's own imports; the worker does not inherit it
    finished = call(
        venv / "bin/gradcase", "run", "mmseg_fpn_iadd", "--torch", "1.10", "--json", cwd=work, env=env
    )
    assert finished.returncode == 0, finished.stderr
    assert set(verdicts_of(finished).values()) == {("bug", "ok")}
    assert {"1.10.2-cpu.json", "README.md", "index.html"} <= {p.name for p in work.glob("gradcase-results/*")}
    assert "threedetr_dropout  [full: 1.10–" in call(venv / "bin/gradcase", "list", cwd=work, env=env).stdout
    assert call(venv / "bin/gradcase", "new", "mine", cwd=work, env=env).returncode == 0
    assert (work / "mine.py").exists()
    assert snapshot(venv) == before


def test_pytest_collects_cases_on_python_3_8(beside_old_torch, founding_checkout, tmp_path):
    pytest_there = [beside_old_torch / "bin/python", "-m", "pytest", "-p", "no:cacheprovider"]
    words = ["cases", "-k", "mmseg_fpn or threedetr", "--junitxml", tmp_path / "report.xml", "-rs"]
    finished = call(*pytest_there, *words, cwd=founding_checkout)
    assert "6 passed, 2 skipped" in finished.stdout, finished.stdout
    assert "this interpreter has no mmcv" in finished.stdout
    verdicts = {
        test.get("name"): test.find("properties/property").get("value")
        for test in ElementTree.parse(tmp_path / "report.xml").iter("testcase")
        if "threedetr" in test.get("classname")
    }
    assert verdicts == {"full-repro": "bug", "full-fix": "ok", "minimal-repro": "bug", "minimal-fix": "ok"}

    write_case(tmp_path, "a_detached", fix="y = y.detach() + x")
    write_case(tmp_path, "b_right")
    (tmp_path / "a_bystander.py").write_text('TEXT = """\n# /// script\n# [tool.gradcase]\n"""\n')
    stopped = call(*pytest_there, "-x", "a_bystander.py", "a_detached.py", "b_right.py", cwd=tmp_path)
    assert "1 failed, 1 passed" in stopped.stdout
    assert "a_detached.py::full-fix" in stopped.stdout
    assert "gradient of `x` is off" in stopped.stdout


@pytest.mark.weekly
def test_pytest_6_goes_on_working_and_can_explain(wheel, tmp_path):
    python = pinned_python("1.10").executable
    venv = make_venv(tmp_path / "venv", python, wheel, "pytest==6.2.5", flags=["--system-site-packages"])
    (tmp_path / "test_mine.py").write_text(
        "import torch\ndef test_right(): pass\n"
        "def test_wrong():\n    y = torch.ones(1).requires_grad_().exp()\n    y += 1\n    y.backward()\n"
    )
    for flags in ([], ["--gradcase-explain"]):
        finished = call(venv / "bin/pytest", "test_mine.py", *flags, cwd=tmp_path)
        assert "1 failed, 1 passed" in finished.stdout, finished.stdout + finished.stderr
        assert ("test_mine.py:5" in finished.stdout) == bool(flags)


def test_the_command_on_3_8_says_what_to_do(beside_old_torch):
    finished = call(beside_old_torch / "bin/gradcase", "list")
    assert finished.returncode == 2
    assert "needs Python 3.10" in finished.stderr


@pytest.mark.weekly
def test_your_own_interpreter_is_labelled_compared_and_left_alone(
    beside_old_torch, founding_checkout, tmp_path
):
    results = founding_checkout / "results"
    results.mkdir()
    shutil.copy(ROOT / "results/1.9.1-cpu.json", results)
    before = snapshot(beside_old_torch), snapshot(results)
    words = [
        "run",
        "threedetr_dropout",
        "mmseg_fpn_iadd",
        "--python",
        beside_old_torch / "bin/python",
        "--json",
    ]
    finished = gradcase(*words, cwd=founding_checkout)
    assert finished.returncode == 0, finished.stderr
    cell = cells_of(finished)["mmseg_fpn_iadd", "full", "1.10.2"]
    assert (cell["repro"], cell["reason"]) == ("n/a", "needs mmcv==1.4.0, and this interpreter has no mmcv")
    assert "nearest recorded release, 1.9.1" in finished.stderr
    assert "threedetr_dropout (full): repro was ok, and is bug" in finished.stderr
    assert (snapshot(beside_old_torch), snapshot(results)) == before

    assert gradcase(*words, "--results", tmp_path, cwd=founding_checkout).returncode == 0
    assert json.loads((tmp_path / "1.10.2-cpu-own.json").read_text())["provenance"]["backend"] == "own"


def test_an_interpreter_without_torch(tmp_path):
    run_uv("venv", "--python", sys.executable, tmp_path / "bare")
    finished = gradcase("run", "threedetr_dropout", "--python", tmp_path / "bare")
    assert finished.returncode == 3
    assert "No module named 'torch'" in finished.stderr

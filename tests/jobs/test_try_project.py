"""`gradcase try` on a repository: its package, its requirements and its tests."""

import json

import pytest
from support import gradcase

pytestmark = pytest.mark.real

PYPROJECT = '[project]\nname = "seg-lab"\nversion = "0.3"\ndependencies = ["torch==1.9.1", "einops==0.4.1"]\n'
MODEL = """\
import importlib.metadata
import einops, torch
VERSION = importlib.metadata.version("seg-lab")
def residual(x):
    y = x.relu()
    y += x
    return y
"""
TESTS = """\
import pytest, torch
from seglab import residual
def test_forward():
    assert residual(torch.ones(2)).sum() == 4
@pytest.mark.parametrize("size", [2, 3])
def test_backward(size):
    residual(torch.ones(size, requires_grad=True)).square().sum().backward()
def test_always_fails():
    assert torch.ones(1) == 2
def test_new_api():
    torch.concat([torch.ones(1)])
"""


@pytest.fixture
def project(tmp_path):
    files = {
        "pyproject.toml": PYPROJECT,
        "src/seglab/__init__.py": MODEL,
        "scripts/train.py": (
            "import seglab; assert (seglab.VERSION, seglab.einops.__version__) == ('0.3', '0.4.1')"
        ),
        "tests/test_model.py": TESTS,
    }
    for name, text in files.items():
        (path := tmp_path / "my projéct" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return tmp_path / "my projéct"


def test_a_script_imports_its_project_and_gets_its_libraries(project):
    finished = gradcase("try", "--torch", "1.10", "scripts/train.py", cwd=project)
    assert (finished.returncode, finished.stdout.split()) == (0, ["1.10", "ok"]), finished.stderr
    assert "torch==1.9.1 is ignored" in finished.stderr


@pytest.mark.weekly
def test_a_project_that_only_its_build_describes(project):
    (project / "pyproject.toml").unlink()
    (project / "setup.py").write_text(
        "from setuptools import setup\nsetup(name='seg-lab', version='0.3', package_dir={'': 'src'},"
        " install_requires=['torch', 'einops==0.4.1'])"
    )
    finished = gradcase("try", "--torch", "1.10", "-m", "scripts.train", cwd=project)
    assert (finished.returncode, finished.stdout.split()) == (0, ["1.10", "ok"]), finished.stderr


def test_requirements_as_people_write_them_and_pythonpath(project, tmp_path):
    (project / "more").mkdir()
    (project / "more/base.txt").write_text("six==1.15.0\nsix>1\nnvidia-cudnn-cu12==8.9.2.26\n-c pins.txt\n")
    (project / "more/pins.txt").write_text("toolz==0.11.1\n")
    lines = ["# ours", "torch==2.1.0+cu118  # the GPU build", "", "-e .", "-r more/base.txt", "toolz"]
    (project / "requirements.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/job.py").write_text(
        "import seglab, six, toolz\nassert (six.__version__, toolz.__version__) == ('1.15.0', '0.11.1')"
    )
    words = ["--torch", "1.10", "-r", "requirements.txt", "-m", "job"]
    finished = gradcase("try", *words, cwd=project, env={"PYTHONPATH": tmp_path / "extra"})
    assert (finished.returncode, finished.stdout.split()) == (0, ["1.10", "ok"]), finished.stderr
    assert "torch==2.1.0+cu118 is ignored" in finished.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "There is no file"), ("six=1", "cannot be read"), ("-r gone.txt", "gone.txt")],
)
def test_a_bad_requirements_file_is_refused_with_its_cause(project, text, cause):
    if text:
        (project / "r.txt").write_text(text)
    finished = gradcase("try", "--torch", "1.10", "-r", "r.txt", "scripts/train.py", cwd=project)
    assert finished.returncode == 2
    assert cause in finished.stderr


def test_each_test_that_changes_has_a_row_with_the_line_that_wrote(project):
    finished = gradcase(
        "try", "--bisect", "--torch", "1.9,1.10", "--json", "-m", "pytest", "tests", cwd=project
    )
    rows = {row["test"].partition("::")[2]: row for row in json.loads(finished.stdout)["tests"]}
    assert set(rows) == {"test_backward[2]", "test_backward[3]", "test_new_api"}
    assert rows["test_new_api"]["outcomes"] == {"1.9.1": "n/a", "1.10.2": "ok"}
    for row in (rows["test_backward[2]"], rows["test_backward[3]"]):
        assert row["first_bad"] == "1.10.2"
        assert row["write"] == {"file": "src/seglab/__init__.py", "line": 6, "source": "y += x"}
    assert finished.returncode == 1

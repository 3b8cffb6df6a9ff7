"""`gradcase export`, its answers in `list --json`, and `gradcase run` on somebody else's fix."""

import ast
import json
import re
import shutil

import pytest
from support import ROOT, cells_of, gradcase, verdicts_of, write_case

from gradcase.cases.faulty_program import faulty_program
from gradcase.cases.reading import read_case
from gradcase.cases.scripts import BLOCK


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "their scripts"
    assert gradcase("export", folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def listed():
    return json.loads(gradcase("list", "--json").stdout)["cases"]


def edited(source, folder, *pairs):
    text = source.read_text(encoding="utf-8")
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / source.name).write_text(text, encoding="utf-8")
    return folder / source.name


@pytest.mark.weekly
def test_every_program_is_exported_without_its_answer(exported, listed):
    files = [program["file"] for case in listed for program in case["programs"]]
    assert sorted(files) == sorted(path.relative_to(exported).as_posix() for path in exported.rglob("*.py"))
    for file in files:
        text = (exported / file).read_text(encoding="utf-8")
        tree = ast.parse(text, feature_version=(3, 8))
        assert not ast.get_docstring(tree)
        assert not re.search(r"\bfixed\b|def (minimal_)?(fix|reference)\b|  # ", BLOCK.sub("", text)), file
        assert not re.search(r"mechanism|title|report|expect|fix_pypi", BLOCK.search(text)[1]), file


def test_each_answer_is_a_line_of_the_script_or_of_a_library(exported, listed):
    for case in listed:
        assert case["write"]
        for program in case["programs"]:
            write = program["write"]
            assert program["releases"], program["file"]
            if write["file"] == program["file"]:
                lines = (exported / program["file"]).read_text(encoding="utf-8").split("\n")
                assert lines[write["line"] - 1].strip() == write["source"]
            else:
                assert program["level"] == "full"


@pytest.mark.parametrize(
    ("written", "left"),
    [
        ("if fixed:\n    y = y + x\nelse:\n    y += x", "y += x"),
        ("if not fixed:\n    y += x", "y += x"),
        ("if fixed:\n    y = y.clone()\ny += x", "y += x"),
        ("y = torch.dropout(y, inplace=not fixed)", "y = torch.dropout(y, inplace=True)"),
        ("z = y.clone() if fixed and x.dim() else y", "z = y"),
        ("if fixed or x.dim():\n    y += x", "if x.dim():\n    y += x"),
        ("for _ in x:\n    if self.fixed:\n        y = y.clone()", "for _ in x:\n    pass"),
        ("self.a, self.fixed = x, fixed", "self.a = x"),
        ("y = Layer(x, fixed)(y, fixed=False)", "y = Layer(x)(y)"),
        ("def copy():\n    'Why.'\ny = copy() if fixed else y  # a hint", "y = y"),
    ],
)
def test_the_flag_leaves_no_trace(tmp_path, written, left):
    found, wanted = (read_case(write_case(tmp_path, "a", repro=each)) for each in (written, left))
    assert faulty_program(found, "full").code == faulty_program(wanted, "full").code


def test_an_edited_script_is_never_overwritten(tmp_path):
    assert gradcase("export", tmp_path, "torch_gan_step_order").returncode == 0
    assert gradcase("export", tmp_path, "TORCH_GAN_STEP_ORDER").returncode == 0
    (tmp_path / "torch_gan_step_order.py").write_text("mine")
    finished = gradcase("export", tmp_path, "vqvae2_skip_relu", "torch_gan_step_order")
    assert finished.returncode == 2
    assert "Nothing was written" in finished.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("torch_gan_step_order.py", "mine")
    ]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("torch_gan_step_order", "def build(", "def make(", "defines no build(device)"),
        ("torch_gan_step_order", '"torch_gan_step_order"', '"gone"', "not in this corpus"),
        ("torch_gan_step_order", '"full"', '"minimal"', "has no minimal level"),
        ("torch_gan_step_order", "import torch\n", "import torch(\n", "not valid Python"),
        ("torch_func_grad_batchnorm", "'check': check", "'check': None", "`check`"),
    ],
)
def test_a_script_that_cannot_be_judged_is_refused(exported, tmp_path, name, old, new, cause):
    finished = gradcase("run", edited(exported / f"{name}.py", tmp_path, (old, new)))
    assert finished.returncode == 2
    assert cause in finished.stderr


@pytest.mark.real
def test_other_peoples_fixes_get_the_cases_own_proof(exported, tmp_path):
    loud, silent = (
        exported / "minimal" / f"{n}.py" for n in ("timm_asymmetric_loss", "captum_layer_activation")
    )
    write, keep = "one_hot.mul_(0.9).add_(0.02)", "kept.append(output)"
    attempts = {
        "unchanged": (loud, write, write, "bug"),
        "right": (loud, write, "one_hot = one_hot * 0.9 + 0.02", "ok"),
        "hidden": (loud, write, "one_hot.data.mul_(0.9).add_(0.02)", "wrong"),
        "dropped": (loud, write, "pass", "wrong"),
        "cloned": (silent, keep, "kept.append(output.clone())", "ok"),
        "detached": (silent, keep, "kept.append(output.detach())", "bug"),
    }
    for name, (source, old, new, _) in attempts.items():
        edited(source, tmp_path, (old, new)).rename(tmp_path / f"{name}.py")
    windows = tmp_path / "right.py"
    windows.write_bytes(b"\xef\xbb\xbf" + windows.read_bytes().replace(b"\n", b"\r\n"))
    finished = gradcase("run", tmp_path, "--torch", "1.10", "--json", "--results", tmp_path / "results")
    assert finished.returncode == 1
    assert verdicts_of(finished) == {(n, "minimal", "1.10.2"): ("bug", a[3]) for n, a in attempts.items()}
    assert not (tmp_path / "results").exists()


@pytest.mark.real
def test_a_fix_may_be_another_version_of_the_library(exported, tmp_path):
    script = edited(exported / "timm_asymmetric_loss.py", tmp_path, ("timm==0.6.13", "timm==0.9.0"))
    finished = gradcase("run", script, "--torch", "1.10", "--json")
    assert finished.returncode == 0
    (cell,) = cells_of(finished).values()
    assert cell["details"]["fix"]["versions"] == {"timm": "0.9.0"}


@pytest.mark.real
def test_passing_on_a_release_without_the_bug_is_no_success(exported):
    finished = gradcase("run", exported / "threedetr_dropout.py", "--torch", "1.9")
    assert finished.returncode == 1
    assert "is not judged" in finished.stdout


@pytest.mark.weekly
@pytest.mark.real
def test_explain_runs_an_exported_script_with_its_locked_libraries(exported, listed, tmp_path):
    """mmcv has no wheel, so the script's own list of dependencies could not be installed."""
    shutil.copy(exported / "mmseg_fpn_iadd.py", tmp_path)
    finished = gradcase("explain", "--json", "--torch", "1.10", tmp_path / "mmseg_fpn_iadd.py", cwd=ROOT)
    (finding,) = json.loads(finished.stdout)["findings"]
    answer = next(case for case in listed if case["case"] == "mmseg_fpn_iadd")["write"]
    assert finding["write"]["file"].endswith(answer["file"])
    assert finding["write"]["line"] == answer["line"]

"""What users stored with, and wrote against, each release.

Each archive is `git archive COMMIT cases locks 'results/*.json'`, and is never made again.
"""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from support import ROOT, gradcase, verdicts_of
from support.sampling import first

from gradcase.environments.locks.folder import LockFolder
from gradcase.results import files

FLAGS = {
    "run": "torch backend device prune build json python results force jobs repeat no-fork slurm",
    "list": "results",
    "show": "results",
    "match": "json",
    "explain": "python torch steps no-content-checks json",
    "try": "torch backend device prune build with timeout yes bisect markdown json",
    "new": "from torch backend device prune build with timeout yes",
    "report": "results",
    "lock": "torch device force",
    "envs": "remove",
}


# The rows of its matrix, and cases of which most rely on a limit of the proof that they could not state.
RELEASES = {
    "f61cc2a": (
        25 * 65,
        "torch_gan_step_order torch_optimizer_state_alias mmseg_fpn_iadd solov2_mask_head_iadd "
        "threedetr_dropout torch_checkpoint_batchnorm shap_resnet_hooks titans_memory_heads "
        "torch_compile_index_add torch_fused_adam_step_order torchcam_densenet_hook "
        "transformers_owlvit_normalize",
    ),
    "c6c5baa": (24 * 216 + 65, "kornia_dilation_element threedetr_dropout transformers_label_smoother"),
}


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def stored(tmp_path, release):
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.tar.xz"), tmp_path)
    return tmp_path


def test_its_results_open_whole_and_none_is_stale(stored, release):
    assert gradcase("report", cwd=stored).returncode == 0
    with (stored / "results/matrix.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    assert len(rows) == RELEASES[release][0]
    assert {row["stale"] for row in rows if row["device"] == "cpu"} == {"false"}
    for path in files.results_files(stored / "results"):
        before, file = path.read_bytes(), files.read_file(path)
        files.record(path.parent, file.cells[:1], file.provenance_of(file.cells[0]))
        assert json.loads(path.read_bytes())["cells"] == json.loads(before)["cells"]


def test_its_locks_open(stored):
    locks = LockFolder(stored / "locks")
    columns = [locks.column(torch, device) for torch in locks.releases("all") for device in ("cpu", "cuda")]
    assert len({column.id for column in columns}) == 48


@pytest.mark.real
def test_its_cases_keep_their_verdicts(stored, release):
    some = first(RELEASES[release][1].split(), 2)
    before = files.read_file(stored / "results/2.13.0-cpu.json").cells
    finished = gradcase("run", *some, "--torch", "2.13", "--json", cwd=stored)
    assert verdicts_of(finished) == {
        (c.case, c.level, c.torch): (c.repro, c.fix) for c in before if c.case in some
    }


@pytest.mark.parametrize("command", FLAGS)
def test_its_flags_remain(command):
    assert set(FLAGS[command].split()) <= set(re.findall(r"--([\w-]+)", gradcase(command, "--help").stdout))


def test_its_nox_sessions_remain():
    sessions = re.findall(r"(?m)^def (\w+)\(session", (ROOT / "noxfile.py").read_text())
    assert {"cases", "gpu", "new", "tests", "lint", "types", "workflows", "bench"} <= set(sessions)

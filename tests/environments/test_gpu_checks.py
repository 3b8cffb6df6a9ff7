"""No silent fallback. The cards are played by a script in nvidia-smi's place; the locks are the real ones."""

import json
import os
import subprocess

import pytest
from support import ROOT, fake_gpu, gradcase, verdicts_of, write_case

from gradcase.cases.corpus import load_corpus
from gradcase.environments import gpu
from gradcase.environments.locks.folder import LockFolder
from gradcase.environments.pinned import pinned_python
from gradcase.launch.observations import make_task

LOCKS = LockFolder(ROOT / "locks")
V100, A100, H100, B200 = (gpu.Gpu("card", "580.1", level) for level in ((7, 0), (8, 0), (9, 0), (10, 0)))


@pytest.mark.parametrize(
    ("torch", "card", "drivable"),
    [
        ("1.12.1", V100, True),
        ("1.12.1", A100, False),
        ("1.10.2", A100, True),
        ("2.5.1", H100, True),
        ("2.5.1", B200, False),
        ("2.16.0", B200, True),
        ("2.16.0", V100, False),
        ("2.16.0", A100._replace(driver="535.104.05"), False),
    ],
)
def test_which_builds_drive_which_cards(torch, card, drivable):
    assert gpu.can_drive(LOCKS.column(torch, "cuda"), [card]) == drivable


def test_no_gpu(checkout, tmp_path):
    finished = gradcase("run", "--device", "cuda", cwd=checkout, env={"PATH": tmp_path})
    assert finished.returncode == 3
    assert "no NVIDIA GPU" in finished.stderr
    assert not list(checkout.glob("results/*.json"))


def test_no_engine(checkout, tmp_path):
    finished = gradcase(
        "run", "--backend", "docker", cwd=checkout, env={"PATH": tmp_path, "GRADCASE_ENGINE": ""}
    )
    assert finished.returncode == 3
    assert "no container engine" in finished.stderr


def test_a_card_without_kernels_is_refused_before_any_download(checkout, tmp_path):
    env = {**fake_gpu(tmp_path), "GRADCASE_CACHE": tmp_path / "cache"}
    finished = gradcase("run", "--device", "cuda", "--torch", "1.12", "--json", cwd=checkout, env=env)
    assert finished.returncode == 3
    assert "no kernels for the NVIDIA A100 (sm_80)" in finished.stderr
    assert set(verdicts_of(finished).values()) == {("setup-failed", "setup-failed")}
    assert "Installing" not in finished.stderr
    assert "gpu" not in json.loads((checkout / "results/1.12.1-cuda.json").read_text())["provenance"]


@pytest.mark.real
def test_a_cpu_build_never_answers_for_a_gpu(checkout, tmp_path):
    words = [
        "run",
        "--device",
        "cuda",
        "--python",
        pinned_python("1.10").executable,
        "--results",
        tmp_path / "r",
    ]
    finished = gradcase(*words, cwd=checkout, env=fake_gpu(tmp_path))
    assert finished.returncode == 3
    assert "a build without CUDA" in finished.stderr
    assert not os.path.exists(tmp_path / "r")


def test_cuda_cells_never_fork():
    for case in load_corpus(ROOT / "cases"):
        assert not make_task(case, "full", "repro", "cuda", path="").fork


@pytest.mark.real
def test_plain_torch_levels_keep_their_tensors_on_the_given_device(tmp_path):
    careless = write_case(tmp_path, "careless", fix="y = y + torch.ones(8)")
    words = [
        f"{case.path}:{function}"
        for case in load_corpus(ROOT / "cases")
        for name, level in case.levels.items()
        for role in ("repro", "fix", "reference")
        if not level.requirements("repro") and (function := case.function(name, role))
    ]
    python = pinned_python("2.13")
    command = [python.executable, ROOT / "tests/corpus/on_meta_device.py", f"{careless}:fix", *words]
    printed = subprocess.check_output(command, env=python.variables, cwd=tmp_path, text=True)
    outcomes = json.loads(printed.splitlines()[-1])
    assert [word for word, outcome in outcomes.items() if outcome.startswith("mixed")] == [f"{careless}:fix"]
    assert list(outcomes.values()).count("finished") > len(words) / 2

"""No silent fallback. The cards are played by a script in nvidia-smi's place; the locks are the real ones."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import ROOT, fake_gpu, gradcase, verdicts_of, write_case

from gradcase.cases.corpus import load_corpus
from gradcase.environments import gpu
from gradcase.environments.local.backend import LocalEnvironment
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


@pytest.mark.parametrize(
    ("visible", "name", "uuids"),
    [
        ("1", "H100", ["GPU-b2c3"]),
        ("GPU-b2", "H100", ["GPU-b2c3"]),
        ("GPU-a1c3, 1", "V100", ["GPU-a1c3", "GPU-b2c3"]),
        ("MIG-77", "V100", ["MIG-77"]),
    ],
)
def test_a_card_is_found_by_its_number_or_its_uuid(monkeypatch, tmp_path, visible, name, uuids):
    monkeypatch.setenv(
        "PATH", fake_gpu(tmp_path, "GPU-a1c3, V100, 580.1, 7.0", "GPU-b2c3, H100, 580.1, 9.0")["PATH"]
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert ([card.name for card in gpu.find_gpus()], gpu.visible_uuids()) == ([name], uuids)


def test_a_cuda_build_keeps_only_the_drivers_folder(monkeypatch, tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/toolkit::{tmp_path}")
    backend = SimpleNamespace(name="local", prefix=lambda *_: tmp_path, store=SimpleNamespace(root=tmp_path))
    kept = [
        LocalEnvironment(backend, LOCKS.column("2.13.0", build))
        .launch(None, {})
        .variables.get("LD_LIBRARY_PATH")
        for build in ("cuda", "cpu")
    ]
    assert kept == [str(tmp_path), None]


def test_the_server_leaves_cuda_to_a_child_and_keeps_the_drivers_cache(tmp_path):
    (tmp_path / "torch.py").write_text(
        "import os\nfrom unittest.mock import Mock\n"
        "__version__, version, ones = '1.10', Mock(cuda='11.2'), Mock()\n"
        "cuda = Mock(get_device_name=lambda: str(os.getpid()))\n"
    )
    program = (
        "import os; from gradcase.guest.worker.provenance import describe\n"
        "print(describe('cuda', [])['provenance']['gpu'], os.getpid(), os.environ['CUDA_CACHE_PATH'])"
    )
    env = {"HOME": str(tmp_path), "PATH": ""}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=env, text=True)
    toucher, server, cache = printed.split()
    assert toucher != server
    assert cache == f"{tmp_path}/.nv/ComputeCache"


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
    assert "the NVIDIA A100 can run torch 1.9–1.10, 1.13–2.16." in finished.stderr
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


@pytest.mark.weekly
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


def test_triton_is_led_to_a_driver_that_only_ldconfig_knows(tmp_path, monkeypatch):
    (driver := tmp_path / "libcuda.so.1").touch()
    (tmp_path / "ldconfig").write_text(f"#!/bin/sh\necho '\tlibcuda.so.1 (libc6,x86-64) => {driver}'\n")
    (tmp_path / "ldconfig").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(gpu, "_driver_known_to_ldconfig", gpu._driver_known_to_ldconfig.__wrapped__)
    variables = gpu.driver_variables(tmp_path / "cache")
    assert "LD_LIBRARY_PATH" not in variables, "the system's folder would replace locked libraries"
    assert os.path.samefile(f"{variables['TRITON_LIBCUDA_PATH']}/libcuda.so", driver)

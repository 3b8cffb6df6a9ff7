"""What a GPU does, as far as a CPU can imitate it."""

import json
import re
import subprocess

import pytest
from support import FOUNDING, ROOT, gradcase
from support.explaining import script

from gradcase.environments.pinned import pinned_python

pytestmark = pytest.mark.real

TRAINING = """\
import torch
{before}
first, second = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
{after}
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], 0.1)
for step in range(4):
    x = torch.randn(16, 8)
    y = first(x).sigmoid()
    kept = {kept}
    y += second(x)
    optimizer.zero_grad()
    (y.square().mean() + kept.square().mean()).backward()
    optimizer.step()
"""
NOISE = """\
noise = torch.Generator().manual_seed(int.from_bytes(open("/dev/urandom", "rb").read(4), "big"))
first.weight.register_hook(lambda g: g * (1 + {} * torch.randn(g.shape, generator=noise)))
"""


def fixed(folder, before="", after="", kept="x"):
    script(folder, TRAINING.format(before=before, after=after, kept=kept))
    return json.loads(gradcase("fix", "--json", "--torch", "1.10", "train.py", cwd=folder).stdout)


@pytest.mark.weekly
@pytest.mark.parametrize(
    ("noise", "before", "said"),
    [
        (3e-5, "", r"to (0.0001|\de-05) .* noise between two reference runs: \de-05, in float32"),
        (2e-3, "torch.nn.Identity()(torch.ones(1).bfloat16())", r"to 0\.0\d+ .* in half precision"),
    ],
    ids=["float32", "half"],
)
def test_the_tolerance_follows_the_noise(tmp_path, noise, before, said):
    answer = fixed(tmp_path, before, NOISE.format(noise))
    assert (answer["outcome"], "+    y = y + second(x)" in answer["diff"]) == ("verified", True)
    assert re.search(said, answer["reason"]), answer["reason"]


def test_more_noise_than_rounding_explains_verifies_nothing(tmp_path):
    assert fixed(tmp_path, after=NOISE.format(2e-3))["outcome"] == "unverified"


@pytest.mark.parametrize(
    "imitation",
    [{"after": NOISE.format(3e-5)}, {"before": "torch.Tensor.double = None"}],
    ids=["noise", "no float64"],
)
def test_a_patch_that_changes_the_numbers_stays_a_choice(tmp_path, imitation):
    answer = fixed(tmp_path, kept="y", **imitation)
    assert answer["outcome"] == "unverified"
    assert {"out-of-place", "as-written"} <= {choice["name"] for choice in answer["choices"]}


@pytest.mark.weekly
def test_compared_runs_have_deterministic_kernels(tmp_path):
    text = """\
        import os, torch
        torch.backends.cudnn.benchmark = True
        torch.ones(1, requires_grad=True).sum().backward()
        cudnn = torch.backends.cudnn
        print(cudnn.benchmark, cudnn.deterministic, torch.are_deterministic_algorithms_enabled())
        print(os.environ["CUBLAS_WORKSPACE_CONFIG"])
    """
    script(tmp_path, text)
    finished = gradcase("try", "--compare", "--json", "--torch", "1.13,2.13", "train.py", cwd=tmp_path)
    for run in json.loads(finished.stdout)["runs"]:
        with open(run["log"]) as log:
            assert log.read().split() == ["False", "True", "True", ":4096:8"]


def test_every_saved_argument_that_a_kernel_changes_is_in_the_table():
    """torch's schemas mark some as written, and the others have telling names."""
    program = r"""
import pathlib, re, runpy, sys, types, torchgen
changes = runpy.run_path(sys.argv[1])["changes_by_design"]
text = (pathlib.Path(torchgen.__file__).parent / "packaged/autograd/derivatives.yaml").read_text()
for entry in text.split("\n- name: ")[1:]:
    head, _, formulas = entry.partition("\n")
    name = head.partition("(")[0]
    node = types.SimpleNamespace(name=lambda: name.title().replace("_", ""))
    for is_written, argument in re.findall(r"Tensor(\(\w!\))?\?? (\w+)", head.partition("->")[0]):
        is_state = is_written or re.match("running_|reserve|noise|dropout_state", argument)
        is_saved = argument != "self" and re.search(rf"\b{argument}\b", re.sub("#.*", "", formulas))
        if is_state and is_saved and not re.search("no_training|no_update", name):
            print(name, argument, changes(node, f"_saved_{argument}"))
"""
    python = pinned_python("2.13")
    table = ROOT / "harness/gradcase/guest/torch_api/kernels.py"
    rows = subprocess.check_output([python.executable, "-c", program, table], env=python.variables, text=True)
    assert "_cudnn_rnn dropout_state True" in rows
    assert "False" not in rows, rows


@pytest.mark.weekly
@pytest.mark.parametrize(("release", "lacking"), [("1.10", ["checkpoint"]), ("1.13", [])])
def test_the_gpu_check_can_be_rehearsed_on_the_cpu(founding_checkout, release, lacking):
    python = pinned_python(release).executable
    finished = gradcase(
        "check-gpu", "--device", "cpu", "--python", python, "--minutes=30", cwd=founding_checkout
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    folder = founding_checkout / "gradcase-results"
    (cells,) = (json.loads(path.read_text())["cells"] for path in folder.glob(f"{release}.*-cpu-own.json"))
    assert {cell["case"] for cell in cells if cell["repro"] != "n/a"} == set(FOUNDING)
    (text,) = (path.read_text() for path in (folder / "checks").glob(f"{release}.*"))
    outcomes = {(check["feature"], check["outcome"]) for check in json.loads(text)["checks"]}
    assert outcomes == {
        *((feature, "right") for feature in {"rnn", "autocast", "checkpoint", "atomics"} - {*lacking}),
        *((feature, "not-run") for feature in ("fused", "compile", "cuda-graphs", *lacking)),
    }
    assert set(json.loads(text)["step_seconds"]) == {"plain", "explain"}
    assert "/" not in text


def test_the_gpu_check_stops_at_once_without_a_gpu(founding_checkout):
    python = pinned_python("1.10").executable
    finished = gradcase(
        "check-gpu", "--python", python, cwd=founding_checkout, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert (finished.returncode, (founding_checkout / "results").exists()) == (3, False)

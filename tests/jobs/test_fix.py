"""`gradcase fix` in real projects, and what it must leave alone."""

import json
import re
import subprocess
import textwrap
from pathlib import Path

import pytest
from support import gradcase

pytestmark = pytest.mark.real

BUG = """\
import torch
x = torch.randn(3, requires_grad=True)
y = x.exp()
y += 1
y.sum().backward()
"""
FIXED = BUG.replace("y += 1", "y = y + 1")


def fix(folder, *words, **options):
    finished = gradcase("fix", "--torch", "1.10", "--json", *words, cwd=folder, **options)
    assert finished.stdout, finished.stderr
    return finished.returncode, json.loads(finished.stdout)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def test_the_diff_applies_to_a_file_as_windows_saves_it(tmp_path):
    def as_saved(text):
        return text.replace("y = x", "# größer\ny = x").rstrip().replace("\n", "\r\n").encode("utf-8-sig")

    path = tmp_path / "my runs" / "träin it.py"
    path.parent.mkdir()
    path.write_bytes(as_saved(BUG))
    status, answer = fix(tmp_path, "my runs/träin it.py")
    assert (status, answer["outcome"], path.read_bytes()) == (1, "verified", as_saved(BUG))
    subprocess.run(["git", "apply"], input=answer["diff"].encode(), cwd=tmp_path, check=True)
    assert path.read_bytes() == as_saved(FIXED)


def test_its_runs_leave_checkpoints_and_logs_alone(tmp_path):
    project, large = tmp_path / "project", tmp_path / "project/large.pt"
    saving = f"""
        import os, pathlib, shutil
        assert open("../data.txt").read() == "data" and open("log.txt").read() == "old"
        for path in ("best.pt", {str(project / "best.pt")!r}, "large.pt", "../outside.pt"):
            torch.save(x, path)
            assert torch.equal(torch.load(path), x)
        print("new", file=open({str(project / "log.txt")!r}, "a"))
        (pathlib.Path(__file__).parent / "made.txt").write_text("new")
        shutil.rmtree({str(project / "runs")!r})
        os.replace("made.txt", "best.pt")
    """
    old = dict.fromkeys(["project/best.pt", "project/log.txt", "project/runs/1", "outside.pt"], "old")
    write(tmp_path, {**old, "data.txt": "data", "project/train.py": BUG + textwrap.dedent(saving)})
    with large.open("wb") as sparse:
        sparse.truncate(70_000_000)
    before = files(tmp_path)
    status, answer = fix(project, "train.py")
    assert (status, answer["outcome"]) == (1, "verified"), answer["reason"]
    assert files(tmp_path) == before


def test_a_helper_with_many_callers_in_a_package(tmp_path):
    helper = "def shift(y):\n    y -= 0.5  # centre it\n    return y\n"
    train = """\
        import sys, torch
        from net.helpers import shift
        x = torch.randn(3, requires_grad=True)
        while True:
            (shift(x.exp()) * shift(x.tanh()) * float(sys.argv[2])).sum().backward()
    """
    write(tmp_path, {"net/helpers.py": helper, "net/train.py": train})
    (tmp_path / "net/helpers.py").chmod(0o750)
    status, answer = fix(tmp_path, "--steps", "3", "--write", "-m", "net.train", "--lr", "0.1")
    assert (status, answer["written"]) == (0, True)
    assert "backward passes 1 to 3" in answer["reason"]
    assert (tmp_path / "net/helpers.py").read_text() == helper.replace("y -= 0.5", "y = y - 0.5")
    assert (tmp_path / "net/helpers.py").stat().st_mode & 0o777 == 0o750


def test_a_file_that_changed_meanwhile_is_not_written(tmp_path):
    path = tmp_path / "train.py"
    path.write_text(f"{BUG}import os\nos.system('echo >> {path}')\n")
    finished = gradcase("fix", "--torch", "1.10", "--write", "--unconfined", "train.py", cwd=tmp_path)
    assert finished.returncode == 2
    assert "changed while the patch was being verified" in finished.stderr
    assert "y += 1" in path.read_text()


def test_an_installed_library_is_never_edited_and_gets_its_one_line_patch(tmp_path):
    gradcase("export", tmp_path, "torchgan_residual_relu")
    status, answer = fix(tmp_path, "--write", "torchgan_residual_relu.py")
    changed = [" ".join(line.split()) for line in answer["library_diff"].splitlines() if line[0] in "+-"]
    assert changed == [
        "--- a/torchgan/layers/residual.py",
        "+++ b/torchgan/layers/residual.py",
        "- out += x",
        "+ out = out + x",
    ]
    assert "torchgan==0.0.5 mends this line" in answer["reason"]
    assert (status, answer["outcome"], answer["diff"], answer["written"]) == (1, "unverified", None, False)
    assert [each["workaround"] for each in answer["choices"]] == [True]
    library = re.search(r"write at (.*residual\.py):", answer["reason"])[1]
    assert "out = out + x" not in Path(library).read_text()


def test_another_failure_is_status_4(tmp_path):
    write(tmp_path, {"train.py": "import torch\ntorch.ones(2) @ torch.ones(3)\n"})
    status, answer = fix(tmp_path, "train.py")
    assert (status, answer["outcome"], answer["diff"]) == (4, "none", None)


def test_every_rank_of_torchrun_is_compared(tmp_path):
    train = """\
        import torch
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.BatchNorm1d(2))
        (model(torch.randn(4, 2)).exp() + model(torch.randn(4, 2)).exp()).sum().backward()
    """
    write(tmp_path, {"train.py": train})
    torchrun = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--monitor_interval=0.2"]
    rendezvous = ["--rdzv_backend=c10d", "--rdzv_endpoint=localhost:0"]
    _, answer = fix(tmp_path, *torchrun, *rendezvous, "train.py")
    assert answer["outcome"] == "verified", answer["reason"]
    assert "broadcast_buffers=False" in answer["diff"]


@pytest.mark.weekly
@pytest.mark.parametrize("release", ["1.9", "1.10", "2.13"])
def test_a_program_may_script_what_the_reference_run_stands_in_for(tmp_path, release):
    (tmp_path / "train.py").write_text(
        "import torch\n"
        "@torch.jit.script\n"
        "def first(x):\n    return torch.unbind(x)[0] + torch.split(x, 1)[0] + torch.chunk(x, 2)[0]\n"
        "torch.jit.script(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Dropout()))\n"
        "y = first(torch.ones(2, requires_grad=True)).exp()\ny += 1\ny.backward()\n"
    )
    finished = gradcase("fix", "--torch", release, "--json", "train.py", cwd=tmp_path)
    assert json.loads(finished.stdout)["outcome"] == "verified", finished.stdout


def test_nothing_checked_is_not_clean(tmp_path):
    write(tmp_path, {"train.py": "import torch\nfor batch in []:\n    batch.sum().backward()\n"})
    status, answer = fix(tmp_path, "train.py")
    assert (status, answer["outcome"]) == (4, "none")


def test_tensors_that_cannot_be_read_do_not_agree(tmp_path):
    refusal = (
        "import torch\ndef refuse(*_):\n    raise TypeError('no float64')\n"
        "torch.Tensor.double = torch.Tensor.to = refuse\n"
    )
    write(tmp_path, {"train.py": refusal + BUG})
    _, answer = fix(tmp_path, "train.py")
    assert answer["outcome"] == "unverified"
    assert "cannot be read" in answer["reason"]

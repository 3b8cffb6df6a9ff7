"""`explain -- COMMAND` and `fix -- COMMAND`, with real shells and launchers."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import gradcase, missing
from support.explaining import BUG, script, written_lines
from support.sampling import first

from gradcase.environments.pinned import pinned_python

pytestmark = pytest.mark.real

TRAINING = """\
import torch
{setup}
    model = torch.nn.Linear(3, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    {wrap}
    for step in range(3):
        x = torch.randn(4, 3)
        y = model(x).sigmoid()
        y += x
        optimizer.zero_grad()
        {backward}(y.square().mean())
        optimizer.step()
{end}
"""
PLAIN = {"setup": "def main():", "wrap": "", "backward": "torch.autograd.backward", "end": "main()"}
SHELL_LINES = [
    "python train.py",
    "export PYTHONPATH=$PWD; {python} train.py",
    "PYTHONPATH=. python train.py | tee log",
    "cd / && python $OLDPWD/train.py; echo done",
]
LAUNCHERS = {
    "torchrun": (
        ["torchrun", "--standalone", "--nproc_per_node=2", "train.py"],
        {
            "setup": "def main():\n    torch.distributed.init_process_group('gloo')",
            "wrap": "model = torch.nn.parallel.DistributedDataParallel(model)",
        },
    ),
    "accelerate": (
        ["accelerate", "launch", "--cpu", "train.py"],
        {
            "setup": "import accelerate\ndef main():\n    it = accelerate.Accelerator()",
            "wrap": "model, optimizer = it.prepare(model, optimizer)",
            "backward": "it.backward",
        },
    ),
    "lightning": (["bash", "-c", "python train.py"], None),
    "hydra": (
        ["python", "train.py", "hydra.job.chdir=true"],
        {
            "setup": "import hydra, logging\n@hydra.main(version_base=None)\ndef main(config):",
            "wrap": "logging.info('begun'); open('notes.txt', 'w').write('begun')",
        },
    ),
}
LIGHTNING = """\
import pytorch_lightning as pl, torch
class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3)
    def training_step(self, x, _):
        y = self.layer(x).sigmoid()
        y += x
        return y.square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
pl.Trainer(max_epochs=1).fit(Model(), torch.utils.data.DataLoader(torch.randn(8, 3), 2))
"""
LIBRARIES = {
    "accelerate": ["--with=accelerate<2"],
    "lightning": ["--with=pytorch-lightning<3"],
    "hydra": ["--with=hydra-core"],
}


@pytest.fixture(scope="module")
def python():
    return pinned_python("1.10").executable


@pytest.mark.parametrize("line", first(SHELL_LINES, 2))
def test_python_is_traced_below_a_shell(tmp_path, python, line):
    script(tmp_path, BUG)
    script(tmp_path, line.format(python=python), "run.sh")
    finished = gradcase("explain", "--json", "--python", python, "--", "bash", "run.sh", cwd=tmp_path)
    assert (finished.returncode, written_lines(finished)) == (1, [4])


@pytest.mark.weekly
@pytest.mark.parametrize("tool", ["uv", "make"])
def test_fix_patches_through_a_runner_with_an_interpreter_of_its_own(tmp_path, python, tool):
    program = shutil.which(tool) or shutil.which(tool, path=Path(sys.executable).parent) or missing(tool)
    path = script(tmp_path, TRAINING.format(**PLAIN))
    script(tmp_path, f"train:\n\t{python} train.py\n\techo trained > done.txt\n", "Makefile")
    words = ["train"] if tool == "make" else ["run", "--no-project", "--python", python, "train.py"]
    finished = gradcase("fix", "--write", "--", program, *words, cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "y = y + x" in path.read_text()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["Makefile", "train.py"]


@pytest.mark.weekly
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_real_launcher(tmp_path, launcher):
    command, parts = LAUNCHERS[launcher]
    text = script(tmp_path, TRAINING.format(**{**PLAIN, **parts}) if parts else LIGHTNING).read_text()
    where = ["--json", "--torch", "1.13", *LIBRARIES.get(launcher, ()), "--", *command]
    answer = json.loads(gradcase("fix", *where, cwd=tmp_path).stdout)
    assert answer["outcome"] == "verified", answer["reason"]
    assert "+        y = y + x" in answer["diff"]
    assert [each.name for each in tmp_path.iterdir()] == ["train.py"]
    finished = gradcase("explain", *where, cwd=tmp_path)
    assert written_lines(finished) == [text.splitlines().index("        y += x") + 1]


@pytest.mark.parametrize("command", ["explain", "fix"])
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("true", "no Python process that imports torch"),
        ("python -I train.py || true", "no Python process that imports torch"),
        ("python -c 'import torch; 1 / 0'; echo done", "a reason other than an in-place write"),
    ],
)
def test_a_command_that_shows_nothing_is_never_clean(tmp_path, python, command, line, said):
    script(tmp_path, BUG)
    finished = gradcase(command, "--python", python, "--", "sh", "-c", line, cwd=tmp_path)
    assert (finished.returncode, said in finished.stdout) == (4, True), finished.stdout
    assert "1 / 0" in line or "No findings" not in finished.stdout


@pytest.mark.parametrize(
    ("words", "said"),
    [(["run.sh", "a b"], "explain -- run.sh 'a b'"), (["--", "nowhere"], "not a program on PATH")],
)
def test_a_command_that_cannot_be_run_gets_the_next_step(tmp_path, words, said):
    script(tmp_path, "true", "run.sh")
    finished = gradcase("explain", *words, cwd=tmp_path)
    assert (finished.returncode, said in finished.stderr) == (2, True), finished.stderr

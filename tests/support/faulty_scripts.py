"""The scripts in jobs/faulty_scripts.txt, and a way to run one plainly."""

import re
import subprocess
from typing import NamedTuple

from gradcase.environments.pinned import pinned_python
from support import ROOT

PRELUDE = """\
import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(1)
X, Y = torch.randn(8, 4), torch.randn(8, 1)


def show(*models):
    print([round(p.square().sum().item(), 4) for model in models for p in model.parameters()])


def fit(model, forward=None, steps=4):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        ((forward or model)(X) - Y).square().mean().backward()
        optimizer.step()
    show(model)


"""


class Script(NamedTuple):
    name: str
    outcome: str
    text: str

    @property
    def faulty(self):
        return PRELUDE + re.sub(r"  # right: .*", "", self.text)

    @property
    def right(self):
        def solved(line):
            return "\n".join(line[1] + part for part in line[2].split("; "))

        return PRELUDE + re.sub(r"(?m)^( *).*  # right: (.*)", solved, self.text)


_SECTIONS = re.split(r"(?m)^=== (\w+) ([\w-]+)\n", (ROOT / "tests/jobs/faulty_scripts.txt").read_text())[1:]
SCRIPTS = {name: Script(name, *rest) for name, *rest in zip(*[iter(_SECTIONS)] * 3)}


def printed_numbers(path, release):
    """None if it fails."""
    python = pinned_python(release)
    finished = subprocess.run(
        [python.executable, path], env=python.variables, cwd=path.parent, capture_output=True, text=True
    )
    steady = re.sub(r"took .*", "", finished.stdout)
    return None if finished.returncode else [float(number) for number in re.findall(r"-?\d+\.\d+", steady)]

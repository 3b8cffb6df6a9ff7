"""The peak memory and the CPU time of `gradcase fix` on a large model, against one plain run of its steps."""

from __future__ import annotations

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Mapping, Sequence

import psutil

from gradcase.environments.pinned import pinned_python

SCRIPT = """\
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.inner = nn.Sequential(up, nn.GELU(), down, nn.ReLU())

    def forward(self, x):
        y = self.inner(x)
        {write}
        return y

model = nn.Sequential(*(Block(1024) for _ in range(12)))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
for step in range({steps}):
    optimizer.zero_grad()
    model(torch.randn({batch}, 1024)).square().mean().backward()
    optimizer.step()
"""


def measure(
    command: Sequence[object], folder: Path, variables: Mapping[str, str] | None
) -> tuple[float, int, str]:
    """CPU seconds and peak bytes of all its processes together, and what it printed.

    They are sampled, since the kernel does not charge a confined process's time to its ancestors.
    """
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=variables, stdout=output)
        seconds: dict[psutil.Process, float] = {}
        root, peak = psutil.Process(process.pid), 0
        while process.poll() is None:
            held = 0
            with contextlib.suppress(psutil.Error):
                for each in (root, *root.children(recursive=True)):
                    seconds[each] = sum(each.cpu_times()[:2])
                    held += each.memory_info().rss
            peak = max(peak, held)
            time.sleep(0.05)
        output.seek(0)
        return sum(seconds.values()), peak, output.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="2.13")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--batch", type=int, default=128)
    options = parser.parse_args()
    python = pinned_python(options.torch)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, write in (("right.py", "y = y + x"), ("train.py", "y += x")):
            (folder / file).write_text(SCRIPT.format(write=write, steps=options.steps, batch=options.batch))
        plain = measure([python.executable, "right.py"], folder, python.variables)
        command = [sys.executable, "-m", "gradcase", "fix", "--json", "--torch", options.torch, "train.py"]
        fixing = measure(command, folder, None)
    print(f"outcome: {json.loads(fixing[2])['outcome']}")
    for label, at, scale, unit in (("CPU time", 0, 1, "s"), ("peak memory", 1, 1e9, "GB")):
        ours, theirs = fixing[:2][at] / scale, plain[:2][at] / scale
        print(f"{label}: {ours:.1f} {unit} against {theirs:.1f} {unit}, {ours / theirs:.1f} times")


if __name__ == "__main__":
    main()

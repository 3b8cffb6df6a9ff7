import re
import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.real
def test_a_seeded_sample_of_false_fixes_is_refused():
    """`nox -s mutants` runs them all."""
    command = [sys.executable, ROOT / "benchmarks/mutants.py", "--sample", "60", "--torch", "1.10.2"]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    counts = [
        tuple(map(int, row)) for row in re.findall(r"(?m)^\| [a-z ]+ \| (\d+) \| (\d+) ", finished.stdout)
    ]
    assert all(changed == refused for changed, refused in counts)
    assert sum(changed for changed, _ in counts) >= 15

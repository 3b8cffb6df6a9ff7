"""Timing a gradcase command."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: bytes


def measure(*words: str | Path, cwd: Path = ROOT, exits_with: int = 0) -> Measurement:
    with tempfile.TemporaryFile() as notices:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "gradcase", *words], cwd=cwd, stdout=subprocess.PIPE, stderr=notices
        )
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) != exits_with:
            notices.seek(0)
            sys.exit(f"gradcase {' '.join(map(str, words))} failed:\n{notices.read().decode()[-3000:]}")
    return Measurement(seconds, usage.ru_maxrss / 1000, output)

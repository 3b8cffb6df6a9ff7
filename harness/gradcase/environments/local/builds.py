"""How an installer is started when it may run a package's own code, such as a setup.py."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Sequence

from gradcase.base.orphans import dying_with_parent


class Ran(NamedTuple):
    returncode: int
    stdout: str
    stderr: str
    real_paths: Callable[[str], str] = str
    """Puts the user's paths in place of those of a copy, in which it may have run."""


RunInstaller = Callable[[Sequence[str], Mapping[str, str], Path, Sequence[Path]], Ran]
"""Takes the command, all its variables, its working directory, and the only folders that it may write."""


def run_unconfined(
    command: Sequence[str], variables: Mapping[str, str], directory: Path, written: Sequence[Path]
) -> Ran:
    finished = subprocess.run(
        dying_with_parent(command),  # or a killed run's uv would write into the next run's install
        cwd=directory,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    return Ran(finished.returncode, finished.stdout, finished.stderr)

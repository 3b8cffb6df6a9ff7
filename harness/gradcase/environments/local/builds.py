"""How an installer is started when it may run a package's own code, such as a setup.py."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Sequence

from gradcase.base.orphans import die_with_parent


class Ran(NamedTuple):
    returncode: int
    stdout: str
    stderr: str
    real_paths: Callable[[str], str] = str
    """Puts the user's paths in place of those of a copy, in which it may have run."""


RunInstaller = Callable[[Sequence[str], Mapping[str, str], Path, Path], Ran]
"""Takes the command, all its variables, its working directory, and the folder for its results."""


def run_unconfined(
    command: Sequence[str], variables: Mapping[str, str], directory: Path, results: Path
) -> Ran:
    finished = subprocess.run(
        command,
        cwd=directory,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        # Or a killed run's uv would go on writing into the next run's install.
        preexec_fn=die_with_parent if sys.platform == "linux" else None,
    )
    return Ran(finished.returncode, finished.stdout, finished.stderr)

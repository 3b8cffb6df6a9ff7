"""What a user asks of `try`."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence

from gradcase.environments.choice import Choice
from gradcase.launch.program import Program


class Request(NamedTuple):
    program: Program
    requirements: Sequence[str]
    choice: Choice
    timeout: int
    requirement_files: Sequence[Path] = ()
    bisect: bool = False
    compare: bool = False
    apart: bool = True
    steps: int | None = None
    tolerance: float | None = None

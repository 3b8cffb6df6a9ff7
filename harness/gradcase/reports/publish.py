"""Writing every report of a matrix."""

from __future__ import annotations

from pathlib import Path

from gradcase.results.matrix import Matrix
from gradcase.workspace import Workspace


def write_reports(matrix: Matrix, folder: Path, workspace: Workspace) -> None:
    pass

"""The results that `list` and `show` read."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Sequence

from gradcase.cases.schema import Case
from gradcase.errors import InputError
from gradcase.locks.folder import LockFolder
from gradcase.results.files import read_folder
from gradcase.results.matrix import Matrix
from gradcase.workspace import Workspace


def add_results_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="read these results, not the corpus's own"
    )


def browse(cases: Sequence[Case], folder: Path | None, workspace: Workspace) -> Matrix:
    """Outside a checkout, the user's own runs lie over the results that came with the corpus."""
    if folder and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give --results the folder that a run recorded in.")
    folders = [folder] if folder else dict.fromkeys((workspace.shipped_results, workspace.results))
    return Matrix(
        cases, [file for each in folders for file in read_folder(each)], LockFolder(workspace.locks)
    )

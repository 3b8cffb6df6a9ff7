"""`gradcase report`, and the end of `gradcase run`: the reports of a results folder."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from gradcase.base.errors import InputError
from gradcase.base.progress import Progress
from gradcase.base.workspace import find_workspace
from gradcase.cases.corpus import corpus_with, select_cases
from gradcase.cases.schema import Case
from gradcase.environments.locks.folder import LockFolder
from gradcase.reports.publish import write_reports
from gradcase.results import files
from gradcase.results.matrix import Matrix, load_matrix


def report(paths: Sequence[str], results: Path | None, progress: Progress) -> Path:
    """Returns the folder that was written."""
    workspace = find_workspace()
    folder = results or workspace.results
    sources = [folder] if results else [folder, workspace.shipped_results]
    source = next((each for each in sources if files.results_files(each)), None)
    if not source:
        raise InputError(f"There are no results in {folder}.", "Record some with `gradcase run`.")
    matrix = publish(select_cases(paths, workspace.cases) if paths else [], source, folder)
    if matrix.unknown_cases:
        progress.notice(f"Give the paths of these cases to show them too: {', '.join(matrix.unknown_cases)}")
    return folder


def publish(others: Sequence[Case], source: Path, folder: Path) -> Matrix:
    """Reports on the corpus and the `others`, from the results in `source`."""
    workspace, cases = find_workspace(), corpus_with(others)
    files.require_writable(folder)
    with files.exclusive(folder):
        matrix = load_matrix(cases, source, LockFolder(workspace.locks))
        write_reports(matrix, folder, workspace)
    return matrix

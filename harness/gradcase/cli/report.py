"""`gradcase report`: write the reports from recorded results."""

from __future__ import annotations

import argparse
from pathlib import Path

from gradcase.cases.corpus import load_corpus, select_cases
from gradcase.cli.output import notice
from gradcase.errors import InputError
from gradcase.locks.folder import LockFolder
from gradcase.reports.publish import write_reports
from gradcase.results import files
from gradcase.results.matrix import load_matrix
from gradcase.workspace import find_workspace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="cases outside the corpus to show as well")
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="read the results here, and write beside them"
    )


def run(args: argparse.Namespace) -> int:
    workspace = find_workspace()
    folder = args.results or workspace.results
    sources = [folder] if args.results else [folder, workspace.shipped_results]
    source = next((each for each in sources if files.results_files(each)), None)
    if not source:
        raise InputError(f"There are no results in {folder}.", "Record some with `gradcase run`.")
    outside = select_cases(args.paths, workspace.cases) if args.paths else []
    cases = {case.name: case for case in (*load_corpus(), *outside)}
    files.require_writable(folder)
    with files.exclusive(folder):
        matrix = load_matrix(list(cases.values()), source, LockFolder(workspace.locks))
        write_reports(matrix, folder, workspace)
    if matrix.unknown_cases:
        notice(f"Give the paths of these cases to show them too: {', '.join(matrix.unknown_cases)}")
    notice(f"Wrote {folder / 'index.html'} and the tables beside it.")
    return 0

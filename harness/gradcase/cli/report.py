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
from gradcase.results.matrix import Matrix
from gradcase.workspace import find_workspace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="cases outside the corpus to show as well")
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="read the results here, and write beside them"
    )


def run(args: argparse.Namespace) -> int:
    workspace = find_workspace()
    folder = args.results or workspace.results
    recorded = files.read_folder(folder)
    if not recorded and not args.results:
        recorded = files.read_folder(workspace.shipped_results)
    if not recorded:
        raise InputError(f"There are no results in {folder}.", "Record some with `gradcase run`.")
    outside = select_cases(args.paths, workspace.cases) if args.paths else []
    cases = {case.name: case for case in (*load_corpus(), *outside)}
    matrix = Matrix(list(cases.values()), recorded, LockFolder(workspace.locks))
    files.require_writable(folder)
    write_reports(matrix, folder, workspace)
    if matrix.unknown_cases:
        notice(f"Give the paths of these cases to show them too: {', '.join(matrix.unknown_cases)}")
    notice(f"Wrote {folder / 'index.html'} and the tables beside it.")
    return 0

"""`gradcase show`: one case's cause, error, fix and results."""

from __future__ import annotations

import argparse
from pathlib import Path

from gradcase.base.errors import InputError
from gradcase.base.text import printable
from gradcase.base.workspace import find_workspace
from gradcase.cases.corpus import select_cases
from gradcase.cli import arguments
from gradcase.cli.json_output import print_json
from gradcase.reports.terminal.cases import description, whole_json
from gradcase.reports.terminal.libraries import describe_patch, describe_ranges, libraries_json
from gradcase.results.matrix import recorded_matrix
from gradcase.results.recorded_ranges import RecordedRanges


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="CASE|PATH")
    arguments.add_results(parser)
    arguments.add_json(parser)


def run(case: str, results: Path | None, json: bool) -> int:
    matrix = recorded_matrix(select_cases([case], find_workspace().cases), results)
    if json and len(matrix.cases) > 1:
        raise InputError(f"{case} holds several cases, and --json shows one.", "Name one of its files.")
    ranges = RecordedRanges(results)
    for each in matrix.cases:
        if json:
            print_json(**whole_json(each, matrix), **libraries_json(each, ranges))
        else:
            lines = (*description(each, matrix, describe_ranges(each, ranges)), *describe_patch(each, ranges))
            print(printable("\n".join(lines)))
    return 0

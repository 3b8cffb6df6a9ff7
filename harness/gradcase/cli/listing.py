"""`gradcase list`: every case, and the releases on which its bug was seen."""

from __future__ import annotations

import argparse
import shutil
import textwrap

from gradcase.cases.corpus import load_corpus
from gradcase.cli.browsing import add_results_argument, browse
from gradcase.text import printable
from gradcase.workspace import find_workspace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_argument(parser)


def run(args: argparse.Namespace) -> int:
    workspace = find_workspace()
    matrix = browse(load_corpus(), args.results, workspace)
    width = shutil.get_terminal_size((160, 24)).columns
    for case in matrix.cases:
        ranges = "; ".join(f"{level}: {matrix.affected(case, level)}" for level in case.levels)
        entries = (matrix.entry(case, level, column) for level in case.levels for column in matrix.columns)
        stale = " (stale)" if any(entry and entry.stale for entry in entries) else ""
        print(printable(f"{case.name}  [{ranges}]{stale}"))
        print(
            printable(textwrap.fill(case.meta.title, width, initial_indent="    ", subsequent_indent="    "))
        )
    print(f"\n{len(matrix.cases)} cases, each with the releases that show its bug. Next: gradcase show CASE")
    return 0

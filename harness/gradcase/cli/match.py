"""`gradcase match`: find the cases that fit a pasted traceback."""

from __future__ import annotations

import argparse

from gradcase.cli import arguments
from gradcase.cli.json_output import print_json
from gradcase.cli.output import Meter, make_console
from gradcase.jobs.match import match_file
from gradcase.reports.terminal.matches import print_matches


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="a traceback or a log (default: standard input)"
    )
    arguments.add_json(parser)


def run(file: str, json: bool) -> int:
    matches = match_file(file, Meter())
    if json:
        print_json(matches=[{"case": match.case.name, "why": match.reasons} for match in matches])
    else:
        print_matches(make_console(), matches)
    return 0 if matches else 1

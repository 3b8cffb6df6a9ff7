"""`gradcase report`: write the reports from recorded results."""

from __future__ import annotations

import argparse
from pathlib import Path

from gradcase.cli import arguments
from gradcase.cli.output import Meter
from gradcase.jobs.report import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="cases outside the corpus to show as well")
    arguments.add_results(parser, "read the results here, and write beside them")


def run(paths: list[str], results: Path | None) -> int:
    meter = Meter()
    meter.notice(f"Wrote {report(paths, results, meter) / 'index.html'} and the tables beside it.")
    return 0

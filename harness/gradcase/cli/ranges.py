"""`gradcase ranges`: measure which releases of each library have its cases' bugs."""

from __future__ import annotations

import argparse
import importlib.util
import os
from pathlib import Path

from gradcase.base.errors import InputError
from gradcase.cli import arguments
from gradcase.cli.output import Meter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE|PATH", help="default: the whole corpus")
    arguments.add_results(parser, "record here, not in the corpus's own results")
    parser.add_argument(
        "-j", "--jobs", type=arguments.positive, default=os.cpu_count() or 1, help="libraries at once"
    )
    parser.add_argument("--retry", action="store_true", help="run again where a case could not run")


def run(cases: list[str], results: Path | None, jobs: int, retry: bool) -> int:
    if not importlib.util.find_spec("pypi_simple"):
        raise InputError(
            "Measuring needs the package pypi-simple.", "Install it, or run `nox -s ranges` in a clone."
        )
    from gradcase.jobs.ranges.measure import measure

    meter = Meter()
    measured = measure(cases, results, jobs, retry, meter)
    for case, patch in measured.refused:
        meter.notice(
            f"The patch of {case.name} fails on {patch.library} {patch.version}: {patch.refusal}", "red"
        )
    for failure in measured.failures:
        raise failure
    meter.notice("The ranges are up to date.")
    return int(bool(measured.refused))

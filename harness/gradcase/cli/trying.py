"""`gradcase try`: a script of your own, on several torch releases."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import Any

from gradcase import releases
from gradcase.cases.corpus import load_corpus
from gradcase.cli import arguments, trials
from gradcase.cli.output import notice, print_json
from gradcase.errors import InputError
from gradcase.locks.folder import LockFolder
from gradcase.results.matrix import load_matrix
from gradcase.text import printable
from gradcase.trying import bisection, known
from gradcase.trying.runs import read_script, stretches
from gradcase.trying.summary import Summary
from gradcase.workspace import find_workspace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    trials.add_trial_arguments(parser, "the default columns, or all with --bisect")
    parser.add_argument("--bisect", action="store_true", help="find the last good and the first bad release")
    parser.add_argument("--markdown", action="store_true", help="print a report to paste upstream")
    arguments.add_json_argument(parser)
    parser.add_argument("script", type=Path, metavar="SCRIPT")
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="all that follows is the script's"
    )


def run(args: argparse.Namespace) -> int:
    if args.json and args.markdown:
        raise InputError("--json and --markdown both want standard output.", "Choose one.")
    workspace = find_workspace()
    locks = LockFolder(workspace.locks)
    script = read_script(args.script, args.arguments)
    chosen = locks.releases("all" if args.bisect and args.torch is None else args.torch)
    if args.bisect and len(chosen) < 2:
        raise InputError(
            "--bisect needs at least two releases.", "Name more with --torch, or drop it to search all."
        )
    trial = trials.make_trial(script, args, workspace)
    if args.bisect:
        boundary = bisection.bisect(chosen, trial.installed(), trial.run)
    else:
        trial.run_all(chosen)
        boundary = bisection.find_boundary(chosen, trial.runs)
    cases = []
    if boundary:
        cases = known.cases_at(
            boundary, script.source, load_matrix(load_corpus(), workspace.shipped_results, locks)
        )
    summary = Summary(
        trial, stretches(trial.runs.values(), list(trial.columns)), args.bisect, boundary, cases
    )
    if args.json:
        notice(printable(summary.text()))
        print_json(**_document(summary))
    else:
        print(printable(summary.markdown(_command(args, summary)) if args.markdown else summary.text()))
    notice(f"Each run's output is in {trial.logs}", "dim")
    if any(run.outcome == "setup-failed" for run in trial.runs.values()):
        return 3
    return int(any(run.failed for run in trial.runs.values()))


def _document(summary: Summary) -> dict[str, Any]:
    runs = [
        {
            "torch": run.torch,
            "outcome": run.outcome,
            "detail": run.detail or None,
            "log": run.log and str(run.log),
        }
        for stretch in summary.stretches
        for run in stretch.runs
    ]
    found = summary.boundary
    boundary = found and {"good": found.good.torch, "bad": found.bad.torch, "skipped": found.skipped}
    return {"runs": runs, "boundary": boundary, "cases": [case.name for case in summary.cases]}


def _command(args: argparse.Namespace, summary: Summary) -> str:
    """It names the releases that were run, since a bisection's path depends on what is installed."""
    ran = sorted(summary.trial.runs, key=releases.numeric)
    words = ["gradcase", "try", "--torch", ",".join(ran)]
    words += [word for requirement in args.requirements for word in ("--with", requirement)]
    words += ["--device", "cuda"] if args.device == "cuda" else []
    words += ["--backend", "docker"] if args.backend == "docker" else []
    return shlex.join(
        [*words, args.script.name if args.script.is_absolute() else str(args.script), *args.arguments]
    )

"""`gradcase try`: a script of your own, on several torch releases."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import Any

from gradcase.base.errors import InputError
from gradcase.base.text import printable
from gradcase.cli import arguments
from gradcase.cli.json_output import print_json
from gradcase.cli.output import Meter
from gradcase.environments.choice import Choice
from gradcase.jobs.trying.trial import try_script
from gradcase.reports.trial import as_json, as_markdown, as_text
from gradcase.results.script_runs import Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trial(parser, "the default releases, or all with --bisect")
    parser.add_argument("--bisect", action="store_true", help="find the last good and the first bad release")
    parser.add_argument("--markdown", action="store_true", help="print a report to paste upstream")
    arguments.add_json(parser)
    parser.add_argument("script", type=Path, metavar="SCRIPT")
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="ARGS", help="all that follows is the script's"
    )


def run(
    script: Path,
    words: list[str],
    requirements: list[str],
    timeout: int,
    yes: bool,
    bisect: bool,
    markdown: bool,
    json: bool,
    **where: Any,
) -> int:
    if json and markdown:
        raise InputError("--json and --markdown both want standard output.", "Choose one.")
    choice, meter = Choice(**where), Meter(ask=not yes)
    trial = try_script(script, words, requirements, choice, bisect=bisect, timeout=timeout, progress=meter)
    if json:
        meter.notice(as_text(trial))
        print_json(**as_json(trial))
    else:
        print(
            printable(
                as_markdown(trial, _command(trial, words, requirements, choice))
                if markdown
                else as_text(trial)
            )
        )
    meter.notice(f"Each run's output is in {trial.logs}", "dim")
    if any(run.outcome == "setup-failed" for run in trial.runs):
        return 3
    return int(any(run.failed for run in trial.runs))


def _command(trial: Trial, script_words: list[str], requirements: list[str], choice: Choice) -> str:
    """It names the releases that were run, since a bisection's path depends on what is installed."""
    words = ["gradcase", "try", "--torch", ",".join(run.torch for run in trial.runs)]
    words += [word for requirement in requirements for word in ("--with", requirement)]
    words += ["--device", "cuda"] if choice.device == "cuda" else []
    words += ["--backend", "docker"] if choice.backend == "docker" else []
    path = trial.script.path
    return shlex.join([*words, path.name if path.is_absolute() else str(path), *script_words])

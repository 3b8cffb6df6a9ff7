"""`gradcase try`: a program of your own, on several torch releases."""

from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

from gradcase.base.errors import InputError
from gradcase.base.text import printable
from gradcase.cli import arguments
from gradcase.cli.json_output import print_json
from gradcase.cli.output import Meter
from gradcase.environments.choice import Choice
from gradcase.jobs.trying.answer import Trial
from gradcase.jobs.trying.report import as_json, as_markdown, as_text
from gradcase.jobs.trying.request import Request
from gradcase.jobs.trying.trial import try_program
from gradcase.launch.program import read_program

FOUND, SETUP_FAILED, UNDECIDED = 1, 3, 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_trial(parser, "the default releases, or all with --bisect")
    parser.add_argument(
        "-r",
        dest="requirement_files",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a requirements file or a pyproject.toml; may be repeated",
    )
    parser.add_argument("--bisect", action="store_true", help="find the last good and the first bad release")
    parser.add_argument(
        "--compare", action="store_true", help="compare the numbers with the oldest release's"
    )
    parser.add_argument(
        "--tolerance", type=_share, metavar="SHARE", help="what --compare takes for rounding (default: 1e-4)"
    )
    parser.add_argument("--steps", type=arguments.positive, metavar="N", help="stop after N backward passes")
    parser.add_argument(
        "--apart", action="store_true", default=True, help="keep each run's files apart from yours (default)"
    )
    parser.add_argument(
        "--no-apart", dest="apart", action="store_false", help="let each run write over your real files"
    )
    parser.add_argument("--markdown", action="store_true", help="print a report to paste upstream")
    arguments.add_json(parser)
    arguments.add_script_or_module(parser)


def run(
    words: list[str],
    is_module: bool,
    requirements: list[str],
    timeout: int,
    yes: bool,
    markdown: bool,
    json: bool,
    **options: Any,
) -> int:
    if json and markdown:
        raise InputError("--json and --markdown both want standard output.", "Choose one.")
    if options["tolerance"] and not options["compare"]:
        raise InputError("--tolerance is for the numbers, which are not compared.", "Add --compare.")
    if not options["apart"] and (options["compare"] or options["backend"] == "docker"):
        other = "--compare" if options["compare"] else "--backend docker"
        raise InputError(
            f"{other} always keeps the runs apart from your files.",
            "Drop --no-apart; try names the folder that holds what each run wrote.",
        )
    choice = Choice(**{name: options.pop(name) for name in Choice._fields if name in options})
    request = Request(read_program(words, is_module, "try"), requirements, choice, timeout, **options)
    meter = Meter(ask=not yes)
    trial = try_program(request, meter)
    if json:
        meter.notice(as_text(trial))
        print_json(**as_json(trial))
    elif markdown:
        report = as_markdown(trial, request.program.name, _command(trial, request))
        sys.stdout.buffer.write(f"{printable(report)}\n".encode(errors="replace"))
    else:
        print(printable(as_text(trial)))
    sys.stdout.flush()
    meter.notice(f"Each run's output is in {trial.logs}", "dim")
    if kept := [run.files for run in trial.runs if run.files]:
        unchanged = "" if choice.unconfined else "Your files are unchanged. "
        meter.notice(f"{unchanged}The files that the runs wrote are in {', '.join(map(str, kept))}")
    elif not request.apart:
        meter.notice(f"The runs took place in {Path.cwd()}, and what they wrote is where the script put it.")
    if any(run.outcome == "setup-failed" for run in trial.runs):
        return SETUP_FAILED
    return FOUND if any(run.is_bad for run in trial.runs) else UNDECIDED * trial.is_undecided


def _share(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number between 0 and 1, such as 1e-3")


def _command(trial: Trial, request: Request) -> str:
    """It names the releases that were run, since a bisection's path depends on what is installed."""
    choice, program = request.choice, request.program
    flags = {
        "--torch": ",".join(run.torch for run in trial.runs),
        "--bisect": request.bisect,
        "--compare": request.compare,
        "--tolerance": request.tolerance,
        "--steps": request.steps,
        "--no-apart": not request.apart,
        "--allow-network": choice.allow_network,
        "--unconfined": choice.unconfined,
        "--timeout": request.timeout != arguments.DEFAULT_TIMEOUT and request.timeout,
        "--device": choice.device == "cuda" and "cuda",
        "--backend": choice.backend == "docker" and "docker",
        "--build": choice.build,
        "--prune": choice.prune,
    }
    words = ["gradcase", "try"]
    for flag, value in flags.items():
        words += [flag] if value is True else [flag, str(value)] if value else []
    words += [word for requirement in request.requirements for word in ("--with", requirement)]
    words += [word for file in request.requirement_files for word in ("-r", _shareable(file))]
    words += ["-m", program.name] if program.is_module else [_shareable(Path(program.name))]
    return shlex.join([*words, *program.arguments])


def _shareable(path: Path) -> str:
    """Without the folders of this machine."""
    if not path.is_absolute():
        return str(path)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else path.name

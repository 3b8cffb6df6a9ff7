"""Setting up a trial from the command line, for `try` and `new --from`."""

from __future__ import annotations

import argparse
import sys

from rich.filesize import decimal

from gradcase.cli import arguments
from gradcase.cli.output import Meter, notice
from gradcase.errors import SetupError
from gradcase.locks.folder import LockFolder
from gradcase.trying.runs import Script
from gradcase.trying.trial import Trial
from gradcase.workspace import Workspace

LARGE_DOWNLOAD = 500_000_000


def add_trial_arguments(parser: argparse.ArgumentParser, default_releases: str) -> None:
    arguments.add_environment_arguments(parser, default_releases)
    parser.add_argument(
        "--with",
        dest="requirements",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="a PyPI library; may be repeated",
    )
    parser.add_argument(
        "--timeout",
        type=arguments.positive,
        default=600,
        metavar="SECONDS",
        help="for each run (default: 600)",
    )
    parser.add_argument("-y", "--yes", action="store_true", help="download without asking")


def make_trial(script: Script, args: argparse.Namespace, workspace: Workspace) -> Trial:
    locks = LockFolder(workspace.locks)

    def approve(size: int) -> None:
        if size:
            notice(f"Up to {decimal(size)} will be downloaded.")
        if size >= LARGE_DOWNLOAD and not args.yes and sys.stdin.isatty() and sys.stderr.isatty():
            print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise SetupError(
                    "The download was declined.", "Choose fewer releases with --torch, or pass --yes."
                )

    requirements = [*script.requirements, *args.requirements]
    trial = Trial(
        script,
        requirements,
        [locks.column(torch, arguments.build_of(args)) for torch in locks.releases("all")],
        arguments.make_backend(args, workspace, Meter().installing),
        device=args.device,
        timeout=args.timeout,
        prune=args.prune,
        approve_download=approve,
        on_run=lambda run: notice(f"torch {run.torch}: {run.outcome}", "dim"),
    )
    if left_out := [
        each for each in requirements if each not in trial.requirements and not each.isidentifier()
    ]:
        notice(f"Each release brings its own torch and torchvision, so {', '.join(left_out)} is ignored.")
    return trial

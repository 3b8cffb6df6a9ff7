"""`gradcase new`: a case from the template, or a draft from a failing script."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import Any

from gradcase.base.workspace import find_workspace
from gradcase.cases.reading import DRAFT_MARK
from gradcase.cli import arguments
from gradcase.cli.output import Meter
from gradcase.environments.choice import Choice
from gradcase.jobs.new.new import new_case


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as mylib_residual_iadd")
    parser.add_argument(
        "--from", dest="script", type=Path, metavar="SCRIPT", help="draft it from this failing script"
    )
    arguments.add_trial(parser, "with --from, the default releases and those that settle each change")


def run(
    name: str, script: Path | None, requirements: list[str], timeout: int, yes: bool, **choice: Any
) -> int:
    path = new_case(name, script, requirements, Choice(**choice), timeout, Meter(ask=not yes))
    word = path.stem if find_workspace().is_checkout else path.name
    task = f"Write the parts marked {DRAFT_MARK}" if script else "Edit it"
    print(f"Wrote {path}\n{task}, then: gradcase run {shlex.quote(word)}")
    return 0

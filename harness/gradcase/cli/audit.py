"""`gradcase audit`: which known bugs your libraries have, and which versions mend them."""

from __future__ import annotations

import argparse
from pathlib import Path

from gradcase.cli import arguments
from gradcase.cli.json_output import print_json
from gradcase.cli.output import Meter, make_console
from gradcase.jobs.auditing.audit import audit
from gradcase.jobs.auditing.report import as_json, print_audit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE", help="check only these bugs")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--python", metavar="EXE", help="the interpreter to check (default: python on PATH)")
    source.add_argument(
        "-r",
        dest="files",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a requirements file, pyproject.toml, uv.lock, poetry.lock or pylock.toml; may be repeated",
    )
    parser.add_argument(
        "--run", dest="runs", action="store_true", help="run each case on the installed libraries"
    )
    arguments.add_json(parser)


def run(cases: list[str], python: str | None, files: list[Path], runs: bool, json: bool) -> int:
    found = audit(cases, python, files, runs, Meter())
    print_audit(make_console(stderr=json), found)
    if json:
        print_json(bugs=list(map(as_json, found.answers)))
    return 4 if found.unrun else int(any(each.is_alarm for each in found.answers))
